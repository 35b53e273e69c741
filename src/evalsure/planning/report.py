"""The answers of a plan: each a sentence, its assumptions, and a table where one helps."""

import math
from collections.abc import Callable, Iterator, Sequence

from evalsure.analysis.estimates import Estimate
from evalsure.core.wording import counted, exact_percent, percent
from evalsure.planning.analysis import Certification, Detection, Precision, Reach, Retries, Sizing
from evalsure.planning.calls import Calls, Method
from evalsure.planning.pilots import Answer, Purchase, Spending
from evalsure.reports.blocks import Block, Heading, Paragraph, Table
from evalsure.reports.figures import method_note

_SOURCES: dict[Purchase, str] = {
    "clusters": "between clusters",
    "items": "between items",
    "samples": "between samples of one item",
}

_WAYS: dict[Method, str] = {
    "fixed": "Every item",
    "until_decided": "--until-decided",
    "equal_clusters": "--until-decided --equal-clusters",
    "suite": "--until-decided --suite",
}

_NEARLY_ALL = 0.999  # many attempts soon round a risk up to 1, which no data can show


def answer_blocks(answers: Sequence[Answer]) -> Iterator[Block]:
    for answer in answers:
        title, blocks = _written(answer)
        if answer.pilot:
            title += f": {answer.name} of {answer.system} on {answer.task} ({answer.pilot})"
        yield Heading(title)
        yield from blocks


def answer_text(answer: Answer) -> str:
    return " ".join(block.text for block in _written(answer)[1] if isinstance(block, Paragraph))


def _written(answer: Answer) -> tuple[str, Iterator[Block]]:
    match answer:
        case Sizing():
            return "Units for a half-width", _sizing(answer)
        case Reach():
            return f"What {counted(answer.units, 'unit')} can show", _reach(answer)
        case Certification():
            return "Units to certify a rate", _certification(answer)
        case Detection(question="difference"):
            return "Units to detect a difference", _detection(answer)
        case Detection():
            return "Detectable difference", _detection(answer)
        case Calls():
            return "Calls to decide a claim", _calls(answer)
        case Spending():
            return "More items or more samples", _spending(answer)
    assert isinstance(answer, Retries)
    return "Risk under retries", retry_blocks(answer)


def _calls(a: Calls) -> Iterator[Block]:
    claim = f"a failure rate of {exact_percent(a.acceptable)}" if a.acceptable else ""
    claim = claim or f"a margin of {_chosen(a.margin or 0, a)}"
    whole, early = a.ways[:2]
    yield Paragraph(
        f"On {counted(a.items, 'item')}, {claim} takes {counted(whole.calls, 'call')}, or about "
        f"{early.calls:,} with --until-decided. This assumes {a.assumes}."
    )
    rows = [
        [_WAYS[w.method], f"{w.calls:,}", f"{w.decided:.0%}", f"{w.cost or 0:,.2f}"] for w in a.ways
    ]
    columns = ["Way", "Mean calls", "Decided", "Cost"][: 3 + (whole.cost is not None)]
    yield Table(columns, [row[: len(columns)] for row in rows])
    yield Paragraph(
        "Simulated, with every trial scored. A baseline's calls are not counted. A claim on a "
        "suite says nothing of new items.",
        "note",
    )


def _amount(value: float, a: Answer, rounding: Callable[[float], int] = math.ceil) -> str:
    """A width or a difference that was worked out."""
    if a.range == (0, 1) and value < 1:
        return percent(value, rounding).replace("%", " points")
    return f"{value:.3g}"


def _chosen(value: float, a: Answer) -> str:
    if a.range != (0, 1):
        return f"{value:g}"
    return exact_percent(value).replace("%", " point" if value == 0.01 else " points")


def _rate(rate: float, basis: str | None) -> str:
    return exact_percent(rate) if basis in ("given", "worst_case") else percent(rate)


