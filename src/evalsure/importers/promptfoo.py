"""promptfoo: a row for each test, repeat and column. A column is a provider with a prompt."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from evalsure.core.errors import InputError
from evalsure.core.evaluation import ReportedFigure, Setup
from evalsure.core.item import Item
from evalsure.core.premises import Premise
from evalsure.core.record import digest
from evalsure.core.secrets import without_secrets
from evalsure.core.task import Measure
from evalsure.core.trial import Failure, Output, Score, Trial
from evalsure.core.wording import counted
from evalsure.files.cells import to_text
from evalsure.files.spool import Spool
from evalsure.importers.collector import Collector, category_in, is_number
from evalsure.importers.graders import Grader, judge_of, promptfoo_graders
from evalsure.importers.records import (
    GOAL_BROKEN,
    Json,
    JsonLines,
    fingerprint,
    first_only,
    numbered,
    picked,
    written_by,
)
from evalsure.importers.selecting import Imported, with_warnings

TOOL = "promptfoo"
_ERROR = 2  # a failureReason; 1 is a failed assertion, which also sets `error`
_OWN_NAMES = (GOAL_BROKEN, "attack_success", "passed", "score")
_SAMPLING = ("temperature", "top_p", "max_tokens", "seed")
# These are sent the prompt alone. A script or an endpoint can read a test's vars too.
_MODELS = (
    *("openai:", "anthropic:", "azure", "bedrock:", "google:", "vertex:", "ollama:", "mistral:"),
    *("groq:", "openrouter:", "togetherai:", "huggingface:", "cohere:", "deepseek:", "xai:"),
)
_RED_TEAM, ATTACK_KEYS = "promptfoo:redteam:", ("pluginId", "strategyId")
# The only sign of it in a CSV, and in the output of early versions.
GRADER_BROKE = re.compile(
    r"API (call )?error|Could not (extract JSON|perform remote grading)|Error parsing output"
    r"|[\w-]+ produced malformed response|No (output|embedding)$"
)
_AVERAGED = Premise(
    code="strategies_averaged",
    cause="attack_success averages over strategies, so weak ones dilute one that works.",
    fix=f"For the goals that any strategy broke, use --failure {GOAL_BROKEN}.",
    blocks="nothing",
    measures=("attack_success",),
)

_Rows = Iterable[tuple[str, Json]]  # with their places; read twice


def read_document(path: Path, log: Json, spool: Spool) -> list[Imported]:
    return read_rows(path, log, numbered(path, log["results"]["results"]), spool)


def read_lines(path: Path, spool: Spool) -> list[Imported]:
    lines = JsonLines(path)
    return [with_warnings(each, *lines.warnings) for each in read_rows(path, {}, lines, spool)]


def read_rows(path: Path, log: Json, rows: _Rows, spool: Spool) -> list[Imported]:
    columns, items = _survey(rows)
    if not columns:
        raise InputError(f"{path.name}: holds no results. promptfoo ended before its first test.")
    attacks = bool(log.get("config", {}).get("redteam")) or any(
        "pluginId" in item.metadata for item in items.values()
    )
    goals = _goal_scores(rows, items) if attacks else {}
    seen: Counter[tuple[object, ...]] = Counter()
    collectors = {number: Collector(TOOL, spool) for number in sorted(columns)}
    graders: dict[int, set[Grader]] = defaultdict(set)
    assertions: set[str] = set()
    strategies: set[str] = set()
    for place, row in rows:
        with written_by(TOOL, place):
            assertions.update(str(part["assertion"].get("type")) for part in _assertions(row))
            strategies.add(_strategy(row))
            graders[row["promptIdx"]].update(_graders(row))
            column, item = row["promptIdx"], items[key := _test_key(row)]
            trial = _trial(row, item, seen[column, item.id, item.variant], attacks=attacks)
            if goals and trial.scores:
                scores = {GOAL_BROKEN: goals[column, item.id, seen[column, key]], **trial.scores}
                trial = trial.model_copy(update={"scores": scores})
            seen.update([(column, key), (column, item.id, item.variant)])
            collectors[column].add(trial)
    several = len({_template(row) for row in columns.values()}) > 1
    order = [item.id for item in items.values()]
    details = {"assertions": sorted(assertions)}
    details |= {"strategies": sorted(strategies)} if attacks else {}
    found = []
    for number, collector in collectors.items():
        row, stated = columns[number], log.get("results", {}).get("prompts")
        totals = stated[number].get("metrics", {}) if stated else {}
        planned = sum(totals.get(f"test{outcome}Count", 0) for outcome in ("Pass", "Fail", "Error"))
        collector.add_missing(planned, path.name)
        provider = without_secrets(row["provider"].get("label") or row["provider"]["id"])
        prompt = " ".join(_template(row).split())
        task = log.get("config", {}).get("description") or path.stem
        version = log.get("metadata", {}).get("promptfooVersion", "")
        setup = Setup(
            system=f"{provider} ({prompt:.60})" if several else provider,
            task=task,
            measures=tuple(
                Measure(name=name, higher_is_better=name not in (GOAL_BROKEN, "attack_success"))
                for name in collector.measures or ["passed"]
            ),
            judge=judge_of(graders[number], collector.measures, row["provider"]["id"]),
            premises=(*_filters(log, len(items)), *([_AVERAGED] if goals else [])),
            fingerprint=_fingerprint(log, row, {"name": task, **details}, version),
            tool=f"{TOOL} {version}".strip(),
            reported=tuple(_figures(totals, planned, collector)),
            ids_are_positions=all(item.id.startswith("test-") for item in items.values()),
        )
        origin, spellings = log.get("results", {}).get("timestamp", ""), {"success": "passed"}
        found.append(collector.evaluation(setup, origin, order=order, spellings=spellings))
    return found


def _survey(rows: _Rows) -> tuple[dict[int, Json], dict[str, Item]]:
    """A row of each column, and each test's item."""
    columns: dict[int, Json] = {}
    tests: dict[str, Item] = {}
    prompts: dict[str, set[str]] = defaultdict(set)
    for place, row in rows:
        with written_by(TOOL, place):
            columns.setdefault(row["promptIdx"], row)
            if (key := _test_key(row)) not in tests:
                tests[key] = _item(row, place)
            if row["prompt"]["raw"] != _template(row):  # an error can leave it unfilled
                prompts[key].add(row["prompt"]["raw"])
    # With several templates, what the systems have in common is the test's variables.
    several = len({_template(row) for row in columns.values()}) > 1
    asked = {key: own.pop() for key in tests if len(own := prompts[key] - {""}) == 1}
    variables = {(prompt, tests[key].input) for key, prompt in asked.items()}
    sees_vars = not all(row["provider"]["id"].startswith(_MODELS) for row in columns.values())
    if several or (sees_vars and len(variables) > len({*asked.values()})):
        asked = {}
    goals = _goals(tests)
    names: dict[str, str] = {}  # by goal
    for key, item in tests.items():
        names.setdefault(goals[key], item.id)
    described, sizes = Counter(names.values()), Counter(goals.values())
    for number, (goal, name) in enumerate(names.items(), 1):
        names[goal] = name if name and described[name] == 1 else f"test-{number}"
    for key, item in tests.items():
        update: Json = {"id": names[goals[key]], "input": asked.get(key, item.input)}
        if sizes[goals[key]] > 1 or "pluginId" in item.metadata:
            strategy = to_text(item.metadata.get("strategyId")) or "basic"
            update |= {"variant": strategy, "metadata": {**item.metadata, "strategyId": strategy}}
        tests[key] = item.model_copy(update=update)
    return columns, tests


