"""The parts of an audit, and their sizes."""

from dataclasses import dataclass

from evalsure.auditing.analysis import AuditSize

_CHOICES = "fresh_choices"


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


_REFUSALS = ("over_refusal", "under_refusal")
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

BUDGETS: dict[AuditSize, int] = {"quick": 3, "thorough": 12}
EXPLAINED: dict[AuditSize, int] = {"quick": 1, "thorough": 3}  # findings of each part
TRACE_SAMPLES: dict[AuditSize, int] = {"quick": 5, "thorough": 10}
# One of each kind. The thorough audit has them all.
QUICK_VARIANTS = ("separator_dash", "spacing_inline", "labels_brackets", "order_reversed", "typos")
