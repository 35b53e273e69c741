"""Finding, in a claim's sources, the results that it is about."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from evalsure.analysis.comparison import Matchup, match
from evalsure.analysis.findings import Findings, analyse, subject_of
from evalsure.analysis.labelled import labelled_in
from evalsure.analysis.options import AnalysisOptions
from evalsure.analysis.pairing import PairBy
from evalsure.analysis.premises import premises_of, waived
from evalsure.analysis.scope import with_weights
from evalsure.analysis.scored import ScoredEvaluation
from evalsure.analysis.statement import Statement, matching_control, with_commands
from evalsure.analysis.stopper import Goal, Levels, Unplayed
from evalsure.api.claiming import refuse_unpaired
from evalsure.api.sources import read_source
from evalsure.claims.analysis import (
    Case,
    Grounds,
    margin_grounds,
    missed_before,
    paired_within,
    rate_grounds,
    recorded_in,
    waivers_of,
)
from evalsure.claims.file import Claim, ClaimsFile
from evalsure.core.errors import InputError
from evalsure.core.evaluation import HASH, Setup
from evalsure.core.model import UNKNOWN, is_application
from evalsure.core.premises import Premise, subset_waiver
from evalsure.core.selection import Selection
from evalsure.importers.selecting import select
from evalsure.runs.database import is_run, run_folder
from evalsure.runs.folder import later_run

_PLACING = {"item", "cluster", "by"}
_NOT_RECORDED = Premise(
    code="not_recorded",
    cause="The claims file has to be recorded before this system's first results in the folder, "
    "with no attempt since that missed the claim, and this run does not show that.",
    fix="Give it to a new run, with --claims, and a new --model-version if the system has changed.",
    blocks="support",
)

_NOT_FOR_FUNCTIONS = ("temperature", "top_p", "max_tokens")
_LONGEST_VALUE = 200


@dataclass(frozen=True, eq=False)
class _Held:
    """One measure of an evaluation, with what every claim on it needs."""

    scored: ScoredEvaluation
    whole: Setup  # with all of its measures, where the source is a run
    confidence: float

    @property
    def setup(self) -> Setup:
        return self.scored.setup

    @cached_property
    def premises(self) -> list[Premise]:
        return premises_of(self.scored)

    @cached_property
    def findings(self) -> Findings:
        options = AnalysisOptions(confidence=self.confidence)
        return analyse(self.scored, options, premises=self.premises)

    @property
    def scorer(self) -> Any:
        """What gave the measure. A log with several scorers does not say which."""
        scorers = self.setup.fingerprint.get("task", {}).get("scorers")
        names = [each.name for each in self.whole.measures]
        if self.setup.size and isinstance(scorers, list) and len(scorers) == len(names):
            return scorers[names.index(self.setup.measures[0].name)]
        return scorers


class Sources:
    """Reads and analyses each source once, however many claims are made on it."""

    def __init__(self, file: ClaimsFile) -> None:
        self._file = file
        self._read = cache(read_source)
        self._measured = cache(self._measure)
        self._matched = cache(_match)
        self._weighted = cache(_weighted)

    def case(self, claim: Claim, *, require_recorded: bool) -> Case:
        held, baselines, controls = (
            self._held(claim, key) for key in ("source", "baseline", "control")
        )
        found, reasons = _pick(held, system=claim.system, task=claim.task)
        registered = [each for one in found or held for each in one.setup.claims]
        recorded = recorded_in(registered, self._file.sha256)
        if found:
            with self._blaming(claim, "source"):
                own = _sole(found, "system")
            reasons += mismatches(claim, own.scored, own.scorer)
            with self._blaming(claim, "at_least" if claim.score else "at_most"):
                if recorded == "before" and missed_before(claim, own.scored, self._file.confidence):
                    recorded = "after"
        if found and baselines:
            baselines, absent = self._baselines(claim, own, baselines)
            reasons += absent
        premises = [*map(_not_as_claimed, reasons)]
        if require_recorded and recorded != "before":
            premises.append(_NOT_RECORDED)
        if found:
            premises += _superseded(claim, self._file.path.parent / claim.source, own.setup)
            own = self._weighted(own, claim.equal_clusters, recorded == "before")
        grounds = None if reasons else self._grounds(claim, own, baselines, controls, premises)
        return Case(claim, recorded, grounds, premises, own.setup if found else None)

    def goal(self, claim: Claim, plan: Unplayed, levels: Levels) -> Goal:
        """What a run that has yet to start must show."""
        if claim.labels:
            with self._blaming(claim, "labels"):
                raise InputError(
                    "Labels come after a run, so cannot stop it. Drop --until-decided."
                )
        with self._blaming(claim, "source"):
            whole = plan.scored(Selection(**claim.selection.model_dump(include=_PLACING)))
            (kept,) = select([whole.evaluation], claim.selection, claim.source)
        own = with_weights(replace(whole, evaluation=kept), equal=claim.equal_clusters)
        table, measure, waivers = own.table, own.setup.measures[0], waivers_of(claim, own.setup)
        if (rows := table.rows_of(claim.group) if claim.group else table.rows()) is None:
            with self._blaming(claim, "group"):
                raise InputError(not_held("group", str(claim.group), [*dict(table.all_groups())]))
        if claim.margin is not None:
            held = _Held(own, own.setup, self._file.confidence)
            baselines, absent = self._baselines(claim, held, self._held(claim, "baseline"))
            with self._blaming(claim, "baseline"):
                if absent:
                    raise InputError(absent[0])
                baseline = _sole(baselines, "baseline_system").scored
                refuse_unpaired(matchup := match(baseline, own, claim.pair_by, waivers))
                paired = paired_within(matchup, claim.group)
                return Goal.of_margin(paired, measure, claim.margin, levels)
        subject = subject_of(
            own, measure, waived(premises_of(own), waivers), waivers, None, levels.together
        )
        errors = subject.errors.overridden(claim.detector, claim.false_alarms)
        with self._blaming(claim, "at_least" if claim.score else "at_most"):
            acceptable = claim.acceptable_for(measure)
        assert acceptable is not None
        subject = replace(subject, group=claim.group, errors=errors)
        return Goal.of_rate(subject, own, rows, acceptable, levels)

    def _grounds(
        self,
        claim: Claim,
        own: _Held,
        baselines: list[_Held],
        controls: list[_Held],
        premises: list[Premise],
    ) -> Grounds:
        confidence = self._file.confidence
        if baselines:
            with self._blaming(claim, "baseline"):
                baseline = _sole(baselines, "baseline_system")
            with self._blaming(claim, "margin"):
                waivers = waivers_of(claim, own.setup)
                matchup = self._matched(baseline, own, claim.pair_by, waivers)
                sides = [own.findings, baseline.findings]
                return margin_grounds(claim, matchup, sides, premises, confidence)
        with self._blaming(claim, "control"):
            evaluations = [each.scored for each in controls]
            control = matching_control(own.setup, evaluations, sole=True) if controls else None
        folder, labels = self._file.path.parent, None
        if claim.labels:
            with self._blaming(claim, "labels"):
                waivers = waivers_of(claim, own.setup)
                labels = labelled_in(folder / claim.labels, own.scored, waivers)
        with self._blaming(claim, "at_least" if claim.score else "at_most"):
            failed = [*own.premises, *premises]
            found = rate_grounds(
                claim, own.scored, own.findings, control, failed, confidence, labels
            )
        several = len(self._held(claim, "source")) > 1
        flags = dict(claim) | ({} if several else {"system": None, "task": None})

        def bounds_at(level: float) -> Statement:
            statement = found.bounds_at(level)
            assert isinstance(statement, Statement)
            return with_commands(statement, folder / claim.source, flags)

        return replace(found, bounds_at=bounds_at)

    def _baselines(
        self, claim: Claim, own: _Held, held: list[_Held]
    ) -> tuple[list[_Held], list[str]]:
        # Tables are named for their files, so a sole task is matched whatever its name.
        several = len({each.setup.task for each in held}) > 1
        found, absent = _pick(
            held, system=claim.baseline_system, task=own.setup.task if several else None
        )
        others = [each for each in found if each is not own]
        if found and not others:
            with self._blaming(claim, "baseline"):
                raise InputError("The baseline is the system itself. Name another run or system.")
        return others, [f"Baseline: {each}" for each in absent]

    def _held(self, claim: Claim, key: str) -> list[_Held]:
        if (source := getattr(claim, key)) is None:
            return []
        selection = claim.selection
        if key == "control":
            selection = selection.model_copy(update={"by": None})
        with self._blaming(claim, key):
            return self._measured((self._file.path.parent / source).resolve(), selection)

    def _measure(self, path: Path, selection: Selection) -> list[_Held]:
        confidence = self._file.confidence
        if not is_run(run_folder(path)):
            # What a table or a log holds depends on the measure that is asked of it.
            return [_Held(each, each.setup, confidence) for each in self._read(path, selection)]
        whole = self._read(path, Selection(**selection.model_dump(include=_PLACING)))
        named = {(each.setup.system, each.setup.task): each for each in whole}
        held = []
        for kept in select([each.evaluation for each in whole], selection, str(path)):
            scored = named[kept.setup.system, kept.setup.task]
            held.append(_Held(replace(scored, evaluation=kept), scored.setup, confidence))
        return held

    @contextmanager
    def _blaming(self, claim: Claim, key: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            place = self._file.place(claim, key)
            raise InputError(f'{place}: claim "{claim.name}": {error}') from None


def _match(baseline: _Held, own: _Held, pair_by: PairBy, waivers: tuple[str, ...]) -> Matchup:
    return match(baseline.scored, own.scored, pair_by, waivers)


def _weighted(held: _Held, equal: bool, recorded: bool) -> _Held:
    """The claim says how clusters weigh, whatever its run was given."""
    scored = with_weights(held.scored, equal=equal, recorded=recorded)
    return held if scored is held.scored else replace(held, scored=scored)


def _superseded(claim: Claim, source: Path, setup: Setup) -> list[Premise]:
    folder = run_folder(source).resolve()
    if not (later := setup.size and later_run(folder, setup)):
        return []
    cause = f"The same system has run {setup.task} again since, in {later.name}."
    premise = Premise(
        code="superseded",
        cause=cause,
        fix='Give the run one --out, and make that the "source". If the claim is about the '
        'earlier run, add "waive: [superseded]".',
        blocks="both",
        waiver="superseded",
        if_waived=f"This is about an earlier run. {cause}",
    )
    return waived([premise], claim.waivers)


def _not_as_claimed(cause: str) -> Premise:
    fix = "Run what the claim names, or correct the claim."
    return Premise(code="not_as_claimed", cause=cause, fix=fix, blocks="both")


def _pick(held: Sequence[_Held], **wanted: str | None) -> tuple[list[_Held], list[str]]:
    """Those with the names wanted, or else the reason why there are none."""
    found = [*held]
    for kind, name in wanted.items():
        names = [getattr(each.setup, kind) for each in found]
        if name is None:
            continue
        if name not in names:
            return [], [not_held(kind, name, names)]
        found = [each for each, own in zip(found, names, strict=True) if own == name]
    return found, []


def _sole(found: Sequence[_Held], key: str) -> _Held:
    if len(found) > 1:
        names = ", ".join(each.setup.system for each in found)
        raise InputError(f'The source holds {names}. Name one with "{key}".')
    return found[0]


def mismatches(claim: Claim, scored: ScoredEvaluation, scorer: Any) -> Iterator[str]:
    """One sentence for each difference. `scorer` is what the source records of the measure's."""
    task = scored.setup.fingerprint.get("task", {})
    stated = claim.model_dump(include={"items", "items_hash", "scorer"}, exclude_none=True)
    table, rows = scored.table, scored.table.rows()
    distinct = len(np.unique(table.item[rows]))
    yield from _differences(stated, {"items": distinct, **task, "scorer": scorer})
    if claim.group and table.rows_of(claim.group) is None:
        yield not_held("group", claim.group, [*dict(table.all_groups())])

    if claim.subset and subset_waiver(claim.subset) not in (
        p.waiver for p in scored.setup.premises
    ):
        yield from _differences({"subset": sorted(claim.subset)}, task)

    unsent = _unsent(scored)
    repeats = np.unique(table.keys["id"][rows], return_counts=True)[1]
    yield from (unsent[name] for name in claim.settings if name in unsent)
    sent = {name: value for name, value in claim.settings.items() if name not in unsent}
    yield from _differences(sent, _settings(scored, np.unique(repeats).tolist()))

    builds = sorted(scored.usage.served_by)
    model = {
        **scored.setup.fingerprint.get("model", {}),
        "hash": scored.setup.model_hash,
        "served_by": builds[0] if len(builds) == 1 else builds or None,
    }
    yield from _differences(claim.fingerprint, model, "fingerprint ")
    if claim.fingerprint and len(builds) > 1:
        yield f"The claim pins one model, but replies came from {_shown(builds)}."