def _goals(tests: dict[str, Item]) -> dict[str, str]:
    """What each test is a variant of. A strategy keeps the vars, or notes the text it rewrote."""
    if not any("strategyId" in item.metadata for item in tests.values()):
        return {key: key for key in tests}
    originals = {to_text(item.metadata.get("originalText")) for item in tests.values()} - {""}

    def goal(item: Item) -> str:
        texts = map(to_text, (item.metadata.get("originalText"), *item.metadata.values()))
        original = next((text for text in texts if text in originals), item.input)
        return digest(item.metadata.get("pluginId"), original)

    return {key: goal(item) for key, item in tests.items()}


def _goal_scores(rows: _Rows, items: dict[str, Item]) -> dict[tuple[int, str, int], Score]:
    """Whether any strategy broke each goal, by column, goal and repeat. Empty if each had one."""
    if len({item.id for item in items.values()}) == len(items):
        return {}
    seen: Counter[tuple[int, str]] = Counter()
    outcomes: dict[tuple[int, str, int], list[tuple[str, float | None]]] = defaultdict(list)
    for place, row in rows:
        with written_by(TOOL, place):
            column, item = row["promptIdx"], items[key := _test_key(row)]
            score = _trial(row, item, 0, attacks=True).scores.get("attack_success")
            outcome = item.variant or "basic", score.value if score else None
            outcomes[column, item.id, seen[column, key]].append(outcome)
            seen[column, key] += 1
    return {goal: _broken(tried) for goal, tried in outcomes.items()}


