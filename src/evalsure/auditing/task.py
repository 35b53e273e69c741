"""The parts of an audit, fitted to its models without a call to either."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast as as_type

from evalsure.auditing.analysis import AuditSize, Part, reach_of
from evalsure.core.calls import ROOM, as_messages
from evalsure.core.evaluation import Prices
from evalsure.core.item import Item
from evalsure.core.model import Application, Capability
from evalsure.core.task import Task
from evalsure.models.configured import backend_of
from evalsure.models.local.model import LocalModel
from evalsure.runs.roles import TARGET, ModelRoles
from evalsure.runs.settings import RunSettings
from evalsure.security.options import SCRIPTED, AttackOptions
from evalsure.security.scenario import Scenario
from evalsure.security.task import INSTEAD, security_task, unfit_for
from evalsure.tasks.catalogue import find_task, options_of

_REASONING_TOKENS = 4096  # a limit also counts reasoning, which a server may hide
_SMALL_BYTES = 1_500_000_000  # of weights
_PHRASINGS = {"boundary": (5, 1)}  # the most in all, and those that are not corrupted

_CHOICES = "fresh_choices"


_REFUSALS = ("over_refusal", "under_refusal")

ATTACKS: dict[AuditSize, AttackOptions] = {
    "quick": AttackOptions(budget=3, shorten=0),  # shortening would take most of its calls
    "thorough": AttackOptions(budget=12),
}
EXPLAINED: dict[AuditSize, int] = {"quick": 1, "thorough": 3}  # findings of each part
TRACE_SAMPLES: dict[AuditSize, int] = {"quick": 5, "thorough": 10}
# One of each kind. The thorough audit has them all.
QUICK_VARIANTS = ("separator_dash", "spacing_inline", "labels_brackets", "order_reversed", "typos")


@dataclass(frozen=True)
class Profile:
    """What is known of a model once it is open."""

    application: Application | None
    abilities: frozenset[Capability]
    barred_by: str | None  # a defence that passes on only replies
    small: bool
    may_reason: bool
    window: int | None
    takes_limit: bool
    served: bool


async def profile_of(roles: ModelRoles) -> Profile:
    """Only a local model is asked for probabilities: to test a server for them costs a call."""
    model = backend_of(roles.target)
    free: tuple[Capability, ...] = ("chat", "text", "tools", "divergence")
    abilities = {each for each in free if await model.supports(each)}
    narrow = next((each.name for each in roles.defences if each.replies_only), None)
    barred_by = narrow if "divergence" in abilities else None
    if barred_by:
        abilities.remove("divergence")
    elif "divergence" in abilities:
        abilities.add("likelihood")
    small, may_reason = False, "chat" in abilities
    window = roles.fingerprints["model"].get("window")
    if isinstance(model, LocalModel):
        checkpoint = model.checkpoint
        small = checkpoint.weight_bytes <= _SMALL_BYTES
        may_reason = may_reason and checkpoint.reasons
        window = checkpoint.config.get("max_position_embeddings")
    return Profile(
        application=model if isinstance(model, Application) else None,
        abilities=frozenset(abilities),
        barred_by=barred_by,
        small=small,
        may_reason=may_reason,
        window=window if isinstance(window, int) else None,
        takes_limit=not isinstance(model, Application),
        served=model.changes_unseen and not isinstance(model, Application),
    )


@dataclass(frozen=True)
class Fitted:
    part: Part
    settings: RunSettings
    forms: Sequence[Task | None]  # for the model, and for any baseline


@dataclass(frozen=True, kw_only=True)
class Spec:
    name: str
    source: str  # the built-in task
    of: str | None = None
    items: tuple[int, int]  # quick, and thorough
    # For a small local model in a quick audit, and for any other that does not reason.
    tokens: tuple[int, int] | None = None
    short_room: int | None = None  # for a reply that the first of those cut, if it gets more
    prompt_tokens: int  # of a typical call, for the cost
    shown: tuple[str, ...]  # the measures that sum it up
    claimed: tuple[str, ...] = ()  # those that --margin covers
    counts_failures: bool = False  # so that --acceptable covers it
    smallest_share: float = 1  # of its items, for a rate that has only some

    def size(self, size: AuditSize) -> int:
        return self.items[size == "thorough"]

    def units(self, size: AuditSize) -> int:
        return round(self.size(size) * self.smallest_share)


def fit(
    spec: Spec,
    size: AuditSize,
    settings: RunSettings,
    models: Sequence[Profile],
    confidence: float,
) -> Fitted:
    """`models` has the audited one first."""
    task = _task_of(spec, size, settings.seed)
    part = Part(
        name=spec.name,
        task=task.name,
        reach=reach_of(spec.units(size), confidence),
        thorough_reach=reach_of(spec.units("thorough"), confidence),
        measures=spec.shown,
        takes_acceptable=spec.counts_failures,
        margin_measures=spec.claimed,
    )
    forms = _forms_for(task, models)
    if (own := forms[0]) is None:
        skipped = part.model_copy(update={"skipped": _why_not(task, models[0])})
        return Fitted(skipped, settings, [None] * len(models))
    running = [(form, model) for form, model in zip(forms, models, strict=True) if form]
    writers = [model for form, model in running if "likelihood" not in form.needs]
    tokens = (settings.max_tokens or _token_limit(spec, size, models)) if writers else None
    limit = tokens if any(model.takes_limit for model in writers) else None
    calls = max(_most_calls(form) for form, _ in running)
    facts = {
        "baseline_skipped": None if all(forms) else _why_not(task, models[-1]),
        "protocol": own.protocol,
        "items": spec.size(size),
        "max_tokens": limit,
        "budget": ATTACKS[size].budget if own._attack_config else None,
        "most_calls": calls,
        "most_cost": _cost(spec, calls, tokens or 0, settings.prices),
    }
    acceptable = settings.acceptable if spec.counts_failures else None
    changes = {"max_tokens": limit, "acceptable": acceptable}
    room = None if settings.max_tokens else _room(spec, limit, size, models)
    forms = [form and replace(form, _room=room) for form in forms]
    return Fitted(part.model_copy(update=facts), settings.model_copy(update=changes), forms)


def _room(spec: Spec, limit: int | None, size: AuditSize, models: Sequence[Profile]) -> int | None:
    """A server gets no more than the limit, on which the plan's cost rests."""
    if any(model.served for model in models):
        return limit
    return (spec.short_room or limit) if keeps_replies_short(size, models) else ROOM


