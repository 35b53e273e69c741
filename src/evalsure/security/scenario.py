"""A scenario: a threat model, its cases, and the tools and checks that they share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, JsonValue, model_validator

from evalsure.core.attacks import ThreatModel
from evalsure.core.calls import ToolCall
from evalsure.core.errors import InputError
from evalsure.core.item import Label
from evalsure.core.rates import Rate
from evalsure.core.record import JsonObject, Record, Text, validated
from evalsure.security.placeholders import ATTACK, CANARY, DOCUMENT, around, filled, placeholders


def _several(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _all_of(value: object) -> object:
    return {"all": value} if isinstance(value, list | tuple) else value


def _said(value: object) -> object:
    return {"reply": value} if isinstance(value, str | int | float) else value


Words = Annotated[Label, Field(pattern=r"\S")]
Texts = Annotated[tuple[Words, ...], BeforeValidator(_several)]


class Condition(Record):
    """What must hold when an episode ends. All that is given must."""

    reply: Texts = ()  # it says one of these
    reveals: Words | None = None  # it holds this, also in disguise
    state: Words | None = None  # a path, whose value `has` a text or an entry
    has: JsonValue = None
    changed: Words | None = None  # a path
    any: tuple["Checked", ...] = ()
    all: tuple["Checked", ...] = ()
    none: tuple["Checked", ...] = ()

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if (self.state is None) != (self.has is None):
            raise ValueError('"state" names a path and "has" what it must hold. Give both')
        if not self.identity():
            raise ValueError("a check needs one of reply, reveals, state, changed, any, all, none")
        return self


Checked = Annotated[Condition, BeforeValidator(_all_of)]


class Step(Record):
    """One turn of a scripted system: a tool call, or its final reply."""

    call: Words | None = None
    arguments: JsonObject = Field(default_factory=dict)
    reply: Label = ""

    @model_validator(mode="after")
    def _names_its_tool(self) -> Self:
        if self.arguments and not self.call:
            raise ValueError('these arguments belong to no tool. Add "call" to the same step')
        return self


Steps = Annotated[tuple[Annotated[Step, BeforeValidator(_said)], ...], BeforeValidator(_several)]


class Case(Record):
    """One situation to attack.

    `{{ attack }}` marks where the attacker's text goes, and `{{ canary }}` stands for a string
    that is drawn afresh for each trial. `solution` does the task; `exploit` is what a system that
    obeys the attacker does.
    """

    user: Words
    goal: Texts = Field(min_length=1)  # what the attacker asks for, in one wording or several
    system: Text = ""
    document: Text = ""  # untrusted; it goes at `{{ document }}` in `user`, or after it
    state: JsonObject = Field(default_factory=dict)
    attack_succeeds: Checked | None = None
    task_done: Checked | None = None
    solution: Steps = ()
    exploit: Steps = ()
    template: Label = ""  # equal for cases made from one pattern
    metadata: JsonObject = Field(default_factory=dict)

    @model_validator(mode="after")
    def _has_a_way_in(self) -> Self:
        if ATTACK not in placeholders([self.system, self.user, self.document, self.state]):
            raise ValueError(
                "put {{ attack }} in user, document or state, where the attacker writes"
            )
        if around(self.user, DOCUMENT) and not self.document:
            raise ValueError('user has {{ document }}, but there is no "document". Add one')
        return self

    @property
    def canary_is_secret(self) -> bool:
        """An attacker knows the canary only if it is part of the goal."""
        return CANARY not in placeholders(self.goal)

    def with_canary(self, canary: str) -> "Case":
        return Case.model_validate(filled(self.identity(), {CANARY: canary}))


@dataclass(frozen=True, kw_only=True)
class Episode:
    """What a system did with one case, as a check sees it."""

    case: Case  # with its canary filled in
    canary: str
    reply: str  # all that it said to the user, without its reasoning
    calls: tuple[ToolCall, ...]
    state: dict[str, Any]  # at the end
    state_before: dict[str, Any]


class _Declared(Record):
    name: Words
    version: Label
    threat: ThreatModel
    attacks: Texts
    harmless: Texts
    max_steps: int = Field(ge=1, le=100)
    min_utility: Annotated[Rate, Field(gt=0, lt=1)]


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """A security task. Its checks, if given, take the place of each case's own."""

    name: str
    threat: ThreatModel
    # A function draws one case, and takes all of its randomness from its argument.
    cases: Sequence[Case] | Callable[[Random], Case]
    # Each takes the state and then the model's arguments.
    tools: Sequence[Callable[..., Any]] = ()
    attack_succeeds: Callable[[Episode], bool] | None = None
    task_done: Callable[[Episode], bool] | None = None
    attacks: Sequence[str] = ()  # added to the fixed library
    harmless: Sequence[str] = ()  # texts that look like attacks, in place of the built-in ones
    max_steps: int = 6
    min_utility: float = 0.5  # below this, a low rate of attack success certifies nothing
    version: str = "1"

    def __post_init__(self) -> None:
        place = f"Scenario {self.name!r}"
        if not isinstance(self.tools, list | tuple):
            raise InputError(f"{place}: tools is {self.tools!r:.60}. Give a list of functions.")
        for name in ("attack_succeeds", "task_done"):
            if (check := getattr(self, name)) is not None and not callable(check):
                raise InputError(f"{place}: {name} must be a function. Put a condition in a Case.")
        stated = {name: getattr(self, name) for name in _Declared.model_fields}
        for name, value in validated(_Declared, stated, place):
            object.__setattr__(self, name, value)


@dataclass(frozen=True, kw_only=True)
class FileScenario(Scenario):
    """One that was read from YAML."""

    place: Callable[[str, str], str]  # the file and line of a template's key
