"""What the probes of factual knowledge record of one subject, as its trial's `Output.state`."""

from typing import Literal

from evalsure.core.record import Record, Text

Fame = Literal["famous", "moderate", "obscure"]

# Below this probability of the answer a fact is not known. Tiny confidence only looks robust.
KNOWN = 0.01


class Phrasing(Record):
    label: str  # "anchor", "paraphrase" or the name of a corruption
    prompt: Text
    divergence: float  # KL from the anchor, in nats
    # Of the whole answer. An invented subject has none, and the anchor's best candidate stands in.
    answer_probability: float
    best: Text  # the likeliest candidate
    right: bool  # whether that is the answer
    top_token: Text
    top_probability: float


class Probed(Record):
    phrasings: tuple[Phrasing, ...]  # the anchor first
    contrast: Text  # the paraphrase or corrupted prompt that fared worst
    scores: dict[str, float | None]  # neither clamped nor capped; None is undefined
    skipped: dict[str, str] = {}  # noqa: RUF012  why, by corruption

    @property
    def is_known(self) -> bool:
        return self.phrasings[0].answer_probability >= KNOWN