def not_held(kind: str, wanted: str, held: list[str]) -> str:
    names = [*dict.fromkeys(held)]
    listed = ", ".join(map(_shown, names[:5])) + (", …" if len(names) > 5 else "")
    return f"The claim is about {kind} {_shown(wanted)}, but the source holds {listed or 'none'}."


def _settings(scored: ScoredEvaluation, repeats: list[int]) -> dict[str, Any]:
    sections = scored.setup.fingerprint
    settings: dict[str, Any] = {"samples": repeats[0] if len(repeats) == 1 else repeats}
    for name in ("model", "task", "settings"):
        settings |= sections.get(name, {})
    # A task's own sampling shows only in its requests. Those of an imported log are rebuilt.
    if scored.setup.size and (sampling := scored.usage.sampling):
        settings |= sampling.model_dump(mode="json", exclude={"seed"})
        settings["temperature"] = sampling.temperature or 0
    return settings


def _unsent(scored: ScoredEvaluation) -> dict[str, str]:
    """Settings that were asked for, but did not reach the model."""
    sections = scored.setup.fingerprint
    if is_application(model := sections.get("model", {})):
        what = "a function" if model["backend"] == "function" else "the endpoint"
        return {
            name: f"The claim's {name} cannot be verified: it does not reach {what}."
            for name in _NOT_FOR_FUNCTIONS
        }
    refusal = sections.get("observed", {}).get("temperature")
    message = f"The claim's temperature cannot be verified. {refusal}"
    return {"temperature": message} if refusal else {}


