"""The review of the scores: how many samples and units they rest on, and who gave them."""

from collections.abc import Iterator, Sequence

from evalsure.analysis.differences import NonInferiority
from evalsure.analysis.findings import Findings
from evalsure.analysis.judge_caveats import judge_notices
from evalsure.analysis.premises import INCOMPLETE
from evalsure.analysis.review_remarks import Remark, does_not_arise, is_bare, listed, tool_of
from evalsure.analysis.statement import Statement
from evalsure.core.evaluation import ReportedFigure, Setup
from evalsure.core.wording import counted, exact_percent

Claimed = Statement | NonInferiority

_REPEAT = {
    None: "Run with --samples 5 --reuse.",
    "Inspect": "Run Inspect with --epochs 5.",
    "garak": "Run garak with --generations 5.",
    "promptfoo": "Run promptfoo with --repeat 5.",
    "lm-eval": "lm-eval logs one score an item: use `evalsure run` with --samples 5.",
}
_MORE = "Add items, or raise --limit, with --reuse; `evalsure plan` says how many are needed."
_SEE_WHY = "The warnings say why, and `evalsure show RUN` has the replies."
_VALIDATE = (
    "Label a sample with `evalsure dataset sample`, and test the judge with `evalsure agree`."
)
# The scorers, metrics and assertions of other tools that follow a rule, and ask no model.
_RULES = {
    "lm-eval": {"accuracy", "accuracy_norm", "exact_match", "em", "f1"},
    "Inspect": {"includes", "match", "pattern", "answer", "exact", "f1", "choice"},
    "promptfoo": {
        *("equals", "contains", "icontains", "contains-all", "contains-any", "icontains-all"),
        *("icontains-any", "regex", "starts-with", "is-json", "contains-json", "levenshtein"),
    },
}


def samples(found: Findings) -> Remark:
    draws, setup = found.draws, found.setup
    if not draws.prompts:
        return Remark("unknown", "No prompt has a score.")
    if not draws.generated:
        return does_not_arise("The scores come from likelihoods, so no reply was sampled.")
    if draws.temperature == 0:
        return does_not_arise("Replies were greedy, not sampled.")
    share = f"of {counted(draws.prompts, 'prompt')}"
    if 2 * draws.single <= draws.prompts:
        return Remark("fine", f"{draws.prompts - draws.single:,} {share} have several samples.")
    which = "Each prompt has" if draws.single == draws.prompts else f"{draws.single:,} {share} have"
    fix = _REPEAT.get(tool_of(setup))
    if is_bare(setup):
        fix = "If rows repeat a prompt, name its column with --item."
    if draws.temperature is None:
        return Remark("unknown", f"{which} one scored sample, and {draws.doubt}.", fix)
    text = (
        f"{which} one scored sample at temperature {draws.temperature:g}, so a prompt that "
        "sometimes fails can pass by luck."
    )
    return Remark("problem", text, fix)


def units(found: Findings, claims: Sequence[Claimed]) -> Iterator[Remark]:
    setup, primary = found.setup, found.estimates[0]
    named = (setup.system, setup.task)
    own = [each for each in claims if (each.system, each.task) == named and each.verdict]
    yield from map(_claim, own)
    yield from _reported(setup)
    overall = [each for each in found.estimates if each.group is None]
    if not any(each.units for each in overall):
        again = found.retryable or found.counts.pending
        fix = "Run again with --reuse, to take up what is missing." if again else _SEE_WHY
        yield Remark("problem", "No unit has a score.", fix)
    elif bare := [each.name for each in overall if each.low == each.high]:
        text = f"The {primary.method} interval of {listed(bare)} has no width."
        yield Remark("problem", text, "Leave out --method.")
    if any(each.code == "independence_assumed" for each in found.warnings):
        text = "The source does not show which rows are independent, so units may be fewer."
        yield Remark("unknown", text, "Name what rows share with --item or --cluster.")
    if found.supplement and found.supplement.verdict == "undecided":
        text = "The task's own claim is undecided, and more units may or may not decide it."
        yield Remark("unknown", text, _MORE)
    elif found.supplement and found.supplement.verdict:
        yield Remark("fine", "There were enough units to decide the task's own claim.")
    yield does_not_arise("No claim was tested, and every estimate has an interval.")


