"""The JSON that `evalsure agree` writes, read as a judge's validation."""

from pathlib import Path

from evalsure.core.errors import InputError
from evalsure.core.hashing import file_sha256
from evalsure.core.judges import Figure, Validation
from evalsure.core.record import validated
from evalsure.files.documents import read_json

_FIGURES = ("agreement", "kappa", "sensitivity", "specificity")
_REMEDY = "Make one with: evalsure agree RUN --rater COLUMN -o FILE.json"


def read_validation(path: Path) -> Validation:
    document = read_json(path)
    estimates = document.get("estimates") if isinstance(document, dict) else None
    if not isinstance(estimates, list) or "judge_identity" not in document:
        raise InputError(f"{path.name}: this is not a judge's validation. {_REMEDY}")
    if document["judge_identity"] is None:
        raise InputError(
            f"{path.name}: its verdicts did not come from a run with a judge, so nothing shows "
            f"which judge it is about. {_REMEDY}"
        )
    warnings = document.get("warnings")
    if isinstance(warnings, list) and any(map(_says_selected, warnings)):
        raise InputError(
            f"{path.name}: its rows were picked for labelling by their verdict, which distorts "
            "its figures. Label a random sample, as `evalsure dataset sample` draws it."
        )
    overall = [each for each in estimates if isinstance(each, dict) and not each.get("group")]
    figures = {}
    for name in _FIGURES:
        # The judge's own figures come before any between raters.
        found = next((each for each in overall if each.get("name") == name), {})
        if found.get("value") is not None:
            figures[name] = {key: found[key] for key in Figure.model_fields if key in found}
    if "agreement" not in figures:
        raise InputError(f"{path.name}: it compares no verdict with a label. {_REMEDY}")
    stated = {
        "file": path.name,
        "sha256": file_sha256(path),
        "judge_identity": document["judge_identity"],
        "reference": document.get("reference") or "unknown",
        "figures": figures,
    }
    if isinstance(errors := document.get("judge_errors"), dict):
        stated |= {key: errors.get(key) for key in ("caught", "false_alarms")}
    return validated(Validation, stated, path.name)


def _says_selected(warning: object) -> bool:
    return isinstance(warning, dict) and warning.get("code") == "labels_follow_verdicts"