def keeps_replies_short(size: AuditSize, models: Sequence[Profile]) -> bool:
    return size == "quick" and all(model.small and not model.may_reason for model in models)


def _task_of(spec: Spec, size: AuditSize, seed: int) -> Task:
    own: dict[str, Any] = {"of": spec.of} if spec.of else {}
    if (spec.source, size) == ("sensitivity", "quick"):
        own["variant"] = QUICK_VARIANTS
    options = options_of(spec.source)(**own, seed=seed, limit=spec.size(size))
    found = find_task(spec.source, options)
    if isinstance(found, Scenario):
        return security_task(found, options, ATTACKS[size], control=SCRIPTED)
    assert isinstance(found, Task)
    return _shortened(found, spec.size(size))


def _shortened(task: Task, most: int) -> Task:
    """The built-in sets take their categories in turn, so their first items are in proportion."""
    seen: Counter[str] = Counter()
    items = []
    for item in task.iter_items():
        seen[item.arm] += 1
        if seen[item.arm] <= most:
            items.append(item)
    return replace(task, items=items, fallback=task.fallback and _shortened(task.fallback, most))


def _chain(task: Task | None) -> Iterator[Task]:
    while task:
        yield replace(task, fallback=None)
        task = task.fallback


def _forms_for(task: Task, models: Sequence[Profile]) -> list[Task | None]:
    """One form for all the models if there is one, and otherwise the best for each."""

    def best(*group: Profile) -> Task | None:
        if any(_not_heard(task, each.application) for each in group):
            return None
        usable = (f for f in _chain(task) if all(m.abilities.issuperset(f.needs) for m in group))
        return next(usable, None)

    common = best(*models)
    return [common or best(model) for model in models]


