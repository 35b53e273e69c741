"""Starting a Ray node that contacts nothing and listens on loopback only.

`ray.init` and `ray start` cannot do that. Even with the dashboard and usage statistics off, they
start a process that asks cloud metadata services where it runs, and that of `ray start` also
reports that statistics are off. So this uses the class that both are built on.
"""

from typing import Any
from unittest.mock import patch

from ray._private import utils
from ray._private.node import Node
from ray._private.parameter import RayParams

_QUIET = {
    "enable_metrics_collection": False,
    "task_events_report_interval_ms": 0,
    # Otherwise an idle Python process is started for each CPU.
    "enable_worker_prestart": False,
    "prestart_worker_first_driver": False,
}


def start_node(folder: str, *, join: str | None = None, **settings: Any) -> Node:
    """A head, or a node that joins one. This process needs `link.ENVIRONMENT`."""
    parameters = RayParams(
        node_ip_address="127.0.0.1",
        gcs_address=join,
        temp_dir=folder,
        include_dashboard=False,
        include_log_monitor=False,
        no_monitor=True,  # the autoscaler
        resources={"TPU": 0},  # finding one leads to a metadata service
        object_store_memory=256 * 2**20,  # holds only long prompts
        _system_config=None if join else _QUIET,
        **settings,
    )
    # `patch` fails if a later Ray has renamed these, which is better than starting them unawares.
    with (
        patch.object(Node, "start_api_server"),
        # Each node must have a dashboard agent. Without its dependencies, it opens no port.
        patch.object(utils, "get_dashboard_dependency_error", return_value=ImportError()),
    ):
        return Node(parameters, head=join is None, shutdown_at_exit=False, spawn_reaper=True)
