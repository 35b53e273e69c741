"""An edit's attempts and their checks."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from evalsure.core.wording import counted
from evalsure.interpret.editing.records import Ablation, EditCheck, EditLog, Rewrite
from evalsure.reports.blocks import Block, Facts, Heading, Paragraph, Table

CAVEAT = (
    "These few checks also chose the attempt, so passing them proves little. To measure the edit, "
    "run your tasks with and without --patch, and give both runs to `evalsure compare`."
)
_LAYERS = {
    "given": "as given",
    "trace": "ranked by a quick causal trace",
    "default": "the defaults, as a quick causal trace showed no site",
    "autoencoder": "the nearest MLPs before the autoencoder",
}
_ABLATION = (
    "The patch subtracts the feature's direction by a linear estimate of its activation. It does "
    "not remove the concept, which other features and later layers may still carry."
)


def edit_blocks(log: EditLog, patch: Path | None) -> Iterator[Block]:
    yield Heading(f"Edit of {log.model}")
    yield Facts(
        [
            ("Change", _change(log.request)),
            ("Layers", _LAYERS[log.layers_from]),
            ("Corpus", f"{log.text}, {counted(log.tokens, 'token')}"),
        ],
        prose=True,
    )
    for number, attempt in enumerate(log.attempts, 1):
        yield Heading(f"Attempt {number}: layer {attempt.layer}, strength {attempt.strength:g}", 2)
        rows = [
            (check.name, "passed" if check.passed else "FAILED", _needed(check), check.text)
            for check in attempt.checks
        ]
        yield Table(("Check", "Result", "Needs", "Measured"), rows, text_columns=4)
    yield from (Paragraph(notice.message, "warning") for notice in log.warnings)
    if patch is None:
        tries = counted(len(log.attempts), "attempt")
        yield Paragraph(
            f"Rejected after {tries}, and rolled back. Nothing was written. Another --layer, or a "
            "longer --text, may do better.",
            "bad",
        )
        return
    yield Paragraph(f"Accepted. Apply it with --patch {shlex.quote(str(patch))}", "good")
    if isinstance(log.request, Ablation):
        yield Paragraph(_ABLATION, "note")
    yield Paragraph(CAVEAT, "warning")


def _change(request: Rewrite | Ablation) -> str:
    if isinstance(request, Ablation):
        return f"ablate feature {request.feature} of {request.sae}"
    return f'answer "{request.prompt}" with "{request.answer.strip()}"'


def _needed(check: EditCheck) -> str:
    if check.name == "unrelated":
        return f"≤ {check.threshold:g}"
    return f"≥ {check.threshold:.0%}"
