"""Why a system answers as it does: for a prompt, an item of a run, or a run's failures."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from evalsure.api.reporting import Report
from evalsure.core.errors import CallFailed, InputError
from evalsure.core.evaluation import Notice
from evalsure.core.model import ModelOptions
from evalsure.core.record import Options
from evalsure.interpret.causes.api import CauseOptions
from evalsure.interpret.causes.records import Cause
from evalsure.interpret.report import explanations_blocks
from evalsure.interpret.result import Explanation, LensLayer
from evalsure.interpret.runs import AskingOptions, explain_run
from evalsure.interpret.steps import (
    HandOffOptions,
    PromptOptions,
    TraceOptions,
    concluded,
    open_model,
    warned,
)
from evalsure.reports.blocks import Block, Paragraph
from evalsure.reports.results import Result

_SERVER_OPTIONS = ("base_url", "chat", "concurrency", "retries", "timeout")


def explain(
    run: str | Path | Report | None = None,
    item: str | int | Path | Report | None = None,
    *,
    model: Any = None,
    tokenizer: Any = None,
    **options: Any,
) -> "Explanations":
    """Explain a run's failures, one item of it, or `prompt` and `answer` on `model`.

    With a second run as `item`, it explains that one's regressions from the first. A run that was
    given a function, a `Task` or a scorer as an object needs it again. For a prompt, `model` may be
    a loaded transformers model or a TransformerLens bridge.
    `options` are the flags of `evalsure explain`, with underscores.
    """
    of_a_run = (HandOffOptions, CauseOptions, AskingOptions)
    given = Options("explain", options, PromptOptions, TraceOptions, ModelOptions, *of_a_run)
    if run is not None:
        _refuse(options, [*PromptOptions.model_fields], "a run has its own prompts")
        model = model if tokenizer is None else (model, tokenizer)
        name = None if item is None else _named(item)
        return Explanations(*explain_run(Path(_named(run)), name, model, given))
    _refuse(options, _SERVER_OPTIONS, "a model's weights are being read")
    tracing, loading = given.pick(TraceOptions), given.pick(ModelOptions)
    if model is None or item is not None or not given.any_of(PromptOptions):
        raise InputError("Name a run to explain, or give --model, --prompt and --answer.")
    _refuse(options, [name for each in of_a_run for name in each.model_fields], "no run is named")
    try:
        made = _explain_prompt(model, tokenizer, loading, given.pick(PromptOptions), tracing)
    except CallFailed as error:
        raise InputError(str(error)) from None
    return Explanations(None, [made])


def _named(given: object) -> str:
    return str(given.source if isinstance(given, Report) else given)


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
    if asked.rival and not asked.against:
        raise InputError("--rival is for patching between two prompts. Give --against too.")
    hooked = open_model(model, loading, tokenizer)
    from evalsure.interpret.cases import Case, spaced
    from evalsure.interpret.inside import look_at_prompts

    answers = [
        asked.answer if asked.verbatim else spaced(p, asked.answer) for p in prompts.values()
    ]
    cases = [
        Case(label, *hooked.split(prompt, answer, bos=asked.bos))
        for (label, prompt), answer in zip(prompts.items(), answers, strict=True)
    ]
    rival = spaced(asked.prompt, asked.rival) if asked.rival and not asked.verbatim else asked.rival
    made = look_at_prompts(Explanation(system=hooked.name), hooked, cases, tracing, rival)
    if set(answers) != {asked.answer}:
        message = (
            f'The answer was read as " {asked.answer}", with the space that a word has after the '
            "prompt. To take it as typed, add --verbatim."
        )
        made = warned(made, "space_added", message)
    return concluded(made)


class Explanations(Result):
    """Made by `explain`."""

    _title = "Explanations"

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

    @property
    def cause(self) -> Cause | None:
        """The first that was found."""
        return next((each.cause for each in self.explanations if each.cause), None)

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
            "cause": self.cause and self.cause.model_dump(mode="json"),
            "lens": [layer.model_dump(mode="json") for layer in self.lens],
            "explanations": [each.model_dump(mode="json") for each in self.explanations],
            "warnings": self._warnings(),
        }

    def _blocks(self) -> Iterator[Block]:
        yield from (Paragraph(notice.message, "warning") for notice in self._notices)
        yield from explanations_blocks(self.explanations)

    def _rows(self) -> list[dict[str, Any]]:
        if searched := [each for each in self.explanations if each.search]:
            return [*map(_cause_row, searched)]
        return [
            {**each.model_dump(include={"system", "task", "item"}), "view": view.label, **dict(at)}
            for each in self.explanations
            for view in each.views
            for at in view.lens.layers
        ]


def _cause_row(each: Explanation) -> dict[str, Any]:
    row = each.model_dump(include={"system", "task", "item"})
    row |= {key: "\n".join(getattr(each.cause, key, ())) for key in ("removed", "added")}
    row |= {key: getattr(each.cause, key, None) for key in ("pairs", "passed", "passed_unchanged")}
    row |= {key: getattr(each.fix, key, None) for key in ("items", "gain", "low", "high")}
    return row | {"text": each.text}
