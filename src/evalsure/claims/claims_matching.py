"""Whether a run is the one that a claim is about. What is unknown never counts as a match."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from evalsure.analysis.scored import Reading
from evalsure.claims.file import HASH, Claim
from evalsure.core.model import UNKNOWN
from evalsure.core.premises import subset_waiver

_NOT_FOR_FUNCTIONS = ("temperature", "top_p", "max_tokens")
_LONGEST_VALUE = 200


def mismatches(claim: Claim, reading: Reading, scorer: Any) -> Iterator[str]:
    """One sentence for each difference. `scorer` is what the source records of the measure's."""
    task = reading.setup.fingerprint.get("task", {})
    stated = claim.model_dump(include={"items", "items_hash", "scorer"}, exclude_none=True)
    sheet, rows = reading.sheet, reading.sheet.rows()
    distinct = len(np.unique(sheet.item[rows]))
    yield from _differences(stated, {"items": distinct, **task, "scorer": scorer})
    if claim.group and sheet.rows_of(claim.group) is None:
        yield not_held("group", claim.group, [*dict(sheet.all_groups())])

    if claim.subset and subset_waiver(claim.subset) not in (
        p.waiver for p in reading.setup.premises
    ):
        yield from _differences({"subset": sorted(claim.subset)}, task)

    unsent = _unsent(reading)
    repeats = np.unique(sheet.keys["id"][rows], return_counts=True)[1]
    yield from (unsent[name] for name in claim.settings if name in unsent)
    sent = {name: value for name, value in claim.settings.items() if name not in unsent}
    yield from _differences(sent, _settings(reading, np.unique(repeats).tolist()))

    builds = sorted(reading.tally.served_by)
    model = {
        **reading.setup.fingerprint.get("model", {}),
        "hash": reading.setup.model_hash,
        "served_by": builds[0] if len(builds) == 1 else builds or None,
    }
    yield from _differences(claim.fingerprint, model, "fingerprint ")
    if claim.fingerprint and len(builds) > 1:
        yield f"The claim pins one model, but replies came from {_shown(builds)}."


def not_held(kind: str, wanted: str, held: list[str]) -> str:
    names = [*dict.fromkeys(held)]
    listed = ", ".join(map(_shown, names[:5])) + (", …" if len(names) > 5 else "")
    return f"The claim is about {kind} {_shown(wanted)}, but the source holds {listed or 'none'}."


def _settings(reading: Reading, repeats: list[int]) -> dict[str, Any]:
    sections = reading.setup.fingerprint
    settings: dict[str, Any] = {"samples": repeats[0] if len(repeats) == 1 else repeats}
    for name in ("model", "task", "settings"):
        settings |= sections.get(name, {})
    # A task's own sampling shows only in its requests. Those of an imported log are rebuilt.
    if reading.setup.size and (sampling := reading.tally.sampling):
        settings |= sampling.model_dump(mode="json", exclude={"seed"})
        settings["temperature"] = sampling.temperature or 0
    return settings


def _unsent(reading: Reading) -> dict[str, str]:
    """Settings that were asked for, but did not reach the model."""
    sections = reading.setup.fingerprint
    if sections.get("model", {}).get("backend") == "function":
        return {
            name: f"The claim's {name} cannot be verified: it does not reach a function."
            for name in _NOT_FOR_FUNCTIONS
        }
    refusal = sections.get("observed", {}).get("temperature")
    message = f"The claim's temperature cannot be verified. {refusal}"
    return {"temperature": message} if refusal else {}


def _differences(
    stated: Mapping[str, Any], recorded: Mapping[str, Any], prefix: str = ""
) -> Iterator[str]:
    for name, wanted in stated.items():
        claimed, found = f"The claim has {prefix}{name} {_shown(wanted)}", recorded.get(name)
        if found == UNKNOWN:
            yield f"{claimed}, which cannot be verified: the source records it as unknown."
        elif found is None and not (wanted is None and name in recorded):
            yield f"{claimed}, which cannot be verified: the source does not record it."
        elif not _same(wanted, found):
            yield f"{claimed}, but the source has {_shown(found)}."


def _same(wanted: Any, found: Any) -> bool:
    if isinstance(found, dict):
        if isinstance(wanted, dict):
            return wanted.keys() == found.keys() and all(_same(wanted[k], found[k]) for k in found)
        # Weights are hashed file by file, and may be pinned without the files' names.
        return _same(wanted, [found[name] for name in sorted(found)])
    if isinstance(found, list):
        listed = wanted if isinstance(wanted, list) else [wanted]
        return len(listed) == len(found) and all(map(_same, listed, found))
    if isinstance(found, str):
        text = str(wanted)
        return text == found or bool(HASH.fullmatch(text) and found.startswith(text.lower()))
    if isinstance(found, bool) or found is None:
        return str(wanted).lower() == str(found).lower()
    try:
        return bool(float(str(wanted)) == found)  # YAML's 1.0 is read as text
    except ValueError:
        return False


def _shown(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else text[: _LONGEST_VALUE - 1] + "…"
