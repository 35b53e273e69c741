"""What a verdict takes for granted, where it was seen not to hold.

A bound holds only if the items are a fair sample, the replies are this system's, the scores mean
what the claim says, and the test was fixed before its results.
"""

from typing import Literal

from evalsure.core.record import Record, Text

Blocks = Literal["support", "refutation", "both", "nothing"]
JUDGE_WAIVER = "judge"  # the waiver that --trust-judge gives


class Premise(Record):
    """A failed premise. Programs match on `code` and `blocks`; the texts may be reworded."""

    code: str
    cause: Text  # in plain sentences
    fix: Text = ""  # the command or edit that settles it
    # With "nothing" the verdict stands, and says what it is limited to.
    blocks: Blocks
    measures: tuple[Text, ...] = ()  # those that it concerns, with their parts; empty is all
    # A claim that names the waiver is a narrower one, and its verdict says `if_waived`.
    waiver: Text | None = None
    if_waived: Text = ""

    @property
    def text(self) -> str:
        return f"{self.cause} {self.fix}".strip()

    def concerns(self, measure: str) -> bool:
        """The measure "a:b" is a part of "a"."""
        return not self.measures or bool({measure, measure.partition(":")[0]} & {*self.measures})


class Waivers(Record):
    """What a claim says of its own premises."""

    trust_judge: bool = False
    subset: tuple[Text, ...] = ()
    waive: tuple[Text, ...] = ()

    @property
    def waivers(self) -> tuple[str, ...]:
        judge = (JUDGE_WAIVER,) if self.trust_judge else ()
        return (*judge, *map(subset_waiver, self.subset), *self.waive)


def subset_waiver(name: str) -> str:
    return f"subset:{name.strip().casefold()}"
