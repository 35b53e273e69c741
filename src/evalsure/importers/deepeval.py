"""DeepEval: a test run, in which each case has its metrics' scores and verdicts."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from evalsure.core.errors import InputError
from evalsure.core.evaluation import ReportedFigure, Setup
from evalsure.core.item import Item
from evalsure.core.model import UNKNOWN
from evalsure.core.secrets import without_secrets
from evalsure.core.task import Measure
from evalsure.core.trial import Failure, Output, Score, Trial
from evalsure.files.cells import to_text
from evalsure.files.spool import Spool
from evalsure.importers.collector import Collector, category_in, is_number
from evalsure.importers.graders import judge_of
from evalsure.importers.records import (
    Json,
    fingerprint,
    first_only,
    numbered,
    picked,
    written_by,
)
from evalsure.importers.selecting import Imported

TOOL = "DeepEval"
_PASSED = "passed"
_LISTS = ("testCases", "conversationalTestCases")
_METRICS = ("metricsData", "metricsMetadata")
_RULES = ("Exact Match", "Pattern Match", "Json Correctness", "Tool Correctness")
_REVERSED_LATER = ("Bias", "Toxicity", "Hallucination", "Misuse")  # higher was worse at first


def is_test_run(document: Json) -> bool:
    cases = _cases(document)
    scored = any(isinstance(case, dict) and case.keys() & _METRICS for case in cases)
    return scored or "testRunData" in document or document.keys() >= {*_LISTS}


def _cases(document: Json) -> list[Any]:
    """The TypeScript package lists `cases`, each with the usual record as its `entry`."""
    run = document.get("testRunData")
    lists = map((run if isinstance(run, dict) else document).get, (*_LISTS, "cases"))
    cases = (case for found in lists if isinstance(found, list) for case in found)
    return [case.get("entry", case) if isinstance(case, dict) else case for case in cases]


def read_test_run(path: Path, document: Json, spool: Spool) -> list[Imported]:
    run, cases = document.get("testRunData", document), _cases(document)
    if not cases:
        raise InputError(f"{path.name}: holds no test cases. DeepEval ended before its first.")
    collector, ids, seen = Collector(TOOL, spool), _ids(cases), Counter[str]()
    for place, case in numbered(path, cases):
        with written_by(TOOL, place):
            item = _item(case, ids[_prompt(case)], place)
            collector.add(_trial(case, item, seen[item.id]))
            seen[item.id] += 1
    collector.add_missing(sum(run.get(key) or 0 for key in ("testPassed", "testFailed")), path.name)
    metrics = _by_measure([metric for case in cases for metric in _own_metrics(case)])
    directions = {_PASSED: True} | {name: _direction(found) for name, found in metrics.items()}
    checks = [check for case in cases for check in _checks(case)]
    models = [(_measure(check), _model(check)) for check in checks if _is_judged(check)]
    graders = {(name, model) for own, model in models for name in (_PASSED, own)}
    settings = run.get("hyperparameters") or {}
    model = without_secrets(to_text(settings.get("model") or settings.get("Model")))
    task = run.get("datasetAlias") or run.get("testFile") or "test cases"
    unfinished = first_only(
        "DeepEval did not finish this run.", "Run it to its end.", "log_unfinished"
    )
    setup = Setup(
        system=model or path.stem.lstrip("."),
        task=task,
        measures=tuple(
            Measure(name=name, higher_is_better=good is not False)
            for name, good in directions.items()
        ),
        judge=judge_of(graders, [*directions], model),
        premises=(unfinished,) if "temp_test_run" in path.name else (),
        fingerprint=fingerprint(
            picked({"name": model}, ("name",)),
            {"name": task, "scorers": sorted({*map(_scorer, checks)})},
            picked(settings, ("temperature",)),
            {},
        ),
        tool=TOOL,
        reported=tuple(_figures(run, collector, traced=any("trace" in case for case in cases))),
        ids_are_positions=all(name.startswith(("test-", "test_case_")) for name in ids.values()),
    )
    undirected = frozenset(name for name, good in directions.items() if good is None)
    spellings = {"success": _PASSED}
    return [collector.evaluation(setup, path.stem, spellings=spellings, undirected=undirected)]


def _ids(cases: Sequence[Json]) -> dict[str, str]:
    """By prompt. Under pytest, many cases can have one name."""
    names: dict[str, str] = {}
    for case in cases:
        names.setdefault(_prompt(case), to_text(case.get("name")))
    uses = Counter(names.values())
    return {
        prompt: name if name and uses[name] == 1 else f"test-{number}"
        for number, (prompt, name) in enumerate(names.items(), 1)
    }


def _said(case: Json, role: str, key: str) -> list[str]:
    """A turn is a message, or in early versions a test case of its own."""
    turns = case.get("turns") or case.get("testCases") or [case]
    said = (turn.get("content") if turn.get("role") == role else turn.get(key) for turn in turns)
    return [to_text(text) for text in said if text is not None]


def _prompt(case: Json) -> str:
    """A simulated user words a scenario anew each time."""
    return to_text(case.get("scenario")) or "\n".join(_said(case, "user", "input"))


def _item(case: Json, identity: str, place: str) -> Item:
    metadata = case.get("metadata") or case.get("additionalMetadata") or {}
    return Item(
        id=identity,
        input=_prompt(case),
        target=to_text(case.get("expectedOutput")) or None,
        category=category_in(metadata),
        metadata={**picked(case, ("name", "tags")), **metadata},
        origin=place,
    )


def _trial(case: Json, item: Item, repeat: int) -> Trial:
    if _errored(case) and not case.get("actualOutput"):
        failure = Failure(code="error", message="The application raised an error.", transient=False)
        return Trial(item=item, repeat=repeat, status="failed", failure=failure)
    replies = _said(case, "assistant", "actualOutput")
    output = Output(text=replies[-1], stop_reason="unknown") if replies else None
    scores = {name: _score(found) for name, found in _by_measure(_own_metrics(case)).items()}
    return Trial(item=item, repeat=repeat, output=output, scores={_PASSED: _passed(case), **scores})


def _errored(case: Json) -> bool:
    return bool((case.get("trace") or {}).get("status") == "ERRORED")


def _own_metrics(case: Json) -> list[Json]:
    return [metric for key in _METRICS for metric in case.get(key) or ()]


def _checks(part: Any) -> Iterator[Json]:
    """All that bears on a case: its metrics and classifiers, and those of its turns and spans."""
    if isinstance(part, list):
        for each in part:
            yield from _checks(each)
    elif isinstance(part, dict):
        yield from (*_own_metrics(part), *(part.get("classifications") or ()))
        for key, inner in part.items():
            if key in ("trace", "turns", "testCases") or key.endswith("Spans"):
                yield from _checks(inner)


def _passed(case: Json) -> Score:
    """DeepEval fails a case whose judge broke, and can pass one that nothing checked."""
    checks = [check for check in _checks(case) if not check.get("flaky")]
    broken = [check for check in checks if _broke(check)]
    if failed := [c for c in checks if c.get("success") is False and not _broke(c)]:
        return Score(value=0, reason=" ".join(map(_reason, failed)))
    if broken:
        return Score(value=None, reason=" ".join(map(_reason, broken)))
    if _errored(case) and not case.get("success"):
        return Score(value=None, reason="The application raised an error.")
    if case.get("success") is None or all(check.get("success") is None for check in checks):
        return Score(value=None, reason="No metric gave this case a verdict.")
    return Score(value=case["success"], reason=" ".join(map(_reason, checks)))


def _broke(check: Json) -> bool:
    return bool(check.get("error")) or ("threshold" in check and not is_number(check.get("score")))


def _score(metrics: Sequence[Json]) -> Score:
    scored = all(is_number(each.get("score")) and not _broke(each) for each in metrics)
    value = fmean(each["score"] for each in metrics) if scored else None
    return Score(value=value, reason=" ".join(map(_reason, metrics)))


def _reason(check: Json) -> str:
    said = without_secrets(to_text(check.get("error"))) or to_text(check.get("reason"))
    return f"{_name(check)}: {said or 'no reason is given.'}"


def _name(check: Json) -> str:
    return to_text(check["name" if "name" in check else "metric"])


def _measure(check: Json) -> str:
    return f"metric.{_PASSED}" if _name(check) == _PASSED else _name(check)


def _by_measure(metrics: Sequence[Json]) -> dict[str, list[Json]]:
    found = defaultdict(list)
    for metric in metrics:
        found[_measure(metric)].append(metric)
    return found


def _direction(metrics: Sequence[Json]) -> bool | None:
    """Which side of its threshold passes. That differs by version, and for a user's own metric."""
    sides = {
        (each["score"] > each["threshold"]) == each["success"]
        for each in metrics
        if all(is_number(each.get(key)) for key in ("score", "threshold", "success"))
        and each["score"] != each["threshold"]
    }
    if not sides and _name(metrics[0]) not in _REVERSED_LATER:
        return True
    return sides.pop() if len(sides) == 1 else None


