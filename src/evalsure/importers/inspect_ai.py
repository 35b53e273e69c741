"""Inspect: a log of one model on one task, as .eval or as JSON."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from evalsure.core.errors import InputError
from evalsure.core.evaluation import ReportedFigure, Setup
from evalsure.core.item import Item
from evalsure.core.premises import Premise
from evalsure.core.task import Measure
from evalsure.core.trial import Trial
from evalsure.core.wording import counted
from evalsure.importers.archive import Archive
from evalsure.importers.collector import Collector, check_planned, is_number, left_out
from evalsure.importers.graders import Grader, inspect_graders, judge_of
from evalsure.importers.inspect_samples import trial_of
from evalsure.importers.names import usual_direction
from evalsure.importers.records import Json, cut_off, fingerprint, first_only, picked, written_by
from evalsure.importers.selecting import Imported, with_warnings
from evalsure.importers.spool import Spool

TOOL = "Inspect"
HEADERS = ("header.json", "_journal/start.json")  # a killed run has only the second
_SAMPLING = ("temperature", "top_p", "top_k", "max_tokens", "seed", "reasoning_effort")
_MEANS = ("accuracy", "mean")


def read_archive(path: Path, archive: Archive, spool: Spool) -> list[Imported]:
    archive.check_size()
    header = archive.read(next(name for name in HEADERS if name in archive.members))
    names = [n for n in archive.members if n.startswith("samples/") and n.endswith(".json")]
    samples = ((f"{path.name}/{name}", archive.read(name)) for name in names)
    evaluation = _read(path, header, samples, spool)
    return [with_warnings(evaluation, cut_off(path.name)) if archive.cut_off else evaluation]


def read_document(path: Path, log: Json, spool: Spool) -> list[Imported]:
    samples = enumerate(log.get("samples") or (), 1)
    return [_read(path, log, ((f"{path.name}, sample {n}", each) for n, each in samples), spool)]


def _read(path: Path, log: Json, samples: Iterable[tuple[str, Json]], spool: Spool) -> Imported:
    spec, collector = log["eval"], Collector(TOOL, spool)
    unreadable: set[str] = set()
    graders: set[Grader] = set()
    overruled = 0
    for place, sample in samples:
        with written_by(TOOL, place):
            trial = trial_of(sample, place, unreadable)
            collector.add(trial)
            graders.update(inspect_graders(sample))
            overruled += bool(trial.failure and sample.get("scores"))
    if not collector:
        raise InputError(
            f"{path.name}: holds no samples. The run ended before its first, or was made with "
            "--no-log-samples."
        )
    recorded = len(collector)
    order = _add_pending(log, collector, path.name)
    scorers = [scorer["name"] for scorer in spec.get("scorers") or ()]
    ranks = {name: rank for rank, name in enumerate(scorers)}
    names = [name for name in collector.measures or scorers if name not in unreadable]
    names.sort(key=lambda name: ranks.get(name.partition(".")[0], len(ranks)))
    # A scorer that returns a dictionary gives "scorer.key", which Inspect calls "key".
    keys = Counter(name.rpartition(".")[2] for name in names)
    spellings = {key: name for name in names if keys[key := name.rpartition(".")[2]] == 1}
    setup = Setup(
        system=spec["model"],
        task=spec["task"],
        measures=tuple(
            Measure(name=name, higher_is_better=usual_direction(name.split(".")[-1]) is not False)
            for name in names
        ),
        judge=judge_of(graders, names, spec["model"]),
        fingerprint=_fingerprint(log),
        tool=f"{TOOL} {spec.get('packages', {}).get('inspect_ai', '')}".strip(),
        reported=tuple(_figures(log, names, collector, overruled)),
        ids_are_positions=bool(order) and {*order} == {str(n + 1) for n in range(len(order))},
    )
    evaluation = collector.evaluation(
        setup, spec.get("created", ""), order=order, spellings=spellings
    )
    return with_warnings(
        replace(evaluation, run=spec.get("eval_id")),
        *_ending(log, recorded, len(collector)),
        *_sampling(spec, len({*order}) or collector.distinct_prompts),
        *left_out(sorted(unreadable), "Not every score is a number, C, I, P or N."),
        *collector.doubted_directions(setup, "since Inspect does not record a direction"),
    )


def _ids(log: Json) -> list[Any]:
    return log["eval"].get("dataset", {}).get("sample_ids") or []


def _add_pending(log: Json, collector: Collector, place: str) -> list[str]:
    """Add the planned trials that the log lacks, and give the planned order of the items."""
    spec, order = log["eval"], [str(each) for each in _ids(log)]
    epochs = spec.get("config", {}).get("epochs") or 1
    check_planned(len(order) * epochs, place)
    for identity in order:
        found = collector.repeats(identity)
        for repeat in sorted(set(range(epochs)).difference(found)):
            item = collector.first(identity).item if found else Item(id=identity, input="")
            collector.add(Trial(item=item, repeat=repeat, status="pending"))
    if not order:  # early versions do not list the ids
        limited = picked(spec.get("config"), ("limit", "sample_id"))
        whole = 0 if limited else (spec.get("dataset", {}).get("samples") or 0) * epochs
        collector.add_missing((log.get("results") or {}).get("total_samples") or whole, place)
    return order


def _ending(log: Json, recorded: int, planned: int) -> Iterator[Premise]:
    if (status := log.get("status", "started")) == "success":
        return
    how = {"error": "was stopped by an error", "cancelled": "was cancelled"}
    cause = f"This Inspect run {how.get(status, 'was killed, or is still going')}."
    fix = "Finish it with `inspect eval-retry`."
    if recorded < planned:  # the rest are pending, and the bounds allow for any outcome
        cause += f" The log holds {recorded:,} of {counted(planned, 'planned trial')}."
        yield Premise(code="log_unfinished", cause=cause, fix=fix, blocks="support")
    elif _ids(log):
        cause += " The log holds all its planned trials."
        yield Premise(code="log_unfinished", cause=cause, blocks="nothing")
    else:
        yield first_only(f"{cause} Its log does not list the samples.", fix, "log_unfinished")


def _sampling(spec: Json, taken: int) -> Iterator[Premise]:
    config, dataset = spec.get("config", {}), spec.get("dataset", {})
    if taken >= (dataset.get("samples") or math.inf):
        return
    seed = config.get("sample_shuffle")
    shuffled = dataset.get("shuffled") or not (seed is None or seed is False)
    if config.get("sample_id") is not None:
        cause = f"The log holds only the {counted(taken, 'sample')} that --sample-id picked."
        yield first_only(cause, "Run Inspect without it.")
    elif config.get("limit") and not shuffled:
        cause = f"The log holds only {counted(taken, 'sample')}, which --limit took in order."
        yield first_only(cause, "Run Inspect without --limit, or add --sample-shuffle.")


def _figures(
    log: Json, names: list[str], collector: Collector, overruled: int
) -> Iterator[ReportedFigure]:
    for score in (log.get("results") or {}).get("scores", ()):
        name = score["name"] if score["name"] in names else f"{score['scorer']}.{score['name']}"
        reducer = score.get("reducer")
        why = " ".join(_reasons(reducer, overruled))
        for key, metric in score["metrics"].items():
            value, options = metric["value"], metric.get("params") or {}
            label = f"{score['name']}/{key}" + (f" ({reducer})" if reducer else "")
            if name not in names or not is_number(value):
                continue
            if key in _MEANS:
                yield collector.figure(name, label, value, why)
            elif key == "stderr":
                yield collector.standard_error(name, label, value)
            elif _is_category_mean(options) and collector.mean(name, key) is not None:
                yield collector.figure(name, label, value, why, group=key)


def _is_category_mean(options: Json) -> bool:
    inner = options.get("metric")
    return (
        options.get("group_key") == "category"
        and isinstance(inner, dict)
        and inner.get("name") in _MEANS
    )


def _reasons(reducer: str | None, overruled: int) -> Iterator[str]:
    if reducer not in (None, "mean"):
        yield f"Inspect reduced each item's epochs with {reducer}; evalsure averages them."
    if overruled:
        yield (
            f"Inspect scored {counted(overruled, 'sample')} that timed out or broke; "
            "evalsure counts such a trial as unscored."
        )


def _fingerprint(log: Json) -> dict[str, Json]:
    spec = log["eval"]
    model = {
        "name": spec["model"],
        **picked(spec.get("model_args"), ("revision", "dtype", "model_path")),
        **picked(spec, ("model_base_url",)),
    }
    task = {
        "name": spec["task"],
        "version": spec.get("task_version"),
        "dataset": spec.get("dataset", {}).get("name"),
        "solvers": [step["solver"] for step in log.get("plan", {}).get("steps", ())],
        "scorers": [scorer["name"] for scorer in spec.get("scorers") or ()],
    }
    settings = {
        **picked(spec.get("model_generate_config"), _SAMPLING),
        **picked(log.get("plan", {}).get("config"), _SAMPLING),
        **picked(spec.get("config"), ("epochs", "limit", "message_limit", "token_limit")),
    }
    return fingerprint(model, picked(task, task), settings, spec.get("packages", {}))
