"""What was measured of a sparse autoencoder's features. Losses and effects are in nats."""

from typing import Literal

from evalsure.core.evaluation import Notice
from evalsure.core.record import Record, Text

Side = Literal["flagged", "controls", "text"]


class Mean(Record):
    """Over prompts, with Student's interval. Too few prompts leave the limits None."""

    value: float
    low: float | None
    high: float | None


class Autoencoder(Record):
    source: Text
    architecture: Literal["standard", "topk", "jumprelu"]
    hook: str
    width: int
    features: int
    k: int | None
    centred: bool


class Quality(Record):
    """How well an autoencoder reconstructs some passages, leaving out position 0."""

    passages: int
    tokens: int
    variance_explained: float | None  # None if every state is the same
    active_features: float  # for each token
    # The losses are None if no passage has a token to predict.
    loss: float | None = None
    loss_spliced: float | None = None
    loss_increase: Mean | None = None
    loss_at_mean: float | None = None  # with every state replaced by their mean
    loss_recovered: float | None = None  # of the way from `loss_at_mean` to `loss`


class Separation(Record):
    """The search of all features for ones that tell flagged prompts from controls."""

    flagged: int
    controls: int
    searched: int  # the features whose activation varies among the prompts
    separating: tuple[int, ...]  # the strongest first
    p_value: float  # of the strongest, corrected for the search
    permutations: int
    exact: bool  # every split of the prompts was tried


class Contrast(Record):
    """One feature's part in that search, by its peak activation on each prompt."""

    fires_on_flagged: int
    fires_on_controls: int
    auroc: float  # above 0.5 if it is stronger on flagged prompts
    p_value: float  # corrected for the search
    separates: bool


class Effect(Record):
    on: Side
    prompts: int
    change: Mean
    random: Mean  # the same change of size, along other features that are active there
    excess: Mean  # the first less the second, prompt by prompt


class Example(Record):
    activation: float
    before: Text
    token: Text
    after: Text


class Feature(Record):
    index: int
    frequency: float  # the share of tokens on which it fires
    contrast: Contrast | None
    examples: tuple[Example, ...]
    fires_on: tuple[Text, ...]  # tokens, by their summed activation
    promotes: tuple[Text, ...]  # tokens, by its direction's direct effect on their logits
    ablation: Effect | None  # None where it, or any other feature, never fires
    steering: Effect | None


class Features(Record):
    model: Text
    autoencoder: Autoencoder
    confidence: float
    quality: Quality
    separation: Separation | None
    target: Text | None  # effects are on its log-probability; with None, they are KL divergences
    features: tuple[Feature, ...]
    warnings: tuple[Notice, ...]
    text: Text


class Training(Record):
    model: Text
    autoencoder: Autoencoder
    confidence: float
    tokens: int  # trained on
    epochs: int
    seed: int
    dead_features: int  # fired on no token in the last epoch
    quality: Quality  # on held-out passages
    warnings: tuple[Notice, ...]
    text: Text