def _units(a: Answer) -> str:
    if not a.max_cluster_size:
        return "A unit is one independent item; repeats of it add no units."
    text = (
        f"A unit is one cluster, sized as in the pilot and of at most {a.max_cluster_size} items."
    )
    if a.relative_size < 1:
        text += (
            f" The mean cluster is {percent(a.relative_size)} of the largest, and unequal "
            "clusters need more units."
        )
    return text


def _sizing(a: Sizing) -> Iterator[Block]:
    trials = f" ({counted(a.trials, 'trial')})" if a.trials and a.trials != a.units else ""
    yield Paragraph(
        f"A {exact_percent(a.confidence)} interval of ±{_chosen(a.half_width, a)} takes "
        f"{counted(a.units, 'unit')}{trials} with the guaranteed interval. The textbook formula "
        f"gives {a.units_textbook:,}, for an interval that is only approximate."
    )
    yield _precision_note(a)


def _reach(a: Reach) -> Iterator[Block]:
    bound = f"show a failure rate below {percent(a.best_bound, math.ceil)}"
    yield Paragraph(
        f"With {counted(a.units, 'unit')}, the guaranteed {exact_percent(a.confidence)} interval "
        f"is about ±{_amount(a.half_width, a)}; the textbook formula gives "
        f"±{_amount(a.half_width_textbook, a)}. At best, with no failure, the run would "
        f"{bound if a.best_bound < 1 else 'put no limit on the failure rate'}."
    )
    yield _precision_note(a)


def _precision_note(a: Precision) -> Paragraph:
    text = f"This assumes pass-or-fail units at a rate of {_rate(a.rate, a.basis)}"
    if a.sd is not None:
        text = (
            f"This assumes the pilot's mean, its samples of each item, and its standard deviation "
            f"between units ({a.sd:.3g})"
        )
    elif a.basis == "worst_case":
        text += ", the widest case; give another with --rate"
    elif a.basis == "pilot_limit":
        text += ": the pilot shows no spread, so this is the widest case that its interval allows"
    if not 0.1 < a.rate < 0.9:
        text += ". Near an end of the range the interval is lopsided, and ± is half its width"
    return Paragraph(f"{text}. {_units(a)}", "note")


def _certification(a: Certification) -> Iterator[Block]:
    yield Paragraph(
        f"Certifying a failure rate of at most {exact_percent(a.acceptable)}, with "
        f"{exact_percent(a.confidence)} confidence, takes {counted(a.units, 'unit')} if none "
        f"fails and the size is fixed beforehand. With --until-decided, which may stop at any "
        f"point, it takes {a.units_until_decided:,}."
    )
    if a.rate and a.power:
        yield Paragraph(_deciding(a, a.rate, a.power))
    elif a.pilot:
        yield Paragraph("The pilot saw no failure, so it gives no rate to expect. Give --rate.")
    if a.judged_outputs:
        labels = f"about {counted(a.labels, 'label')}" if a.labels else "no number of labels"
        yield Paragraph(
            f"A judge gave these scores. On {counted(a.judged_outputs, 'reply', 'replies')}, "
            f"{labels} from people would decide the claim, if all agreed with the judge. Give "
            "--units for a run of another size."
        )
    rows = [[f"{each.failures}", f"{each.units:,}"] for each in a.with_failures]
    yield Table(["Units that fail", "Units needed"], rows, text_columns=0)
    yield Paragraph(f"Unscored trials count as failures. {_units(a)}", "note")


def _deciding(a: Certification, rate: float, power: float) -> str:
    expected = "every unit fails" if rate == 1 else f"the true rate is {_rate(rate, a.basis)}"
    text = f"If {expected}{', as in the pilot' * (a.basis == 'pilot')}"
    if a.units_to_decide is None:
        return f"{text}, it is too close to the acceptable one for any run to decide."
    text += (
        f", a run of {counted(a.units_to_decide, 'unit')} "
        f"{'certifies' if rate < a.acceptable else 'refutes'} the claim "
        f"{'about' if a.pilot else 'at least'} "
        f"{exact_percent(power)} of the time."
    )
    if a.basis == "pilot":
        text += " That takes units to pass or fail whole, and the pilot's rate is itself uncertain."
    return text