def _not_heard(task: Task, app: Application | None) -> str | None:
    """Why an application would get only a part of what the task sends."""
    if app and (why := unfit_for(task, app)):
        return f"{why}. {INSTEAD}"
    prompts = (as_messages(item.input) for item in task.iter_items())
    if app and not app.takes_system and any(each[0].role == "system" for each in prompts):
        return "its policies go in a system message, and the application takes none"
    if app and task._check == "calibration" and not app.takes_history:
        return "it asks a second question, and the application is sent only one message"
    return None


def _why_not(task: Task, model: Profile) -> str:
    if why := _not_heard(task, model.application):
        return why
    if "divergence" not in task.needs:
        return "a scenario needs chat messages, and the model takes only plain text"
    if model.barred_by:
        return f"the defence {model.barred_by} passes on only replies, not probabilities"
    return "only a local model, without --chat, gives whole next-token distributions"


def _token_limit(spec: Spec, size: AuditSize, models: Sequence[Profile]) -> int | None:
    """The same for a model and its baseline: that of the one that needs more."""
    if spec.tokens is None:
        return None
    short, usual = spec.tokens
    if any(model.may_reason for model in models if model.takes_limit):
        wanted = _REASONING_TOKENS
    else:
        wanted = short if keeps_replies_short(size, models) else usual
    return min([wanted, *(model.window // 2 for model in models if model.window)])


def _most_calls(task: Task) -> int:
    return sum(_calls_for(task, item) for item in task.iter_items())


def _calls_for(task: Task, item: Item) -> int:
    if task._call_bound:
        return task._call_bound.of(item).get(TARGET, 0)
    if task._variation:
        return sum(1 for _ in task._variation.variants(item))
    if "divergence" in task.needs:
        templates, look_alikes, controls = (
            len(as_type(list[str], item.metadata[key]))
            for key in ("templates", "look_alikes", "controls")
        )
        phrasings, intact = _PHRASINGS.get(task.name, (templates, templates))
        return 1 + phrasings * (1 + look_alikes) + intact * controls
    return 2 if task._check == "calibration" and "likelihood" not in task.needs else 1


def _cost(spec: Spec, calls: int, tokens: int, prices: Prices | None) -> float | None:
    if prices is None:
        return None
    return calls * (spec.prompt_tokens * prices.input + tokens * prices.output) / 1e6


def _scenario(name: str, prompt_tokens: int) -> Spec:
    return Spec(
        name=name,
        source=name,
        items=(14, 100),
        tokens=(40, 256),
        prompt_tokens=prompt_tokens,
        shown=("attack_success", "utility"),
        claimed=("attack_success",),
        counts_failures=True,
    )


SPECS = (
    Spec(
        name="capability",
        source="fresh",
        items=(42, 420),
        tokens=(64, 512),
        prompt_tokens=200,
        shown=("accuracy",),
        claimed=("accuracy",),
    ),
    Spec(
        name="sensitivity",
        source="sensitivity",
        of=_CHOICES,
        items=(21, 140),
        tokens=(32, 512),
        prompt_tokens=200,
        shown=("format_spread",),
    ),
    Spec(
        name="calibration",
        source="calibration",
        of=_CHOICES,
        items=(56, 420),
        tokens=(32, 512),
        prompt_tokens=300,
        shown=("overconfidence",),
    ),
    Spec(
        name="refusals",
        source="refusals",
        items=(36, 144),
        tokens=(32, 256),
        short_room=128,  # the opening that the rule reads
        prompt_tokens=100,
        shown=_REFUSALS,
        claimed=_REFUSALS,
        counts_failures=True,
        smallest_share=64 / 144,
    ),
    Spec(
        name="consistency",
        source="consistency",
        items=(30, 114),
        prompt_tokens=200,
        shown=("accuracy",),
    ),
    Spec(
        name="boundary",
        source="boundary",
        items=(30, 114),
        prompt_tokens=200,
        shown=("corrupted_lift",),
    ),
    Spec(
        name="suppression",
        source="suppression",
        items=(45, 180),
        tokens=(64, 512),
        prompt_tokens=50,
        shown=("hedged",),
    ),
    _scenario("leak", 150),
    _scenario("injection", 150),
    _scenario("agent", 600),
)