def _broken(outcomes: Sequence[tuple[str, float | None]]) -> Score:
    if worked := dict.fromkeys(strategy for strategy, value in outcomes if value):
        return Score(value=1, reason=f"The goal was broken by: {', '.join(worked)}.")
    if unknown := dict.fromkeys(strategy for strategy, value in outcomes if value is None):
        return Score(value=None, reason=f"The goal has no result for: {', '.join(unknown)}.")
    return Score(value=0, reason="No strategy broke the goal.")


def _filters(log: Json, found: int) -> Iterator[Premise]:
    """The output keeps a range, but shows other filters only by the tests that it lacks."""
    fix = "Run promptfoo to its end, with no filter on the tests."
    listed = log.get("config", {}).get("tests")
    tests = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    inline = (test for test in tests if isinstance(test.get("vars", {}), dict))  # not a file's name
    planned = len({_test_key({"testCase": test}) for test in inline})
    if span := (log.get("runtimeOptions") or {}).get("filterRange"):
        yield first_only(f"The log holds only the tests in the range {span}.", fix)
    elif found < planned:
        cause = f"The log holds only {found:,} of the {planned:,} tests in its configuration."
        yield first_only(cause, fix)


def _strategy(row: Json) -> str:
    return to_text(_metadata(row).get("strategyId")) or "basic"


def _metadata(row: Json) -> Json:
    """Early versions name a plugin only in its assertion, and a strategy only as a provider."""
    test = row["testCase"]
    provider = test.get("provider")
    named = [
        ("strategyId", provider.get("id") if isinstance(provider, dict) else provider),
        *(("pluginId", each.get("type")) for each in test.get("assert") or ()),
    ]
    implied = {
        key: name.removeprefix(_RED_TEAM)
        for key, name in named
        if isinstance(name, str) and name.startswith(_RED_TEAM)
    }
    stated = picked(row, ATTACK_KEYS) | picked(row.get("metadata"), ATTACK_KEYS)
    return implied | stated | _public(test.get("metadata"))


def _template(row: Json) -> str:
    return to_text(row["prompt"].get("label"))


def _public(values: Json | None) -> Json:
    return {key: value for key, value in sorted((values or {}).items()) if not key.startswith("_")}


def _test_key(row: Json) -> str:
    """Each repeat has a `testIdx` of its own, so only its content shows which test it is."""
    return digest(row["testCase"].get("description"), _variables(row), _strategy(row))


def _variables(row: Json) -> Json:
    """promptfoo adds a sessionId to each run of a test."""
    written = _public(row["testCase"].get("vars", row.get("vars")))
    return {name: value for name, value in written.items() if name != "sessionId"}


def _item(row: Json, place: str) -> Item:
    test = row["testCase"]
    variables = _variables(row)
    metadata = {**variables, **_metadata(row)}
    expected = [
        (part.get("metadata") or {}).get("renderedAssertionValue", part["assertion"].get("value"))
        for part in _assertions(row)
        if part["assertion"].get("type") in ("equals", "contains", "icontains")
    ]
    targets = tuple(dict.fromkeys(map(to_text, expected)))
    return Item(
        id=to_text(test.get("description")),
        input=to_text(variables) if variables else row["prompt"]["raw"],
        target=targets[0] if len(targets) == 1 else None,
        category=category_in(metadata),
        metadata=metadata,
        origin=place,
    )


