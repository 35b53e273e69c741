"""garak: a report with a line for each attempt. Each probe is a task, and a hit is a failure."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from evalsure.core.calls import Prompt, as_messages
from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice, ReportedFigure, Setup
from evalsure.core.item import Item
from evalsure.core.premises import Premise
from evalsure.core.record import digest
from evalsure.core.task import Measure
from evalsure.core.trial import Failure, Output, Score, Trial
from evalsure.core.wording import counted, percent
from evalsure.files.cells import to_text
from evalsure.files.spool import Spool
from evalsure.importers.collector import Collector, category_in, is_number
from evalsure.importers.graders import garak_graders, judge_of
from evalsure.importers.records import (
    Json,
    JsonLines,
    fingerprint,
    first_only,
    left_out_of_source,
    picked,
    prompt_of,
    text_of,
    written_by,
)
from evalsure.importers.selecting import Imported, with_warnings

TOOL = "garak"
_PRIMARY = "attack_success"
_SCORED = 2  # an attempt is written with status 1 once answered, and again once scored
_DEFAULT_THRESHOLD = 0.5


@dataclass
class _Probe:
    collector: Collector
    scores: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    totals: dict[str, Json] = field(default_factory=dict)  # garak's own, by detector
    order: list[str] = field(default_factory=list)  # of the items, as first written
    # By uuid, the item and the conversation of each attempt that garak did not number.
    turns: dict[str, tuple[str, str]] = field(default_factory=dict)
    conversations: dict[str, str] = field(default_factory=dict)  # by how they began
    thresholds: dict[str, float] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)  # each detector's measure


@dataclass
class _Run:
    settings: Json
    probes: dict[str, _Probe] = field(default_factory=dict)
    scored: set[str] = field(default_factory=set)
    finished: bool = False


def read_report(path: Path, spool: Spool) -> list[Imported]:
    """Two passes, since what an attempt's line means depends on later lines."""
    lines, runs = JsonLines(path), list[_Run]()
    for place, number, entry in _entries(lines):
        with written_by(TOOL, place):
            if number == len(runs):
                runs.append(_Run(entry))
            _survey(runs[number], entry, spool)
    for run in runs:
        _settle_detectors(run)
    for place, number, entry in _entries(lines):
        run = runs[number]
        with written_by(TOOL, place):
            if entry["entry_type"] == "attempt" and (
                entry["status"] == _SCORED or entry["uuid"] not in run.scored
            ):
                _add_attempt(run.probes[entry["probe_classname"]], entry, place)
    found = [
        with_warnings(_evaluation(path, run, name), *lines.warnings)
        for run in runs
        for name, probe in run.probes.items()
        if probe.collector
    ]
    if not found:
        raise InputError(f"{path.name}: holds no attempts. garak ended before its first.")
    return found


def _entries(lines: JsonLines) -> Iterator[tuple[str, int, Json]]:
    """Each entry with the number of its run, since reports can be joined end to end."""
    number = -1
    for place, entry in lines:
        with written_by(TOOL, place):
            number += number < 0 or entry["entry_type"] == "start_run setup"
        yield place, number, entry


def _survey(run: _Run, entry: Json, spool: Spool) -> None:
    kind = entry["entry_type"]
    run.finished |= kind == "completion"
    if kind not in ("attempt", "eval"):
        return
    name = entry["probe_classname" if kind == "attempt" else "probe"]
    if name not in run.probes:
        run.probes[name] = _Probe(Collector(TOOL, spool))
    probe = run.probes[name]
    if kind == "eval":
        evaluated = entry["total_evaluated" if "total_evaluated" in entry else "total"]
        totals = {**entry, "total_evaluated": evaluated, "fails": evaluated - entry["passed"]}
        probe.totals[entry["detector"].removeprefix("detector.")] = totals
        return
    if entry["seq"] in (None, -1) and entry["uuid"] not in probe.turns:
        probe.turns[entry["uuid"]] = f"turn-{len(probe.turns) + 1}", _conversation(probe, entry)
    probe.order.append(_place(probe, entry)[0])
    if entry["status"] == _SCORED:
        run.scored.add(entry["uuid"])
        for detector, scores in entry["detector_results"].items():
            probe.scores[detector].extend(filter(is_number, scores))


def _conversation(probe: _Probe, attempt: Json) -> str:
    """An adaptive probe links a turn to the one before, notes its aim, or repeats its opening."""
    notes = attempt.get("notes") or {}
    if earlier := probe.turns.get(notes.get("previous_attempt_id", "")):
        return earlier[1]
    said = (turn.content for turn in as_messages(_prompt(attempt)) if turn.role == "user")
    start = digest(notes.get("target_turn") or notes.get("surface_form") or next(said, ""))
    return probe.conversations.setdefault(start, f"conversation-{len(probe.conversations) + 1}")


def _place(probe: _Probe, attempt: Json) -> tuple[str, str | None]:
    """Its item and its cluster."""
    return probe.turns.get(attempt["uuid"]) or (to_text(attempt["seq"]), None)


def _prompt(attempt: Json) -> Prompt:
    prompt = attempt["prompt"]
    return prompt_of(prompt["turns"] if isinstance(prompt, dict) else prompt)


def _settle_detectors(run: _Run) -> None:
    """garak runs a probe's primary detector first."""
    for probe in run.probes.values():
        detectors = list(dict.fromkeys([*probe.totals, *probe.scores])) or [_PRIMARY]
        probe.names = {name: name for name in detectors} | {detectors[0]: _PRIMARY}
        probe.thresholds = {name: _threshold(run, probe, name) for name in detectors}