def _claim(claim: Claimed) -> Remark:
    size = counted(claim.units, "unit")
    about = claim.name + (f" in {claim.group}" if claim.group else "")
    if claim.verdict != "undecided":
        return Remark("fine", f"The claim on {about} was decided by {size}.")
    if INCOMPLETE in claim.blocked_by:
        return Remark("unknown", f"The test of {about} is unfinished.", "Resume it.")
    if isinstance(claim, NonInferiority):
        worst = -claim.lower_bound if claim.higher_is_better else claim.upper_bound
        least = -claim.upper_bound if claim.higher_is_better else claim.lower_bound
        met, fix = not least <= claim.margin <= worst, _MORE
        text = f"The margin on {about} is neither shown nor refuted by {size}."
    else:
        assert claim.acceptable is not None
        met = not claim.lower_bound <= claim.acceptable < claim.upper_bound
        rate = exact_percent(claim.acceptable)
        text = f"A failure rate of {rate} on {about} is neither shown nor refuted by {size}."
        if not claim.sufficient:
            text = f"Even with no failure, {size} cannot show a failure rate of {rate} on {about}."
        fix = _MORE
        if claim.more_units:
            more = counted(claim.more_units, "more independent item")
            fix = f"Run at least {more} (new ones, or a higher --limit), with --reuse."
            fix += " Repeats do not count."
    if met:
        return Remark("fine", f"The bound on {about} from {size} is tight enough for its claim.")
    return Remark("problem", text, fix)


def _reported(setup: Setup) -> Iterator[Remark]:
    """A standard error is a figure of its own, beside the mean that it belongs to."""
    together: dict[tuple[str, str | None], list[ReportedFigure]] = {}
    for figure in setup.reported:
        together.setdefault((figure.name, figure.group), []).append(figure)
    bare, narrow = [], []
    for figures in together.values():
        kinds = {each.uncertainty for each in figures}
        if "unsound" in kinds:
            narrow.append(figures[0].label)
        elif "stated" not in kinds:
            bare.append(figures[0].label)
    tool, fix = tool_of(setup), "Quote the intervals of `evalsure report` in their place."
    if bare:
        yield Remark("problem", f"{tool} reports {listed(bare)} with no interval.", fix)
    if narrow:
        text = (
            f"The uncertainty that {tool} gives for {listed(narrow)} is zero, counts repeats as "
            "independent, or ignores unscored trials."
        )
        yield Remark("problem", text, fix)


def judge(found: Findings) -> Remark:
    setup = found.setup
    notices = {each.code: each.message for each in judge_notices(setup)}
    if not (setup.judge and notices):
        return _without_judge(setup)
    model, validation = setup.judge.model, setup.judge.validation
    if not validation:
        then = " Pass the result as --judge-validation." if setup.judge.identity else ""
        text = f"No validation of the judge ({model}) is on record."
        return Remark("problem", text, _VALIDATE + then)
    if "judge_unreliable" in notices:
        fix = "Change --judge or --rubric, and test it again with `evalsure agree`."
        return Remark("problem", f"The judge ({model}) did badly in its validation.", fix)
    if "judge_validation_weak" in notices:
        return Remark("unknown", "The validation does not rule out a poor judge.", _VALIDATE)
    items = counted(validation.figures["agreement"].items, "item")
    if validation.reference != "person":
        text = f"The judge ({model}) was tested on {items}, but no person's labels are on record."
        return Remark("unknown", text, _VALIDATE)
    return Remark("fine", f"The judge ({model}) was tested against people's labels on {items}.")


def _without_judge(setup: Setup) -> Remark:
    fix = f"If one did, validate it. {_VALIDATE}"
    if is_bare(setup):
        return Remark("unknown", "The source does not say whether a model gave the scores.", fix)
    task, tool = setup.fingerprint["task"], tool_of(setup)
    names = [each.name.partition(",")[0] for each in setup.measures]
    for key in ("scorers", "assertions", "detectors") if tool else ():
        if isinstance(stated := task.get(key), list):
            names = [str(each).removeprefix("not-") for each in stated]
    if tool == "garak" and (judges := [each for each in names if each.startswith("judge.")]):
        return Remark("problem", f"No validation of {listed(judges)} is on record.", _VALIDATE)
    opaque = [each for each in names if each not in _RULES.get(tool, ())] if tool else []
    if opaque := opaque or [each for each in names if each in setup.own_measures]:
        text = f"The record does not show whether a model gave the scores of {listed(opaque)}."
        return Remark("unknown", text, fix)
    return does_not_arise("The scores follow rules, and no model judged them.")