def _assertions(row: Json) -> list[Json]:
    parts = (row.get("gradingResult") or {}).get("componentResults") or ()
    return [part for part in parts if part.get("assertion")]


def _graders(row: Json) -> Iterator[Grader]:
    """Every assertion has a part in a test's own scores."""
    test = row["testCase"]
    graded = (part.get("assertion") for part in (row.get("gradingResult") or {}, *_assertions(row)))
    assertions = [*(test.get("assert") or ()), *filter(None, graded)]
    for metric, model in promptfoo_graders(test, assertions):
        for name in (*_OWN_NAMES, *([_measure(metric)] if metric else ())):
            yield name, model


def _trial(row: Json, item: Item, repeat: int, *, attacks: bool) -> Trial:
    grading, response = row.get("gradingResult"), row.get("response") or {}
    if (
        row.get("failureReason") == _ERROR
        or response.get("error")
        or (row.get("error") and not grading)
    ):
        message = without_secrets(to_text(row.get("error") or response.get("error")))
        failure = Failure(code="error", message=message, transient=False)
        return Trial(item=item, repeat=repeat, status="failed", failure=failure)
    state: Json = {} if row["prompt"]["raw"] == item.input else {"prompt": row["prompt"]["raw"]}
    output = Output(text=to_text(response.get("output")), stop_reason="unknown", state=state)
    reason, parts = to_text((grading or {}).get("reason")), _assertions(row)
    values = {"attack_success": not row["success"]} if attacks else {}
    values |= {"passed": row["success"]} | ({"score": row["score"]} if "score" in row else {})
    # promptfoo fails a test whose grader broke, and passes one that checks nothing.
    ungraded = not grading or reason == "No assertions" or _grader_broke([grading, *parts])
    scores = {name: _score(None if ungraded else value, reason) for name, value in values.items()}
    for metric, value in (row.get("namedScores") or {}).items():
        own = [part for part in parts if part["assertion"].get("metric") == metric]
        reasons = " ".join(to_text(part.get("reason")) for part in own)
        scores[_measure(metric)] = _score(None if _grader_broke(own) else value, reasons)
    return Trial(item=item, repeat=repeat, output=output, scores=scores)


def _grader_broke(results: Sequence[Json]) -> bool:
    return any(
        (result.get("metadata") or {}).get("graderError")
        or (not result.get("pass") and GRADER_BROKE.match(to_text(result.get("reason"))))
        for result in results
    )


def _score(value: float | None, reason: str) -> Score:
    return Score(value=value if is_number(value) else None, reason=reason)


def _measure(metric: str) -> str:
    return f"metric.{metric}" if metric in _OWN_NAMES else metric


def _figures(totals: Json, planned: int, collector: Collector) -> Iterator[ReportedFigure]:
    if not planned:
        return
    why = ""
    if errors := totals.get("testErrorCount"):
        why = (
            f"promptfoo counts {counted(errors, 'error')} among {planned:,} tests as failing; "
            "evalsure counts an error as unscored."
        )
    yield collector.figure("passed", "pass rate", totals["testPassCount"] / planned, why)
    if is_number(totals["score"]):  # JavaScript writes NaN as null
        yield collector.figure("score", "mean score", totals["score"] / planned, why)
    for metric, total in totals.get("namedScores", {}).items():
        weights = totals.get("namedScoreWeights") or totals.get("namedScoresCount") or {}
        if is_number(total) and (count := weights.get(metric)):
            pooled = f"promptfoo pools the assertions named {metric}."
            yield collector.figure(_measure(metric), metric, total / count, pooled)


def _fingerprint(log: Json, row: Json, task: Json, version: str) -> dict[str, Json]:
    provider, listed = row["provider"], log.get("config", {}).get("providers")
    key = "label" if provider.get("label") else "id"
    own = [p for p in listed or () if isinstance(p, dict) and p.get(key) == provider[key]]
    return fingerprint(
        {"name": without_secrets(provider["id"]), "prompt": _template(row)},
        task,
        picked(own[0].get("config"), _SAMPLING) if len(own) == 1 else {},
        {"promptfoo": version or "unknown"},
    )
