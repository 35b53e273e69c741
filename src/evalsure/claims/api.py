"""Verdicts on the claims in a file."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from evalsure.analysis.estimates import Estimate
from evalsure.analysis.review import Deployed, ReviewLine, review_of
from evalsure.analysis.statement import Statement
from evalsure.analysis.stopper import Goal, Unplayed
from evalsure.analysis.verdicts import Premised, Verdict, overall
from evalsure.api.reporting import premise_cells, statement_dict
from evalsure.api.sources import DeployedOptions, deployed_in
from evalsure.claims.analysis import Recorded, Ruling, judge, levels_of
from evalsure.claims.file import ClaimsFile, read_claims
from evalsure.claims.report import (
    JunitCase,
    check_blocks,
    claim_text,
    overruled_text,
    recorded_text,
    to_junit,
)
from evalsure.claims.sources import Sources
from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice, Setup
from evalsure.core.record import Options, Record
from evalsure.core.task import Dataset
from evalsure.files.outputs import write_whole
from evalsure.files.spool import read_once
from evalsure.reports.blocks import Block, Section
from evalsure.reports.findings import dataset_blocks
from evalsure.reports.results import FORMATS, Reviewed, check_format
from evalsure.reports.summary import review_blocks
from evalsure.runs.database import is_run, run_folder

CHECK_FORMATS = (*FORMATS, ".xml")


class _CheckOptions(Record):
    require_recorded: bool = False
    fail_on: Literal["undecided", "refuted"] = "undecided"


class ClaimVerdict(Premised):
    name: str
    verdict: Verdict
    primary: bool
    decides: bool  # whether it counts towards the overall verdict
    recorded: Recorded
    reasons: tuple[str, ...]  # why no figures could support it
    text: str
    # One-sided: on the failure rate, or on system − baseline. None if it could not be tested.
    lower_bound: float | None
    upper_bound: float | None
    confidence: float | None  # after Holm's correction


@read_once()
def check(claims: str | Path, **options: Any) -> "Check":
    """Judge each claim in a YAML file against the source that it names.

    `options` are the flags of `evalsure check`.
    """
    given = Options("check", options, _CheckOptions, DeployedOptions)
    asked = given.pick(_CheckOptions)
    file = read_claims(Path(claims))
    rulings = _rulings(file, required=asked.require_recorded)
    return Check(file, rulings, deployed_in(given), asked.fail_on)


def _rulings(file: ClaimsFile, *, required: bool = False) -> list[Ruling]:
    sources, required = Sources(file), required or file.require_recorded
    cases = [sources.case(claim, require_recorded=required) for claim in file.claims]
    return judge(cases, file.confidence)


class RunClaims:
    """A claims file as `run --claims` uses it: to record, to stop the run, and to judge it."""

    def __init__(self, path: Path) -> None:
        self._file = read_claims(path)
        self.sha256 = self._file.sha256

    def refuse_elsewhere(self, setup: Setup, folder: Path) -> None:
        """`check` would go on to judge the older run that the file names, and not this one."""
        claims = self._file.claims
        named = {self._folder(name) for c in claims for name in (c.source, c.baseline) if name}
        for claim in claims if folder.resolve() not in named else ():
            if (claim.system, claim.task) == setup.name and is_run(self._folder(claim.source)):
                raise InputError(
                    f"{self._file.place(claim, 'source')}: the claim is about {claim.source}, and "
                    f"this run would go to {folder}. Run with that folder as --out, or change "
                    '"source".'
                )

    def goals(self, plan: Unplayed, folder: Path) -> Iterator[Goal]:
        file, sources = self._file, Sources(self._file)
        for claim in file.claims:
            is_here = folder.resolve() == self._folder(claim.source)
            if is_here and (claim.system, claim.task) == plan.setup.name:
                yield sources.goal(claim, plan, levels_of(claim, file.claims, file.confidence))

    def _folder(self, source: str) -> Path:
        return run_folder((self._file.path.parent / source).resolve())

    def judged(self) -> tuple[Verdict, Section]:
        found = Check(self._file, _rulings(self._file), None)
        return found.verdict, Section(found.to_dict()["claims"], [*found._claim_blocks()])


class Check(Reviewed):
    """Verdicts on claims, in the file's order. Made by `check`."""

    _title = "Claims"

    def __init__(
        self,
        file: ClaimsFile,
        rulings: Sequence[Ruling],
        deployed: Deployed | None,
        fail_on: str = "undecided",
    ) -> None:
        self._fail_on = fail_on
        self._file = file
        self._rulings = rulings
        self._primary_first = sorted(rulings, key=lambda each: not each.case.claim.primary)
        self.claims_sha256 = file.sha256
        has_primary = any(claim.primary for claim in file.claims)
        self.claims = [_verdict_on(each, has_primary=has_primary) for each in rulings]
        self.review = _review(rulings, deployed)

    @property
    def verdict(self) -> Verdict:
        """That of the primary claim, or else on all of them together."""
        return overall(each for each in self.claims if each.decides) or "undecided"

    @property
    def complete(self) -> bool:
        """Each claim was tested, on a run that has finished and has a score."""
        grounds = [each.case.grounds for each in self._rulings]
        return all(each and all(side.complete for side in each.sides) for each in grounds)

    @property
    def statements(self) -> list[Statement]:
        bounds = (each.bounds for each in self._primary_first)
        return [each for each in bounds if isinstance(each, Statement)]

    @property
    def estimates(self) -> list[Estimate]:
        """For each claim that could be tested: its measure, or the paired difference in it."""
        return [grounds.estimate for each in self._primary_first if (grounds := each.case.grounds)]

    def to_dict(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "claims_sha256": self.claims_sha256,
            "confidence": self._file.confidence,
            "claims": [each.model_dump(mode="json") for each in self.claims],
            "statements": [statement_dict(each) for each in self.statements],
            "estimates": [each.model_dump(mode="json") for each in self.estimates],
            "review": [each.model_dump(mode="json") for each in self.review],
            "warnings": self._warnings(),
            "datasets": [{"system": name, **each.model_dump()} for name, each in self._datasets()],
        }

    def save(self, path: str | Path) -> None:
        """Write a .html, .md, .json, .csv or JUnit .xml file, by the name's ending."""
        path = Path(path)
        check_format(path, CHECK_FORMATS)
        if path.suffix.lower() != ".xml":
            return super().save(path)
        outcomes = [
            JunitCase(c.name, c.verdict, c.decides, f"{c.text} {recorded_text(c.recorded)}")
            for c in self.claims
        ]
        properties = {"claims_sha256": self.claims_sha256, **self._judge_warnings()}
        text = to_junit(self._file.path.name, outcomes, properties, self._fail_on)
        return write_whole(path, [text])

    def _warnings(self) -> list[dict[str, Any]]:
        failed = (
            (Notice.of(premise), ruling.case.claim.system, ruling.case.claim.task)
            for ruling in self._rulings
            for premise in ruling.premised.premises
        )
        return _placed([*failed, *self._caveats()])

    def _caveats(self) -> list[tuple[Notice, str | None, str | None]]:
        found: list[tuple[Notice, str | None, str | None]] = []
        if text := overruled_text(self._rulings):
            found.append((Notice(code="secondary_refuted", message=text), None, None))
        for grounds in filter(None, (each.case.grounds for each in self._rulings)):
            own = grounds.sides[0].setup
            found += [(each, own.system, own.task) for each in grounds.warnings]
            for side in grounds.sides:
                found += [(each, side.setup.system, side.setup.task) for each in side.caveats]
        return [*dict.fromkeys(found)]

    def _claim_blocks(self) -> Iterator[Block]:
        file = self._file
        caveats = [f"{system}: {each.message}" for each, system, _ in self._caveats() if system]
        name = f"{file.path.name} (SHA-256 {file.sha256[:12]})"
        return check_blocks(name, self.verdict, self._rulings, file.confidence, caveats)

    def _blocks(self) -> Iterator[Block]:
        yield from self._claim_blocks()
        for system, dataset in self._datasets():
            yield from dataset_blocks(dataset, system)
        yield from review_blocks(self.review)

    def _datasets(self) -> list[tuple[str, Dataset]]:
        grounds = filter(None, (each.case.grounds for each in self._rulings))
        setups = (side.setup for each in grounds for side in each.sides)
        return [*dict.fromkeys((each.system, each.dataset) for each in setups if each.dataset)]

    def _rows(self) -> list[dict[str, Any]]:
        return [
            each.model_dump(exclude={*Premised.model_fields})
            | {"reasons": " ".join(each.reasons), **premise_cells(each.premises)}
            for each in self.claims
        ]