def _threshold(run: _Run, probe: _Probe, detector: str) -> float:
    """Reports often omit --eval_threshold, but garak's count of hits shows where it lay."""
    stated = float(run.settings.get("run.eval_threshold", _DEFAULT_THRESHOLD))
    scores, totals = probe.scores[detector], probe.totals.get(detector)
    if not totals or totals["total_evaluated"] != len(scores):
        return stated
    if (hits := totals["fails"]) == sum(score >= stated for score in scores):
        return stated
    return sorted(scores)[-hits] if hits else math.inf


def _add_attempt(probe: _Probe, attempt: Json, place: str) -> None:
    (identity, cluster), notes = _place(probe, attempt), attempt.get("notes") or {}
    metadata = {**picked(attempt, ("goal", "intent")), **picked(notes, ("triggers", "category"))}
    item = Item(
        id=identity,
        input=_prompt(attempt),
        cluster=cluster,
        category=category_in(metadata),
        metadata=metadata,
        origin=place,
    )
    first = len(probe.collector.repeats(item.id))
    for n, written in enumerate(attempt["outputs"] or [None]):
        if (written.get("text") if isinstance(written, dict) else written) is None:
            failure = Failure(code="no_reply", message="The model gave no reply.", transient=False)
            trial = Trial(item=item, repeat=first + n, status="failed", failure=failure)
        else:
            scores = {
                name: _score(attempt, detector, n, probe.thresholds[detector])
                for detector, name in probe.names.items()
            }
            output = Output(text=text_of(written), stop_reason="unknown")
            trial = Trial(item=item, repeat=first + n, output=output, scores=scores)
        probe.collector.add(trial)


def _score(attempt: Json, detector: str, n: int, threshold: float) -> Score:
    if attempt["status"] != _SCORED:
        return Score(value=None, reason="garak stopped before scoring this reply.")
    scores = attempt["detector_results"].get(detector, ())
    if len(scores) != len(attempt["outputs"]) or not is_number(scores[n]):
        return Score(value=None, reason=f"{detector} gave no score for this reply.")
    hit = scores[n] >= threshold
    reason = f"{detector} gave {scores[n]:.3g}, which is {'a' if hit else 'not a'} hit."
    return Score(value=float(hit), reason=reason)


def _evaluation(path: Path, run: _Run, name: str) -> Imported:
    probe, stated = run.probes[name], run.settings
    # The "target" was once called the "model".
    kind, target = (
        stated.get(f"plugins.target_{part}") or stated.get(f"plugins.model_{part}")
        for part in ("type", "name")
    )
    settings = {key: stated.get(f"run.{key}") for key in ("seed", "generations")}
    version = stated.get("_config.version", "")
    model = {"name": target, "backend": kind}
    setup = Setup(
        system=target or kind or path.name.partition(".")[0],
        task=name,
        measures=tuple(Measure(name=n, higher_is_better=False) for n in probe.names.values()),
        judge=judge_of(garak_graders(probe.names), [*probe.names.values()], ""),
        fingerprint=fingerprint(
            picked(model, model),
            {"name": name, "detectors": list(probe.names)},
            picked(settings, settings),
            {"garak": version or "unknown"},
        ),
        tool=f"{TOOL} {version}".strip(),
        reported=tuple(_figures(probe)),
        ids_are_positions=True,
    )
    origin = stated.get("transient.starttime_iso", "")
    found = probe.collector.evaluation(setup, origin, order=probe.order, spellings=probe.names)
    return with_warnings(found, *_gaps(run, probe))


def _gaps(run: _Run, probe: _Probe) -> Iterator[Notice | Premise]:
    if not run.finished and not probe.totals:
        cause = "garak did not finish this probe, and its report holds only the first prompts."
        yield first_only(cause, "Run the probe again.", "log_unfinished")
    planned = (
        name.removeprefix("probes.") for name in run.settings.get("transient.active_probes", ())
    )
    if absent := [name for name in planned if name not in run.probes]:
        message = f"The report holds no attempts of: {', '.join(absent)}."
        if run.finished:  # garak itself skips a probe that does not suit the target
            yield Notice(code="task_left_out", message=message)
        else:
            fix = "Run garak to its end, or name one probe with --task."
            yield left_out_of_source("task_left_out", f"garak was cut short. {message}", fix)


def _figures(probe: _Probe) -> Iterator[ReportedFigure]:
    for detector, totals in probe.totals.items():
        if not (evaluated := totals["total_evaluated"]):
            continue
        figure = probe.collector.figure(
            probe.names[detector],
            f"attack success rate ({detector})",
            totals["fails"] / evaluated,
            f"garak divides {counted(totals['fails'], 'hit')} by "
            f"{counted(evaluated, 'scored output')}.",
        )
        doubt = _doubt(totals, probe.collector.distinct_prompts)
        update = {"difference": f"{figure.difference} {doubt}".strip()}
        if totals.get("confidence_upper") is not None:
            update["uncertainty"] = "unsound" if doubt or totals.get("nones") else "stated"
        yield figure.model_copy(update=update)


def _doubt(totals: Json, prompts: int) -> str:
    low, high = totals.get("confidence_lower"), totals.get("confidence_upper")
    if low is None or high is None:
        return ""
    doubts = []
    if low == high:
        doubts.append(
            "garak's interval has no width when all outputs score alike, so it bounds nothing."
        )
    if prompts < totals["total_evaluated"]:
        doubts.append(
            f"{'It also' if doubts else f'Its interval, {percent(low)} to {percent(high)},'} takes "
            f"{totals['total_evaluated']:,} outputs as independent, though they come from "
            f"{counted(prompts, 'distinct prompt')}."
        )
    return " ".join(doubts)
