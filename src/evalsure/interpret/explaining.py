"""Why a model gives the answer that it does: for a prompt, a trial or a run's worst findings."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from evalsure.core.errors import CallFailed, InputError
from evalsure.core.evaluation import Notice
from evalsure.core.model import ModelOptions
from evalsure.core.options import Options
from evalsure.interpret.api import explain_run
from evalsure.interpret.explaining_tools import (
    HandOffOptions,
    PromptOptions,
    TraceOptions,
    concluded,
    open_model,
    warned,
    with_views,
)
from evalsure.interpret.records import Explanation, LensLayer
from evalsure.interpret.report import explanation_blocks
from evalsure.reports.blocks import Block, Paragraph
from evalsure.reports.results import Result

_SERVER_OPTIONS = ("base_url", "chat", "concurrency", "retries", "timeout")


def explain(
    run: str | Path | None = None,
    item: str | int | None = None,
    *,
    model: Any = None,
    tokenizer: Any = None,
    **options: Any,
) -> "Explanations":
    """Explain a run's worst findings, one item of it, or `prompt` and `answer` on `model`.

    For a prompt, `model` may also be a loaded transformers model or a TransformerLens bridge.
    `options` are the flags of `evalsure explain`, with underscores.
    """
    given = Options("explain", options, PromptOptions, HandOffOptions, TraceOptions, ModelOptions)
    _refuse(options, _SERVER_OPTIONS, "a model's weights are being read")
    tracing, loading = given.pick(TraceOptions), given.pick(ModelOptions)
    if run is not None:
        _refuse(options, [*PromptOptions.model_fields], "a run has its own prompts")
        if tokenizer is not None or not isinstance(model, str | Path | None):
            raise InputError("A loaded model cannot be checked against a run. Give its folder.")
        name = None if item is None else str(item)
        found = explain_run(Path(run), name, model, loading, given.pick(HandOffOptions), tracing)
        return Explanations(Path(run), *found)
    if model is None or item is not None or not given.any_of(PromptOptions):
        raise InputError("Name a run to explain, or give --model, --prompt and --answer.")
    _refuse(options, [*HandOffOptions.model_fields], "no run is named")
    try:
        made = _explain_prompt(model, tokenizer, loading, given.pick(PromptOptions), tracing)
    except CallFailed as error:
        raise InputError(str(error)) from None
    return Explanations(None, [made])


def _refuse(options: dict[str, Any], names: Sequence[str], because: str) -> None:
    if name := next((name for name in names if options.get(name) is not None), None):
        raise InputError(f"--{name.replace('_', '-')} does not apply, as {because}. Remove it.")


def _explain_prompt(
    model: Any, tokenizer: Any, loading: ModelOptions, asked: PromptOptions, tracing: TraceOptions
) -> Explanation:
    prompts = {"prompt": asked.prompt} | (
        {"other phrasing": asked.against} if asked.against else {}
    )
    for prompt in prompts.values():
        if tracing.subject and tracing.subject.strip() not in prompt:
            raise InputError(
                f'The subject "{tracing.subject}" is not in "{prompt:.200}". Copy it exactly.'
            )
    specimen = open_model(model, loading, tokenizer)
    from evalsure.interpret.cases import Case, spaced

    answers = [
        asked.answer if asked.verbatim else spaced(p, asked.answer) for p in prompts.values()
    ]
    cases = [
        Case(label, *specimen.split(prompt, answer, bos=asked.bos))
        for (label, prompt), answer in zip(prompts.items(), answers, strict=True)
    ]
    made = with_views(Explanation(system=specimen.name), specimen, cases, tracing)
    if set(answers) != {asked.answer}:
        message = (
            f'The answer was read as " {asked.answer}", with the space that a word has after the '
            "prompt. To take it as typed, add --verbatim."
        )
        made = warned(made, "space_added", message)
    return concluded(made)


class Explanations(Result):
    """Made by `explain`."""

    _title = "Inside the model"

    def __init__(
        self,
        source: Path | None,
        explanations: Sequence[Explanation],
        notices: Sequence[Notice] = (),
    ) -> None:
        self.source = source
        self.explanations = list(explanations)
        self._notices = notices

    @property
    def lens(self) -> list[LensLayer]:
        """Of the first answer that was looked at, one for each block's output."""
        views = (view for each in self.explanations for view in each.views)
        return next(([*view.lens.layers] for view in views), [])

    def _warnings(self) -> list[dict[str, Any]]:
        return [
            *(
                {**warning.model_dump(), "system": each.system, "task": each.task}
                for each in self.explanations
                for warning in each.warnings
            ),
            *(notice.model_dump() for notice in self._notices),
        ]

    def to_dict(self) -> dict[str, Any]:
        return {
            "source": self.source and str(self.source),
            "lens": [layer.model_dump(mode="json") for layer in self.lens],
            "explanations": [each.model_dump(mode="json") for each in self.explanations],
            "warnings": self._warnings(),
        }

    def _blocks(self) -> Iterator[Block]:
        yield from (Paragraph(notice.message, "warning") for notice in self._notices)
        for explanation in self.explanations:
            yield from explanation_blocks(explanation)

    def _rows(self) -> list[dict[str, Any]]:
        return [
            {**each.model_dump(include={"system", "task", "item"}), "view": view.label, **dict(at)}
            for each in self.explanations
            for view in each.views
            for at in view.lens.layers
        ]
