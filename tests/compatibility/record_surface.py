"""Add today's public names, signatures, flags and JSON keys to the recorded lists.

    PYTHONPATH=tests python tests/compatibility/record_surface.py

Run it before each release. It removes nothing: what was released has to stay.
"""

import contextlib
import json
import os
import tempfile
from pathlib import Path

from support import surface

HERE = Path(__file__).parent.resolve()


def record(path, facts):
    places = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
    for place, _, fact in (each.partition(": ") for each in facts):
        places[place] = sorted({*places.get(place, ()), fact})
    path.write_text(json.dumps(places, indent=1, sort_keys=True) + "\n", encoding="utf-8")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["XDG_CACHE_HOME"] = folder
        record(HERE / "surface.json", surface.without_torch())
        record(HERE / "surface_local.json", surface.with_torch(Path(folder)))