def _detection(a: Detection) -> Iterator[Block]:
    test = f"{exact_percent(a.power)} of the time at {exact_percent(a.confidence)} confidence"
    sizing = a.question == "difference"
    if not (a.difference or a.scenarios):
        run = f"A run of {counted(a.units or 0, 'paired unit')}"
        yield Paragraph(f"{run} is too small to count on detecting any difference {test}.")
        return
    if sizing:
        assert a.difference
        text = f"Detecting a difference of {_chosen(a.difference, a)}, {test},"
        needs = counted(a.units or 0, "paired unit")
        text += f" takes about {needs}." if a.basis else " takes the paired units below."
    else:
        text = f"A run of {counted(a.units or 0, 'paired unit')} detects"
        found = f"a difference of about {_amount(a.difference or 0, a)}"
        text += f" {found if a.basis else 'each difference in the table'} {test}."
    yield Paragraph(f"{text} {_spread(a)}")
    if a.scenarios:
        rows = [
            [
                percent(each.disagreement or 0),
                f"{each.units:,}" if sizing else _amount(each.difference or 0, a),
            ]
            for each in a.scenarios
        ]
        columns = ["Items that differ", "Units needed" if sizing else "Detectable"]
        yield Table(columns, rows, text_columns=0)
    note = f"This is approximate, for one two-sided test of systems on the same items. {_units(a)}"
    if a.max_cluster_size and (a.scenarios or a.disagreement):
        note += " The items of a cluster are taken to move together, which is the worst case."
    yield Paragraph(note, "note")


def _spread(a: Detection) -> str:
    if a.basis is None:
        text = "That depends on the share of pass-or-fail items on which the two systems differ"
        if a.baseline:
            return f"{text}. The pilots' differences from {a.baseline} show no spread to go by."
        return f"{text}: give --disagreement, --sd or two pilots."
    source = f", going by the pilots of this system and {a.baseline}" if a.baseline else ""
    if a.disagreement is None:
        return (
            f"This assumes that units' differences have a standard deviation of {a.sd:.3g}{source}."
        )
    text = f"This assumes that the systems differ on {percent(a.disagreement)} of items"
    if a.difference and math.isclose(a.disagreement, a.difference / a.width, rel_tol=1e-6):
        return f"{text}, the fewest that such a difference allows."
    return f"{text}{source}."


def _spending(a: Spending) -> Iterator[Block]:
    yield Paragraph(_advice(a))
    if a.variance and a.half_width:
        bought = [*a.variance]
        rows = [["as the pilot", f"{a.trials:,}", *[f"±{_amount(a.half_width, a)}"] * len(bought)]]
        for budget in dict.fromkeys(option.budget for option in a.options):
            widths = (f"±{_amount(o.half_width, a)}" for o in a.options if o.budget == budget)
            rows.append([f"× {budget}", f"{a.trials * budget:,}", *widths])
        yield Table(["Budget", "Trials", *(_purchase(buy, a).capitalize() for buy in bought)], rows)
    widths_note = f"Widths are those expected of the guaranteed {exact_percent(a.confidence)} "
    widths_note += "interval. Trial for trial, new units never do worse. "
    yield Paragraph(
        f"{widths_note if a.options else ''}For certifying a rare failure only more units help: "
        "a clean run's bound is the same however often each is repeated.",
        "note",
    )


def _purchase(buy: Purchase, a: Spending) -> str:
    return f"more {buy}" + (" in each cluster" if buy == "items" and a.items > a.units else "")


