"""`evalsure run ...`, which then adds to its JSON the seconds taken after its imports."""

import io
import json
import sys
import time
from contextlib import redirect_stdout, suppress
from importlib import import_module

from evalsure.cli import main

# A module that the run imports and this list lacks counts against evalsure.
IMPORTS = ("api.running", "models.local.model", "models.local.loading", "render.html")

if __name__ == "__main__":
    start = time.perf_counter()
    for name in (*IMPORTS, f"tasks.benchmarks.{sys.argv[2]}"):
        import_module(f"evalsure.{name}")
    imported = time.perf_counter()
    with redirect_stdout(io.StringIO()) as printed, suppress(SystemExit):
        main()
    times = {"import_seconds": imported - start, "run_seconds": time.perf_counter() - imported}
    report = json.loads(printed.getvalue() or "{}")
    if not report.get("complete") or report["evaluations"][0]["counts"]["failed"]:
        sys.exit("The run did not answer every request.")
    print(json.dumps(report["evaluations"][0]["fingerprint"]["observed"] | times))
