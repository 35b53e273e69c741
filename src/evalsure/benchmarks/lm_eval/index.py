"""The names in lm-eval's library, kept on disk because finding them takes seconds.

Reading the index imports nothing of lm-eval's.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from difflib import get_close_matches
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from evalsure.core.errors import InputError, install_hint
from evalsure.core.wording import listed
from evalsure.files.cache import cache_folder

PREFIX = "lm-eval:"
VERSION = "0.4.13"
_FORMAT = 1


class Listing(NamedTuple):
    kind: str  # "group", "tag", or a task's output type
    file: str  # its YAML, from the library's folder. A tag has none
    measures: list[str]
    dataset: str
    tasks: list[str]  # of a tag


@cache
def library_folder() -> Path:
    spec = find_spec("lm_eval")
    if not (spec and spec.origin):
        raise InputError(f"lm-eval's tasks need lm-eval itself. {install_hint('lm-eval')}")
    found = "a copy with no version"
    with suppress(metadata.PackageNotFoundError):
        found = metadata.version("lm_eval")
    if found != VERSION:
        raise InputError(
            f"lm-eval's tasks need lm-eval {VERSION}, and {found} is installed. "
            f"{install_hint('lm-eval')}"
        )
    return Path(spec.origin).resolve().parent / "tasks"


def listings() -> Mapping[str, Listing]:
    folder = library_folder()
    # People add families of their own to the library.
    families = sorted({each.name for each in folder.iterdir()} - {"__pycache__"})
    key = _checksum(json.dumps([_FORMAT, VERSION, str(folder), families]))
    return _listings(folder, cache_folder() / "lm-eval" / f"{key}.json")


@cache
def _listings(folder: Path, file: Path) -> dict[str, Listing]:
    with suppress(OSError, UnicodeError):
        checksum, _, text = file.read_text(encoding="utf-8").partition("\n")
        if checksum == _checksum(text):
            return {name: Listing(*fields) for name, fields in json.loads(text).items()}
    from evalsure.files.outputs import write_whole

    found = dict(_scanned(folder))
    text = json.dumps(found)
    with suppress(InputError):  # a cache that cannot be written costs only time
        write_whole(file, [_checksum(text), "\n", text])
    return found


def _checksum(text: str) -> str:
    """Not `digest`, whose module would double the time of a search."""
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _scanned(folder: Path) -> Iterator[tuple[str, Listing]]:
    for name, entry in sorted(entries_in(folder).items()):
        if entry.yaml_path is None:
            yield name, Listing("tag", "", [], "", sorted(entry.tags))
            continue
        config, file = entry.cfg, entry.yaml_path.relative_to(folder).as_posix()
        if entry.kind.name == "GROUP":
            kind, measures = "group", config.get("aggregate_metric_list")
        else:
            usual = "python" if "class" in config else "generate_until"
            kind, measures = config.get("output_type", usual), config.get("metric_list")
        yield name, Listing(kind, file, _names(measures), config.get("dataset_path") or "", [])


def _names(measures: Any) -> list[str]:
    """A measure that is a function goes by the function's name."""
    entries = measures if isinstance(measures, list) else [measures]
    names = (str(each.get("metric")) for each in entries if isinstance(each, dict))
    return [*dict.fromkeys(n.rpartition(".")[2] if Path(n).is_absolute() else n for n in names)]


def entries_in(folder: Path) -> dict[str, Any]:
    """lm-eval's own index of a folder, with each template parsed once and not once a task."""
    from unittest.mock import patch

    from lm_eval.tasks import _yaml_loader as loader
    from lm_eval.tasks._index import TaskIndex

    from evalsure.benchmarks.lm_eval.quiet import quietly

    read = loader.load_yaml
    template = cache(lambda path: read(path, resolve_func=False))
    with (
        quietly(),
        patch.object(loader, "load_yaml", lambda path, **_: dict(template(path))),
        patch.object(loader, "_make_loader", cache(loader._make_loader)),
    ):
        entries: dict[str, Any] = TaskIndex.build([folder])
    return entries


def unknown(name: str) -> InputError:
    names, word = listings(), name.lower().replace("-", "_")
    close = get_close_matches(word, names, n=3, cutoff=0.75)
    close += sorted((each for each in names if word and word in each.lower()), key=len)
    hint = f"Did you mean {listed([*dict.fromkeys(close)][:4])}? " if close else ""
    return InputError(
        f'lm-eval has no task, group or tag named "{name}". {hint}'
        "Search them with: evalsure tasks TEXT"
    )