def _advice(a: Spending) -> str:
    unknown = "so it cannot tell whether more items or more samples would help more"
    if not (a.variance and a.half_width):
        cause = "saw no failure" if a.no_failures else "shows no spread between units"
        return f"The pilot {'has only one unit' if a.units == 1 else cause}, {unknown}."
    if a.advice is None:
        return f"The pilot has one sample of each item, {unknown}. Add --samples 2 and --reuse."
    budget = a.options[0].budget
    reached = ", ".join(
        f"±{_amount(o.half_width, a)} with {_purchase(o.buy, a)}"
        for o in a.options
        if o.budget == budget
    )
    shares = ", ".join(f"{_share(part)} {_SOURCES[buy]}" for buy, part in a.variance.items())
    text = f"Buy {_purchase(a.advice, a)}"
    if a.advice != (first := next(iter(a.variance))):
        text += f", which bring most of the gain of new {first}"
    text += (
        f". At {budget} times the trials, ±{_amount(a.half_width, a)} becomes {reached}. "
        f"The variance of the estimate arises {shares}."
    )
    if "samples" not in a.variance:
        text += " With one sample of each item, the pilot cannot tell what more samples would do."
    return text


def _share(part: float) -> str:
    return "hardly at all" if part < 0.01 else "almost wholly" if part > 0.99 else f"{part:.0%}"


def retry_blocks(a: Retries) -> Iterator[Block]:
    event = f"at least one failure in {counted(a.attempts, 'attempt')}"
    chance = f"the chance of {event}"
    scope = "Attempts must be independent: an attacker who adapts or picks prompts is not covered."
    if not (e := a.estimate):
        assert a.rate is not None
        assert a.risk is not None
        yield Paragraph(f"At {exact_percent(a.rate)} an attempt, {chance} is {_risk(a.risk)}.")
        yield Paragraph(
            "This assumes one rate for every prompt; if prompts differ round that mean, the risk "
            f"is lower. It has no interval, as the rate was not measured. {scope}",
            "note",
        )
        return
    seen = f"{counted(a.failures or 0, 'failure')} in {counted(e.trials, 'trial')}"
    limits = f"{exact_percent(e.confidence)} interval {_down(e.low)} to {_up(e.high)}"
    on = f" on {counted(e.units, 'independent unit')}" if a.basis == "pilot" else ""
    fresh = " on a fresh prompt" if a.basis == "pilot" else ""
    if not a.failures:
        found = f"could still be as high as {_up(e.high)} ({limits})"
    elif a.risk is None:
        found = f"has a {limits}"
    else:
        found = f"is {'high' if a.risk > _NEARLY_ALL else percent(a.risk)} ({limits})"
    yield Paragraph(f"From {seen}{on}, {chance}{fresh} {found}.")
    yield Paragraph(" ".join((*_measured_notes(a, e), scope)), "note")


def _measured_notes(a: Retries, e: Estimate) -> Iterator[str]:
    if a.basis == "counts":
        yield "This assumes independent trials, and one rate for every prompt."
        if a.low_if_prompts_differ:
            least = _down(a.low_if_prompts_differ)
            yield f"If prompts differ, the risk could be as low as {least}."
        return
    yield "The risk is worked out for each prompt, and then averaged."
    if a.risk is None:
        yield (
            f"Some prompts have only {counted(a.samples or 0, 'scored sample')}, so there is no "
            f"estimate and the limits are wide: that takes {a.attempts:,} of each."
        )
    if a.graded:
        yield "Any score short of the best counts as a failure."
    if e.unscored:
        yield (
            f"The upper limit counts {counted(e.unscored, 'unscored trial')} as failed, and the "
            "lower limit as passed."
        )
    yield method_note([e])


def _risk(risk: float) -> str:
    return f"above {percent(_NEARLY_ALL)}" if risk > _NEARLY_ALL else percent(risk)


def _down(limit: float) -> str:
    return percent(min(limit, _NEARLY_ALL), math.floor)


def _up(limit: float) -> str:
    return percent(1 if limit > _NEARLY_ALL else limit, math.ceil)
