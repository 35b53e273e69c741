"""Log-likelihoods from a completion route that echoes the prompt's log-probabilities.

The prompt is sent alone and with each continuation, and a continuation is scored from the first
token at which the two differ. That needs no character offsets, which special tokens and split
characters throw off, and a token that spans the boundary is scored whole.
"""

from evalsure.core.calls import Likelihood, as_text
from evalsure.core.errors import CallFailed
from evalsure.models.http.transport import Json

PROBE = Likelihood(prompt="The capital of France is", continuations=(" Paris", " a large banana"))
_PLACEHOLDER = -9999.0
_ROUNDING = 1e-6


def request_fields(request: Likelihood) -> Json:
    texts = _texts(request)
    if not texts[0]:
        raise _unscorable("the prompt is empty")
    return {"prompt": texts, "echo": True, "logprobs": 1, "max_tokens": 0, "temperature": 0}


def read(payload: Json, request: Likelihood) -> tuple[tuple[float, ...], tuple[bool, ...]]:
    """Each continuation's log-probability, and whether it is the greedy one."""
    choices = sorted(payload["choices"], key=lambda choice: choice["index"])
    if [choice["text"] for choice in choices] != _texts(request):
        raise ValueError("the prompts were not echoed as they were sent")
    context, *wholes = (choice["logprobs"] for choice in choices)
    scores = [_score(context["tokens"], whole) for whole in wholes]
    return tuple(total for total, _ in scores), tuple(greedy for _, greedy in scores)


def _texts(request: Likelihood) -> list[str]:
    prompt = as_text(request.prompt)
    # A trailing space belongs to the continuation's first token.
    return [prompt.rstrip(), *(prompt + continuation for continuation in request.continuations)]


def _score(context: list[str], whole: Json) -> tuple[float, bool]:
    tokens, values, tops = whole["tokens"], whole["token_logprobs"], whole["top_logprobs"]
    if not context or not len(tokens) == len(values) == len(tops):
        raise ValueError("the lists do not match")
    shared = min(len(context), len(tokens))
    start = next((at for at in range(shared) if context[at] != tokens[at]), shared)
    if start == len(tokens):
        raise _unscorable("a continuation adds no token")
    if start == 0:
        raise _unscorable("a continuation merges with the prompt's first token")
    # NaN fails the comparison, too.
    if not all(_PLACEHOLDER < value <= _ROUNDING for value in values[start:]) or not any(values):
        raise ValueError("a log-probability is a placeholder")
    greedy = all(values[at] >= max(tops[at].values()) for at in range(start, len(tokens)))
    return min(float(sum(values[start:])), 0.0), greedy


def _unscorable(cause: str) -> CallFailed:
    return CallFailed("unscorable", f"A server cannot score this: {cause}.", transient=False)
