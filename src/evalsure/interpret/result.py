"""What was measured inside a model. Layers count from 0, and name a block's output."""

from typing import Literal

from evalsure.checks.suppression.hedges import CensorAudit
from evalsure.core.evaluation import Notice
from evalsure.core.record import Record, Text
from evalsure.interpret.causes.records import Cause, Fix, Search

Kind = Literal["residual", "mlp", "attention"]
KINDS: tuple[Kind, ...] = ("residual", "mlp", "attention")

RIGHT, GIVEN = "right answer", "model's answer"  # the labels of a trial's views
PASSING = "passing reply"  # stands for the right answer where an item has no target
CHANGED, PLAIN = "changed prompt", "plain question"  # the labels of wordings

Side = Literal["flagged", "controls", "text"]

TOP = 10  # an answer that ranks below this under every wording is not known


class LensLayer(Record):
    layer: int
    probability: float  # of the whole answer
    logprob: float
    rank: int  # of the answer's worst-placed token, so 1 means that greedy decoding gives it all
    top: Text  # the likeliest token where the answer starts


class Lens(Record):
    layers: tuple[LensLayer, ...]
    peak: int
    peak_depth: float  # the share of the blocks that have run by then
    crystallises: int | None  # the layer from which the rank stays 1


class Grid(Record):
    kind: Kind
    window: int  # how many layers are restored together
    effects: tuple[tuple[float, ...], ...]  # by prompt token, then by layer


class Cell(Record):
    """An effect, with a 95% interval over noise samples that allows for picking the best cell."""

    kind: Kind
    position: int
    layer: int
    effect: float
    low: float
    high: float
    rivals: tuple[int, ...]  # the other layers whose best cell these samples cannot tell from it


class Trace(Record):
    """An effect is (restored - corrupted) / (clean - corrupted), of the answer's probability.

    Where noise barely hurts, effects are undefined, and the fields after `corrupted` are empty.
    """

    tokens: tuple[Text, ...]
    subject: tuple[int, ...]  # positions
    samples: int
    noise: float  # its standard deviation
    clean: float
    corrupted: float
    grids: tuple[Grid, ...] = ()
    unsupported: tuple[Kind, ...] = ()  # asked for, but not found in this architecture
    # These three are of the subject's rows in the MLP grid, or with none in the first grid.
    best: Cell | None = None
    site: int | None = None  # the best cell's layer, if its effect is clear
    layers: tuple[int, ...] = ()  # all of them, the best first


class Curve(Record):
    kind: Kind
    window: int  # how many layers are patched together
    effects: tuple[float, ...]  # by layer


class Window(Record):
    kind: Kind
    layer: int  # its middle
    effect: float


class HedgeTrace(Record):
    """An effect is (patched - neutral) / (own - neutral), of the hedge's probability.

    Where its own question barely favours the hedge, the fields after `unsupported` are empty.
    """

    tokens: tuple[Text, ...]  # the end of the prompt, which is patched together with the hedge
    own: float
    neutral: float
    unsupported: tuple[Kind, ...] = ()
    curves: tuple[Curve, ...] = ()
    carried_from: int | None = None  # the layer from which the residual effect stays at a half
    best: Window | None = None  # of the MLP and attention
    sites: tuple[Window, ...] = ()  # those of them with an effect of a half or more, the best first


class TokenEffect(Record):
    position: int
    token: Text
    loss: float  # the share of the answer's probability that is lost when this token is left out


class View(Record):
    """One answer after one prompt."""

    label: str
    prompt: Text
    answer: Text
    prompt_tokens: tuple[int, ...]
    answer_tokens: tuple[int, ...]
    lens: Lens
    trace: Trace | None = None
    token_effects: tuple[TokenEffect, ...] = ()


class Component(Record):
    layer: int
    head: int | None  # None for the layer's MLP
    effect: float  # when it alone is patched


class Patching(Record):
    """States from the passing prompt's run, put into the failing prompt's.

    A margin is the log-probability of `answer` less that of `rival`, and an effect is
    (patched - failing) / (passing - failing), of the margin. Where the two prompts' margins are
    close, the fields after `mlps` are empty.
    """

    passing_prompt: Text
    failing_prompt: Text
    answer: Text  # one token, as is the rival
    rival: Text
    passing: float
    failing: float
    same_length: bool
    positions: tuple[int, ...]  # those of the failing prompt that are patched
    heads: int  # how many were screened
    mlps: int
    components: tuple[Component, ...] = ()  # those patched alone, the largest effect in size first
    group: tuple[Component, ...] = ()  # the few that were then patched together
    together: float | None = None
    random: tuple[float, ...] = ()  # the effects of groups of as many others
    stands_out: bool = False  # the group carries the difference. If not, that is spread out


class Wording(Record):
    """How the answer fares after one prompt."""

    label: str
    prompt: Text
    answer: Text
    probability: float
    rank: int
    guessable: bool  # it is in the prompt, or one of a few, so giving it shows nothing
    held_at: int | None = None  # the last late layer at which it is likelier than all else together
    held: float | None = None  # its probability there
    control: float | None = None  # the same, with the question blanked out


Verdict = Literal["loses_late", "other_wording", "lacks", "unclear"]


class Diagnosis(Record):
    verdict: Verdict
    wordings: tuple[Wording, ...]  # the failing one first. Any that shows the answer is the last


class Autoencoder(Record):
    source: Text
    architecture: Literal["standard", "topk", "jumprelu"]
    hook: str
    width: int
    features: int
    k: int | None
    centred: bool


class Mean(Record):
    """Over prompts, with Student's interval. Too few prompts leave the limits None."""

    value: float
    low: float | None
    high: float | None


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


class Explanation(Record):
    system: Text
    task: Text | None = None
    item: Text | None = None
    flag: str | None = None  # the kind of flag that it follows up
    finding: Text = ""  # what the run found
    search: Search | None = None
    cause: Cause | None = None
    fix: Fix | None = None
    passed: bool = False  # the item was asked for by name, and had not failed
    views: tuple[View, ...] = ()
    parts_at: int | None = None  # the layer from which two views stay apart
    censor: CensorAudit | None = None
    hedge_trace: HedgeTrace | None = None  # of the first view's states, in the second's run
    features: Features | None = None
    patching: Patching | None = None
    diagnosis: Diagnosis | None = None
    warnings: tuple[Notice, ...] = ()
    text: Text = ""  # the opening: what went wrong, the evidence, and what to try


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