def _differences(
    stated: Mapping[str, Any], recorded: Mapping[str, Any], prefix: str = ""
) -> Iterator[str]:
    for name, wanted in stated.items():
        claimed, found = f"The claim has {prefix}{name} {_shown(wanted)}", recorded.get(name)
        if found == UNKNOWN:
            yield f"{claimed}, which cannot be verified: the source records it as unknown."
        elif found is None and not (wanted is None and name in recorded):
            yield f"{claimed}, which cannot be verified: the source does not record it."
        elif not _same(wanted, found):
            yield f"{claimed}, but the source has {_shown(found)}."


def _same(wanted: Any, found: Any) -> bool:
    if isinstance(found, dict):
        if isinstance(wanted, dict):
            return wanted.keys() == found.keys() and all(_same(wanted[k], found[k]) for k in found)
        # Weights are hashed file by file, and may be pinned without the files' names.
        return _same(wanted, [found[name] for name in sorted(found)])
    if isinstance(found, list):
        listed = wanted if isinstance(wanted, list) else [wanted]
        return len(listed) == len(found) and all(map(_same, listed, found))
    if isinstance(found, str):
        text = str(wanted)
        return text == found or bool(HASH.fullmatch(text) and found.startswith(text.lower()))
    if isinstance(found, bool) or found is None:
        return str(wanted).lower() == str(found).lower()
    try:
        return bool(float(str(wanted)) == found)  # YAML's 1.0 is read as text
    except ValueError:
        return False


def _shown(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else text[: _LONGEST_VALUE - 1] + "…"
