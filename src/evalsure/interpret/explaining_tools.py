"""What `explain` can be told, and the steps that all of its forms share."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

from evalsure.core.evaluation import Notice
from evalsure.core.model import ModelOptions
from evalsure.core.record import Record, Text
from evalsure.interpret.explanation_text import explanation_text
from evalsure.interpret.records import Explanation
from evalsure.models.local.setup import require_stack
from evalsure.models.spec import local_name

if TYPE_CHECKING:
    from evalsure.interpret.cases import Case
    from evalsure.interpret.hooked import Specimen


class TraceOptions(Record):
    subject: Text | None = Field(default=None, min_length=1)
    samples: int = Field(default=10, ge=2, le=1000)
    seed: int = Field(default=0, ge=0, lt=2**63)


class PromptOptions(Record):
    prompt: Text = Field(min_length=1)
    answer: Text = Field(min_length=1)
    against: Text | None = Field(default=None, min_length=1)
    bos: bool = True
    verbatim: bool = False


class HandOffOptions(Record):
    limit: int = Field(default=3, ge=1)
    system: str | None = None
    task: str | None = None
    sae: Any = None
    judge: Any = None
    judge_url: str | None = None
    judge_key_env: str | None = None


def open_model(model: Any, options: ModelOptions, tokenizer: Any = None) -> "Specimen":
    """A served model is refused before torch is imported."""
    if isinstance(model, str | Path):
        require_stack(local_name(str(model)))
    from evalsure.interpret.hooked import open_specimen

    return open_specimen(model, options, tokenizer)


def with_views(
    base: Explanation, specimen: "Specimen", cases: Sequence["Case"], options: TraceOptions
) -> Explanation:
    from evalsure.interpret.cases import view
    from evalsure.interpret.lens import parting_layer

    subject = options.subject
    for case in cases:  # an overlong one is refused before any work
        specimen.ids(case.prompt, case.answer)
    spans = [specimen.span(case.prompt, subject) if subject else None for case in cases]
    views = tuple(
        view(specimen, case, span, options.samples, options.seed)
        for case, span in zip(cases, spans, strict=True)
    )
    parts_at = parting_layer(views[0].lens, views[1].lens) if len(views) > 1 else None
    return base.model_copy(update={"views": views, "parts_at": parts_at})


def warned(explanation: Explanation, code: str, message: str) -> Explanation:
    warnings = (*explanation.warnings, Notice(code=code, message=message))
    return explanation.model_copy(update={"warnings": warnings})


def concluded(explanation: Explanation) -> Explanation:
    return explanation.model_copy(update={"text": explanation_text(explanation)})
