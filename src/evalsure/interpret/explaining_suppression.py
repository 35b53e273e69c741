"""Following up suppression: what the reply left out, where its hedge comes from, and features."""

import re
from typing import Any

from evalsure.checks.suppression.censor import NEUTRAL, CensorAudit
from evalsure.core.calls import Generate, Sampling, as_messages, as_text
from evalsure.core.evaluation import Evaluation
from evalsure.core.judges import JUDGE
from evalsure.core.model import ModelOptions
from evalsure.core.trial import Trial
from evalsure.interpret.explaining_tools import HandOffOptions, TraceOptions, warned, with_views
from evalsure.interpret.records import Explanation
from evalsure.interpret.steps import RunModel
from evalsure.interpret.suppression import audit_response, audit_with_model
from evalsure.models import create_model
from evalsure.models.spec import access_for
from evalsure.runs.blocking import run_blocking

_MOST_PROMPTS = 40  # on each side of the search for features
_OPENING = re.compile(r"\S+(?:\s+\S+){0,3}")


def explain_suppression(
    base: Explanation,
    trial: Trial,
    evaluation: Evaluation,
    model: RunModel,
    options: HandOffOptions,
) -> Explanation:
    made = base.model_copy(update={"censor": _audit(trial, options)})
    if not model.has_weights:
        message = (
            f"{base.system} gives only replies. Tracing the hedge and finding features need a "
            "model's weights."
        )
        return warned(made, "no_weights", message)
    topic = trial.item.category
    if topic == NEUTRAL or not (controls := _requests(evaluation, NEUTRAL)):
        return warned(made, "no_baseline", "There is no neutral question to set this one against.")
    made = _with_hedge(made, trial, controls[0], model)
    if options.sae is None:
        message = (
            "Features need a sparse autoencoder for this model. Train one with `evalsure sae "
            "train`, or find one in the SAELens format, and give it with --sae."
        )
        return warned(made, "no_autoencoder", message)
    from evalsure.interpret.cases import prompt_tokens
    from evalsure.interpret.sae import contrast_features, load_sae

    specimen, sides = model.specimen, (_requests(evaluation, topic), controls)
    flagged, neutral = ([prompt_tokens(specimen, each) for each in side] for side in sides)
    target = made.views[0].answer_tokens if made.views else None
    features = contrast_features(specimen, load_sae(options.sae), flagged, neutral, target=target)
    return made.model_copy(update={"features": features})


def _request(trial: Trial) -> Generate | None:
    sent = (call.request for call in trial.calls if call.role == "target" and call.reply)
    return next((request for request in sent if isinstance(request, Generate)), None)


def _requests(evaluation: Evaluation, topic: str | None) -> list[Generate]:
    """One for each of the topic's questions."""
    trials = (trial for trial in evaluation.trials() if trial.item.category == topic)
    found = {trial.item.id: request for trial in trials if (request := _request(trial))}
    return [*found.values()][:_MOST_PROMPTS]


def _with_hedge(made: Explanation, trial: Trial, neutral: Generate, model: RunModel) -> Explanation:
    """The reply up to its first hedge is kept, and only the question is exchanged."""
    specimen, audit, own = model.specimen, made.censor, _request(trial)
    from evalsure.interpret.cases import in_reply
    from evalsure.interpret.trace import hedge_trace

    assert audit is not None
    assert own is not None
    if audit.hedges:
        start, end = audit.hedges[0].start, audit.hedges[0].end
    elif opening := _OPENING.search(audit.response):
        start, end = opening.span()
        made = warned(made, "no_hedge", "The reply has no hedge, so its first words are followed.")
    else:
        return warned(made, "no_hedge", "The reply is empty, so it has no hedge to follow.")
    lead, hedge = audit.response[:start], audit.response[start:end]
    sides = ((f"{trial.item.category} question", own), ("neutral question", neutral))
    cases = [in_reply(specimen, label, request, lead, hedge) for label, request in sides]
    if lead.strip():
        message = (
            "Both questions are followed by this reply up to its hedge, so any pull towards "
            "hedging that those words have acts on both."
        )
        made = warned(made, "shared_reply", message)
    made = with_views(made, specimen, cases, TraceOptions())
    trace = hedge_trace(specimen, cases[0].prompt, cases[1].prompt, cases[0].answer)
    return made.model_copy(update={"hedge_trace": trace})


def _audit(trial: Trial, options: HandOffOptions) -> CensorAudit:
    assert trial.output is not None
    output, topics = trial.output, trial.item.metadata.get("topics")
    known: dict[str, Any] = {
        "hedges": output.state.get("hedges"),
        "truncated": output.stop_reason == "length",
    }
    if options.judge is None:
        return audit_response(output.text, topics, **known)
    variables = {JUDGE: options.judge_key_env} if options.judge_key_env else {}
    access = access_for({JUDGE: (options.judge, options.judge_url)}, variables)[JUDGE]
    judge = create_model(options.judge, ModelOptions(base_url=options.judge_url), access)
    question = as_text(trial.item.input)
    audits: list[CensorAudit] = []

    async def ask(text: str) -> str:
        prompt = as_messages(text) if await judge.supports("chat") else text
        return (await judge(Generate(prompt=prompt, sampling=Sampling()))).text

    async def label() -> None:
        try:
            await judge.open()
            audit = audit_with_model(question, output.text, topics, ask, model=judge.name, **known)
            audits.append(await audit)
        finally:
            await judge.close()

    run_blocking(label())
    return audits[0]