def _is_judged(check: Json) -> bool:
    """Tool Correctness asks a model only if it is given one. A user's own metric may not say."""
    if _name(check) == "Tool Correctness":
        return bool(check.get("evaluationModel") and check.get("evaluationCost"))
    return _name(check) not in _RULES


def _model(check: Json) -> str:
    return to_text(check.get("evaluationModel")) or UNKNOWN


def _scorer(check: Json) -> str:
    threshold = check.get("threshold")
    plain = _name(check) in _RULES or not is_number(threshold)
    return _name(check) if plain else f"{_name(check)} at {threshold:g}"


def _figures(run: Json, collector: Collector, *, traced: bool) -> Iterator[ReportedFigure]:
    passed, failed = (run.get(key) or 0 for key in ("testPassed", "testFailed"))
    stated = run.get("metricsScores") or ()
    if passed + failed:
        why = "DeepEval fails a case whose judge broke; evalsure counts it as unscored."
        why *= any(each.get("errors") for each in stated)
        yield collector.figure(_PASSED, "pass rate", passed / (passed + failed), why)
    for each in stated:
        if scores := [*filter(is_number, each["scores"])]:
            why = "DeepEval pools the scores of a case and of its spans." * traced
            yield collector.figure(_measure(each), f"mean {_name(each)}", fmean(scores), why)
