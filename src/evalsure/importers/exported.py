"""The JSON Lines that `evalsure export` writes."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from evalsure.core.evaluation import Setup, with_contamination
from evalsure.core.premises import Premise
from evalsure.core.task import Measure
from evalsure.core.trial import Trial
from evalsure.core.upgrade import upgraded_export
from evalsure.importers.collector import Collector
from evalsure.importers.names import usual_direction
from evalsure.importers.records import Json, JsonLines, written_by
from evalsure.importers.selecting import Imported
from evalsure.importers.spool import Spool

TOOL = "evalsure export"
# On every line, so that an export gives the estimates, verdicts and review of its run.
SETUP_FIELDS = {
    *("system", "task", "measures", "published", "max_cluster_size", "ids_are_positions"),
    *("size", "looks", "until_decided", "supplement", "population", "engagement", "dataset"),
    *("judge", "own_measures", "fingerprint", "tool", "reported"),
    *("premises", "waived", "earlier", "warnings", "units_as_stated"),
}


def read_export(path: Path, spool: Spool) -> list[Imported]:
    lines = JsonLines(path)
    found: dict[tuple[str, str], tuple[Json, Collector]] = {}
    held: Counter[tuple[str, str]] = Counter()
    for place, record in lines:
        with written_by(TOOL, place):
            if (key := (record["system"], record["task"])) not in found:
                found[key] = record, Collector(TOOL, spool)
            fields = {name: record[name] for name in Trial.model_fields if name in record}
            fields["item"] = {name: each for name, each in record["item"].items() if name != "hash"}
            found[key][1].add(Trial.model_validate(fields))
            held[key] += 1
    evaluations = []
    for key, (first, collector) in found.items():
        declared = tuple(map(Measure.model_validate, first.get("measures", ())))
        directions = {name: usual_direction(name) for name in collector.measures if not declared}
        guessed = (Measure(name=n, higher_is_better=d is not False) for n, d in directions.items())
        stated = {name: first[name] for name in SETUP_FIELDS if name in first}
        warnings = (*stated.get("warnings", ()), *lines.warnings)
        stated |= {"measures": declared or tuple(guessed), "warnings": warnings}
        with written_by(TOOL, path.name):
            setup = upgraded_export(Setup.model_validate(stated))
        setup = setup.model_copy(update={"premises": (*_lost(setup, held[key]), *setup.premises)})
        undirected = frozenset(name for name, good in directions.items() if good is None)
        evaluations.append(collector.evaluation(setup, path.name, undirected=undirected))
    return with_contamination(evaluations)


def _lost(setup: Setup, held: int) -> Iterator[Premise]:
    if setup.size and held < (planned := setup.size.items * setup.size.samples):
        yield Premise(
            code="trials_missing",
            cause=f"The export holds only {held:,} of the run's {planned:,} trials.",
            fix="Export the run again, and keep every line.",
            blocks="both",
        )
