import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    """With torch loaded, collecting garbage is slow. The command line collects as seldom."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data, which a plain clone lacks."""
    default = Path(__file__).parents[2] / "shared"
    folder = Path(os.environ.get("EVALSURE_SHARED", default)).resolve()
    if not (folder / "data").is_dir():
        reason = f"no reference data at {folder}; set EVALSURE_SHARED"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return folder
