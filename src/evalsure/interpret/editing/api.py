"""Editing a model, and keeping the edit only if it passes its checks."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice
from evalsure.core.model import ModelOptions
from evalsure.core.options import Options
from evalsure.core.record import Record
from evalsure.files.files import write_whole
from evalsure.interpret.editing.editing_requests import read_request
from evalsure.interpret.editing.records import EditLog
from evalsure.interpret.editing.report import CAVEAT, edit_blocks
from evalsure.models.local.patches import check_destination
from evalsure.models.local.setup import require_stack
from evalsure.reports.blocks import Block
from evalsure.reports.results import Result


class EditOptions(Record):
    case: int | None = None
    neighbours_file: Path | None = None
    layer: tuple[int, ...] = ()
    text: Path | None = None
    seed: int = Field(default=0, ge=0, lt=2**63)


class Edit(Result):
    """Every attempt at an edit, and the patch that was written if one was accepted."""

    _title = "Edit"

    def __init__(self, log: EditLog, patch: Path | None) -> None:
        self._log = log
        self.accepted = log.accepted
        self.attempts = log.attempts
        self.patch = patch

    def to_dict(self) -> dict[str, Any]:
        return {
            "accepted": self.accepted,
            "patch": str(self.patch) if self.patch else None,
            **self._log.model_dump(mode="json"),
            "warnings": self._warnings(),
        }

    def _warnings(self) -> list[dict[str, Any]]:
        caveat = [Notice(code="chosen_on_checks", message=CAVEAT)] if self.accepted else []
        about = {"system": self._log.model, "task": None}
        return [dict(notice) | about for notice in (*self._log.warnings, *caveat)]

    def _blocks(self) -> Iterator[Block]:
        return edit_blocks(self._log, self.patch)

    def _rows(self) -> list[dict[str, Any]]:
        return [
            {"attempt": number, "layer": each.layer, "strength": each.strength, **dict(check)}
            for number, each in enumerate(self.attempts, 1)
            for check in each.checks
        ]


def edit(
    model: Any,
    file: str | Path | None = None,
    *,
    output: str | Path,
    prompt: str | None = None,
    subject: str | None = None,
    answer: str | None = None,
    old_answer: str | None = None,
    paraphrases: Sequence[str] = (),
    neighbours: Mapping[str, str] | Sequence[str | tuple[str, str]] = (),
    sae: str | Path | None = None,
    feature: int | None = None,
    tokenizer: Any = None,
    **options: Any,
) -> Edit:
    """Rewrite a fact or ablate a feature, and write a patch to `output` if the checks pass.

    `model` is a Hub id, a folder or a loaded model, whose weights end as they began. `options` are
    the other flags of `evalsure edit`, with underscores: `layer=3`, `text=...`, `patch=...`.
    """
    given = Options("edit", options, EditOptions, ModelOptions)
    own, loading, output = given.pick(EditOptions), given.pick(ModelOptions), Path(output)
    asked = {"prompt": prompt, "subject": subject, "answer": answer, "old_answer": old_answer}
    checks = {"paraphrases": paraphrases, "neighbours": neighbours}
    ablation = {"sae": sae and str(sae), "feature": feature}
    request = read_request(
        Path(file) if file else None, own.case, asked | checks | ablation, own.neighbours_file
    )
    check_destination(output, loading.patch)
    if own.text and not own.text.is_file():
        raise InputError(f"{own.text}: no such file. Give plain text, or leave out --text.")
    require_stack("edit")
    from evalsure.interpret.editing.attribution_editor import make_edit
    from evalsure.interpret.hooked import open_specimen

    specimen = open_specimen(model, loading, tokenizer)
    log, patch = make_edit(specimen, request, own.layer, own.text, own.seed)
    if patch is None:
        return Edit(log, None)
    write_whole(output, patch)
    return Edit(log, output)
