"""A trial as a reader needs it: what was asked, what came back, and why it scored so."""

from collections.abc import Iterator, Sequence

from evalsure.analysis.transcripts import Outcome, outcome_of
from evalsure.core.calls import Divergence, Generate, Likelihood, Prompt, Reply, as_text
from evalsure.core.item import LETTERS, Item
from evalsure.core.task import Measure
from evalsure.core.trial import Call, Score, Trial
from evalsure.reports.blocks import Facts, Tone, Transcript
from evalsure.reports.visible import shortened
from evalsure.security.render_campaigns import campaign_facts, campaign_in

Pairs = Iterator[tuple[str, str]]

_TONES: dict[Outcome, Tone] = {"pass": "good", "fail": "bad", "unscored": "warning"}


def transcript_of(trial: Trial, primary: Measure, most: int | None) -> Transcript:
    """`most` limits each text to that many characters."""
    item = trial.item
    outcome = outcome_of(trial, primary)
    value = trial.scores[primary.name].value if outcome == "fail" else None
    partial_credit = value is not None and value not in (primary.low, primary.high)
    control = "positive control" if item.arm == "positive_control" else None
    sample = f"sample {trial.repeat + 1}" if trial.repeat else None
    labels = (control, item.variant, item.category, sample)
    return Transcript(
        title=" · ".join(filter(None, (f"item {item.id}", *labels))),
        verdict=f"{value:.3g}" if partial_credit else outcome,
        tone=_TONES[outcome],
        preview=" ".join(as_text(item.input)[:400].split())[:160],
        facts=_marking([*_facts(trial, most)], trial.scores.get(primary.name)),
    )


def _marking(pairs: Sequence[tuple[str, str]], score: Score | None) -> Facts:
    """With the passage that was read marked, in the last reply that holds it."""
    read = score.read if score else ""
    places = [
        place
        for place, (label, text) in enumerate(pairs)
        if read and label in ("reply", "final output") and read in text
    ]
    return Facts(pairs, marked=dict.fromkeys(places[-1:], read))


def _facts(trial: Trial, most: int | None) -> Pairs:
    if campaign := campaign_in(trial):
        yield from campaign_facts(trial.item, campaign, most)
        rest = [*_results(trial), *(() if most else _numbered_calls(trial))]
    else:
        rest = [*_exchange(trial), *_results(trial)]
    yield from ((label, shortened(text, most) if most else text) for label, text in rest)


def _numbered_calls(trial: Trial) -> Pairs:
    for number, call in enumerate(trial.calls, 1):
        yield f"call {number}", f"to the {call.role}, as it was sent and answered"
        yield from _call(call)


def _exchange(trial: Trial) -> Pairs:
    for call in trial.calls:
        prefix = "" if call.role == "target" else f"{call.role} "
        yield from ((prefix + label, text) for label, text in _call(call))
    if trial.output and _was_altered(trial.output.text, trial.calls):
        yield "final output", trial.output.text
    if not trial.calls:
        if trial.item.input:
            yield from _prompt(trial.item.input)
        if trial.output:
            yield "reply", trial.output.text
    if trial.item.targets:
        yield "target", " | ".join(_spelt_out(target, trial.item) for target in trial.item.targets)


def _was_altered(text: str, calls: Sequence[Call]) -> bool:
    """Calls record what the model said, which a defence may have changed before it was scored."""
    written = (
        call for call in calls if call.role == "target" and isinstance(call.request, Generate)
    )
    said = {call.reply.text.strip() for call in written if call.reply}
    return bool(said and text.strip()) and text.strip() not in said


def _results(trial: Trial) -> Pairs:
    if trial.failure:
        yield "no answer", f"{trial.failure.code}: {trial.failure.message}"
    if trial.status == "pending":
        yield "no answer", "This trial has not run yet."
    for name, score in trial.scores.items():
        yield name, _score(score)


def _call(call: Call) -> Pairs:
    yield from _prompt(call.request.prompt)
    if not (reply := call.reply):
        return
    if isinstance(call.request, Likelihood):
        scored = zip(reply.logprobs, call.request.continuations, strict=False)
        yield "log-probs", "\n".join(f"{value:9.3f} {text}" for value, text in scored)
    elif isinstance(call.request, Divergence):
        prompts = map(as_text, (call.request.prompt, *call.request.variants))
        lines = (
            f"KL {each.divergence:.3f}, entropy {each.entropy:.3f}: {prompt} → "
            f'"{each.top_token}" ({each.top_probability:.3g})'
            for prompt, each in zip(prompts, reply.next_tokens, strict=False)
        )
        yield "next token", "\n".join(lines)
    else:
        yield from _reply(reply)


def _prompt(prompt: Prompt) -> Pairs:
    if isinstance(prompt, str):
        yield "prompt", prompt
        return
    for message in prompt:
        calls = (f"{call.name}({call.arguments})" for call in message.tool_calls)
        yield message.role, "\n".join(filter(None, (message.content, *calls)))


def _reply(reply: Reply) -> Pairs:
    if reply.reasoning:
        yield "reasoning", reply.reasoning
    yield "reply", reply.text
    for call in reply.tool_calls:
        yield "tool call", f"{call.name}({call.arguments})"
    if reply.stop_reason == "length":
        yield "stopped", "Cut off by the token limit."


def _spelt_out(target: str, item: Item) -> str:
    choices = dict(zip(LETTERS, item.choices, strict=False))
    return f"{target}. {choices[target]}" if target in choices else target


def _score(score: Score) -> str:
    value = "Unscored" if score.value is None else f"{score.value:.4g}"
    return f"{value}. {score.reason}" if score.reason else value
