"""Finding, in a claim's sources, the results that it is about."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from evalsure.analysis.claims import Claim
from evalsure.analysis.claims_matching import mismatches, not_held
from evalsure.analysis.claims_testing import (
    Case,
    Grounds,
    margin_grounds,
    rate_grounds,
    recorded_in,
)
from evalsure.analysis.controls import matching_control
from evalsure.analysis.reading import Reading
from evalsure.api.claims_file import ClaimsFile
from evalsure.api.reporting import read_source
from evalsure.core.errors import InputError
from evalsure.store.database import FILE_NAME
from evalsure.store.reader import read_run

_NOT_RECORDED = "The claims file has to be recorded before the run's first results, and was not."


class Sources:
    """Reads each source of a claims file once for each way of reading it."""

    def __init__(self, file: ClaimsFile) -> None:
        self._file = file
        self._read = cache(read_source)

    def case(self, claim: Claim, *, require_recorded: bool) -> Case:
        held, baselines, controls = (
            self._readings(claim, key) for key in ("source", "baseline", "control")
        )
        found, reasons = _pick(held, system=claim.system, task=claim.task)
        registered = [each for reading in found or held for each in reading.setup.claims]
        recorded = recorded_in(registered, self._file.sha256)
        if found:
            with self._blaming(claim, "source"):
                reading = _sole(found, "system")
            reasons += mismatches(claim, reading, self._scorer(claim, reading))
        if found and baselines:
            baselines, absent = self._baselines(claim, reading, baselines)
            reasons += absent
        grounds = None if reasons else self._grounds(claim, reading, baselines, controls)
        reasons += grounds.gaps if grounds else ()
        if require_recorded and recorded != "before":
            reasons.append(_NOT_RECORDED)
        return Case(claim, recorded, grounds, reasons, reading.setup if found else None)

    def _grounds(
        self, claim: Claim, reading: Reading, baselines: list[Reading], controls: list[Reading]
    ) -> Grounds:
        confidence = self._file.confidence
        if baselines:
            with self._blaming(claim, "baseline"):
                baseline = _sole(baselines, "baseline_system")
            with self._blaming(claim, "margin"):
                return margin_grounds(claim, reading, baseline, confidence)
        with self._blaming(claim, "control"):
            control = matching_control(reading.setup, controls, sole=True) if controls else None
        with self._blaming(claim, "at_least" if claim.score else "at_most"):
            return rate_grounds(claim, reading, control, confidence)

    def _baselines(
        self, claim: Claim, reading: Reading, held: list[Reading]
    ) -> tuple[list[Reading], list[str]]:
        # Tables are named for their files, so a sole task is matched whatever its name.
        several = len({each.setup.task for each in held}) > 1
        found, absent = _pick(
            held, system=claim.baseline_system, task=reading.setup.task if several else None
        )
        others = [each for each in found if each is not reading]
        if found and not others:
            with self._blaming(claim, "baseline"):
                raise InputError("The baseline is the system itself. Name another run or system.")
        return others, [f"Baseline: {each}" for each in absent]

    def _readings(self, claim: Claim, key: str) -> list[Reading]:
        if (source := getattr(claim, key)) is None:
            return []
        selection = claim.selection
        if key == "control":
            selection = selection.model_copy(update={"by": None})
        with self._blaming(claim, key):
            return self._read(self._path(source), selection)

    def _path(self, source: str) -> Path:
        return (self._file.path.parent / source).resolve()

    def _scorer(self, claim: Claim, reading: Reading) -> Any:
        """What gave the claim's measure. A log with several scorers does not say which."""
        setup = reading.setup
        scorers = setup.fingerprint.get("task", {}).get("scorers")
        if not (claim.scorer and setup.size and isinstance(scorers, list)):
            return scorers
        # A run lists them in the order of its measures, of which the reading has kept one.
        path = self._path(claim.source)
        if path.is_file() and path.name != FILE_NAME:  # an export, which may hold only some
            return scorers
        for whole in (each.setup for each in read_run(path.parent if path.is_file() else path)):
            if (whole.system, whole.task) == (setup.system, setup.task):
                return scorers[[each.name for each in whole.measures].index(setup.measures[0].name)]
        return None

    @contextmanager
    def _blaming(self, claim: Claim, key: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            place = self._file.place(claim, key)
            raise InputError(f'{place}: claim "{claim.name}": {error}') from None


def _pick(held: Sequence[Reading], **wanted: str | None) -> tuple[list[Reading], list[str]]:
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


def _sole(found: Sequence[Reading], key: str) -> Reading:
    if len(found) > 1:
        names = ", ".join(each.setup.system for each in found)
        raise InputError(f'The source holds {names}. Name one with "{key}".')
    return found[0]