def _placed(found: Sequence[tuple[Notice, str | None, str | None]]) -> list[dict[str, Any]]:
    return [
        {**notice.model_dump(), "system": system, "task": task}
        for notice, system, task in dict.fromkeys(found)
    ]


def _review(rulings: Sequence[Ruling], deployed: Deployed | None) -> list[ReviewLine]:
    """A claim whose pin fails has no figures, but is still about another artifact."""
    cases = [each.case for each in rulings]
    sides = {id(side): side for case in cases if case.grounds for side in case.grounds.sides}
    pins = [
        (case.setup, pin)
        for case in cases
        if case.setup and isinstance(pin := case.claim.fingerprint.get("hash"), str)
    ]
    claims = [each.bounds for each in rulings if each.bounds]
    failed = [(each.case.setup, premise) for each in rulings for premise in each.premised.premises]
    return review_of([*sides.values()], claims=claims, deployed=deployed, pins=pins, failed=failed)


def _verdict_on(ruling: Ruling, *, has_primary: bool) -> ClaimVerdict:
    case, bounds = ruling.case, ruling.bounds
    return ClaimVerdict(
        name=case.claim.name,
        verdict=ruling.verdict,
        primary=case.claim.primary,
        decides=case.claim.primary or not has_primary,
        recorded=case.recorded,
        reasons=tuple(each.cause for each in ruling.premised.premises if each.stops("support")),
        premises=ruling.premised.premises,
        blocked_by=ruling.premised.blocked_by,
        text=claim_text(ruling),
        lower_bound=bounds.lower_bound if bounds else None,
        upper_bound=bounds.upper_bound if bounds else None,
        confidence=bounds.confidence if bounds else None,
    )
