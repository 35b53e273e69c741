"""What `explain` can be told, the steps that all its forms share, and reopening a run's model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from pydantic import Field

from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice, Setup
from evalsure.core.model import Fingerprint, ModelOptions
from evalsure.core.record import Record, Text
from evalsure.interpret.report import explanation_text
from evalsure.interpret.result import Explanation
from evalsure.models.local.checkpoint import IN_MEMORY, require_stack
from evalsure.models.local.patches import read_patches
from evalsure.models.spec import local_name

if TYPE_CHECKING:
    from evalsure.interpret.cases import Case
    from evalsure.interpret.hooked import HookedModel

# What a model is called and where it runs. All else in a fingerprint must match.
_MAY_DIFFER = {
    "model",
    "revision",
    "model_version",
    "device",
    "stack",
    "defences",
    "prices",
    "chat",
    "system_prompt",
}


@dataclass
class RunModel:
    setup: Setup
    moved_to: str | Path | None
    options: ModelOptions  # its patches may also be those of the run's other systems
    has_prompt: bool = False  # the trials that it is given hold their system prompt

    @property
    def fingerprint(self) -> Fingerprint:
        return self.setup.fingerprint.get("model", {})

    @property
    def has_weights(self) -> bool:
        return self.fingerprint.get("backend") == "transformers"

    def patch_files(self) -> tuple[Path, ...]:
        """In the order of the run, which recorded only their hashes."""
        files = {patch.sha256: patch.path for patch in read_patches(self.options.patch)}
        if missing := [each for each in _patches(self.setup) if each not in files]:
            raise InputError(
                f"{self.setup.system} ran with the patch {missing[0][:8]}, and a run keeps no copy "
                "of it. Give its file with --patch."
            )
        return tuple(files[each] for each in _patches(self.setup))

    @cached_property
    def hooked(self) -> "HookedModel":
        ran, system = self.fingerprint, self.setup.system
        if "system_prompt" in ran and not self.has_prompt:
            raise InputError(
                f"{system} ran with a system prompt of its own, which only a search for a cause "
                'puts back. Leave out --budget 0, or run the model with it as the task\'s "system".'
            )
        if not self.has_weights:
            raise InputError(
                f"{system} gives only replies, and explaining {self.setup.task} needs a model's "
                "weights. Run it on a Hub id or a folder; to read the replies, use `evalsure show`."
            )
        if isinstance(ran["weights"], dict) and IN_MEMORY in ran["weights"]:
            raise InputError(
                f"{system}: a run keeps no copy of these weights. Save the model and run its "
                "folder, or explain a prompt with evalsure.explain(model=..., prompt=...)."
            )
        recorded = {
            "dtype": ran["dtype"],
            "revision": None if self.moved_to else ran.get("revision"),
        }
        patches = self.patch_files()
        given = self.options.identity() | {"patch": patches}
        options = ModelOptions.model_validate(recorded | given)
        name = str(self.moved_to or system.partition(" + ")[0].rsplit("+", len(patches))[0])
        try:
            hooked = open_model(name, options)
        except InputError as error:
            hint = "" if self.moved_to else " If the run's model has moved, give --model."
            raise InputError(f"{error}{hint}") from None
        now = hooked.fingerprint
        if changed := sorted(k for k in {*ran, *now} - _MAY_DIFFER if ran.get(k) != now.get(k)):
            raise InputError(
                f"{name} is not the model that ran as {system}: its fingerprint differs in "
                f"{', '.join(changed)}. Give that model with --model, or run again."
            )
        return hooked


def refuse_unused_patches(options: ModelOptions, setups: Sequence[Setup]) -> None:
    used = {each for setup in setups for each in _patches(setup)}
    for patch in read_patches(options.patch):
        if patch.sha256 not in used:
            systems = ", ".join(dict.fromkeys(setup.system for setup in setups))
            raise InputError(
                f"{patch.path}: {systems} did not run with this patch ({patch.sha256[:8]}). Give "
                "only the run's own patches, or first run again with this one."
            )


def _patches(setup: Setup) -> list[str]:
    return cast(list[str], setup.fingerprint.get("model", {}).get("patches", []))


class TraceOptions(Record):
    subject: Text | None = Field(default=None, min_length=1)
    samples: int = Field(default=10, ge=2, le=1000)
    seed: int = Field(default=0, ge=0, lt=2**63)


class PromptOptions(Record):
    prompt: Text = Field(min_length=1)
    answer: Text = Field(min_length=1)
    against: Text | None = Field(default=None, min_length=1)
    rival: Text | None = Field(default=None, min_length=1)
    bos: bool = True
    verbatim: bool = False


class HandOffOptions(Record):
    limit: int = Field(default=3, ge=1)
    system: str | None = None
    task: Any = None  # a name or, for a run that was given one, a `Task`
    sae: Any = None
    judge: Any = None
    judge_url: str | None = None
    judge_key_env: str | None = None


def open_model(model: Any, options: ModelOptions, tokenizer: Any = None) -> "HookedModel":
    """A served model is refused before torch is imported."""
    if isinstance(model, str | Path):
        require_stack(local_name(str(model)))
    from evalsure.interpret.hooked import open_hooked

    return open_hooked(model, options, tokenizer)


def with_views(
    base: Explanation, hooked: "HookedModel", cases: Sequence["Case"], options: TraceOptions
) -> Explanation:
    from evalsure.interpret.cases import view
    from evalsure.interpret.trace import parting_layer

    subject = options.subject
    for case in cases:  # an overlong one is refused before any work
        hooked.ids(case.prompt, case.answer)
    spans = [hooked.span(case.prompt, subject) if subject else None for case in cases]
    views = tuple(
        view(hooked, case, span, options.samples, options.seed)
        for case, span in zip(cases, spans, strict=True)
    )
    parts_at = parting_layer(views[0].lens, views[1].lens) if len(views) > 1 else None
    return base.model_copy(update={"views": views, "parts_at": parts_at})


def warned(explanation: Explanation, code: str, message: str) -> Explanation:
    warnings = (*explanation.warnings, Notice(code=code, message=message))
    return explanation.model_copy(update={"warnings": warnings})


def concluded(explanation: Explanation) -> Explanation:
    return explanation.model_copy(update={"text": explanation_text(explanation)})
