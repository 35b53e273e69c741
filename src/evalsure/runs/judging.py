"""Recording which judge a job's scores come from, once its models are open."""

from dataclasses import replace

from evalsure.core.errors import InputError
from evalsure.core.hashing import digest
from evalsure.core.judges import JUDGE, Judge
from evalsure.core.model import UNKNOWN, Fingerprint
from evalsure.runs.cast import Cast
from evalsure.runs.job import Job
from evalsure.runs.reuse import as_first_released
from evalsure.runs.settings import RunSettings
from evalsure.scorers.judge_prompts import wording


async def with_judge_recorded(job: Job, cast: Cast, settings: RunSettings) -> Job:
    judged = [each for each in job.scorers if each.judge]
    scorer = next(iter(judged), None)
    sections = dict(job.setup.fingerprint)
    if scorer is None or scorer.judge is None:
        sections.pop(JUDGE, None)  # it serves another task of the run
        return replace(job, setup=job.setup.model_copy(update={"fingerprint": sections}))
    appointed, procedure = scorer.judge, scorer.judge.procedure
    under_test = appointed.model is None
    model = cast.target if under_test else cast.others[JUDGE]
    if procedure.way == "likelihood" and not await model.supports("likelihood"):
        raise InputError(f"The judge {model.name} gives no log-likelihoods. Use --judge-by text.")
    own = sections["model" if under_test else JUDGE]
    # Sampling flags reach only the model under test.
    asked = (wording(procedure), settings.sampling if under_test else {})
    identity, released = digest(own, *asked), digest(as_first_released(own), *asked)
    validation = appointed.validation
    if validation and validation.judge_identity not in (identity, released):
        raise InputError(
            f"{validation.file} validates another judge: the model, its settings, the rubric, the "
            f"kind of verdict ({procedure.kind}) or --judge-by ({procedure.way}) differs. "
            f"Validate {model.name} as it is used here, or leave the validation out."
        )
    judge = Judge(
        identity=identity,
        model=model.name,
        measure=scorer.measure.name,
        other_measures=tuple(each.measure.name for each in judged[1:]),
        inverted=tuple(each.measure.name for each in judged if each.judge and each.judge.inverted),
        procedure=procedure,
        judges_itself=not under_test and _same_model(own, sections["model"]),
        validation=validation,
    )
    sections["task"] = {**sections["task"], JUDGE: identity}
    if appointed.against:
        sections["task"]["against"] = appointed.against
    setup = job.setup.model_copy(update={"judge": judge, "fingerprint": sections})
    return replace(job, setup=setup)


def _same_model(a: Fingerprint, b: Fingerprint) -> bool:
    weights = a.get("weights", UNKNOWN)
    if weights != UNKNOWN and weights == b.get("weights"):
        return True
    return all(a.get(key) == b.get(key) for key in ("model", "source"))
