"""`evalsure run ...`, which then adds to its JSON the seconds taken after its imports."""

import gc
import json
import sys
import time
from importlib import import_module

from click.testing import CliRunner

from evalsure.cli import evalsure

# A module that the run imports and this list lacks counts against evalsure.
IMPORTS = ("api.running", "models.local.model", "models.local.loading", "reports.html")

if __name__ == "__main__":
    gc.set_threshold(20_000)  # as the command does
    start = time.perf_counter()
    for name in (*IMPORTS, f"benchmarks.{sys.argv[2]}"):
        import_module(f"evalsure.{name}")
    imported = time.perf_counter()
    done = CliRunner().invoke(evalsure, sys.argv[1:])
    times = {"import_seconds": imported - start, "run_seconds": time.perf_counter() - imported}
    report = json.loads(done.stdout or "{}")
    if not report.get("complete") or report["evaluations"][0]["counts"]["failed"]:
        sys.exit(f"The run did not answer every request. {done.stderr}")
    print(json.dumps(report["evaluations"][0]["fingerprint"]["observed"] | times))
