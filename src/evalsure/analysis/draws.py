"""How an evaluation's replies were drawn, as far as its record shows."""

from dataclasses import dataclass

import numpy as np

from evalsure.analysis.scored import Reading
from evalsure.core.evaluation import Setup

_SCRIPTS = ("file://", "python:", "exec:")  # promptfoo's providers that are the user's own code


@dataclass(frozen=True)
class Draws:
    prompts: int  # with a score
    single: int  # those of them with one scored sample
    generated: bool  # False if the model only gave likelihoods
    temperature: float | None  # the highest that applied; None if that is unknown
    doubt: str = ""  # why it is unknown


def draws_of(reading: Reading) -> Draws:
    sheet, tally, setup = reading.sheet, reading.tally, reading.setup
    rows = sheet.rows()
    unscored = np.logical_and.reduce([np.isnan(each[rows]) for each in sheet.values.values()])
    samples = np.bincount(sheet.item[rows[~unscored]])
    if setup.size and setup.size.samples == 1:  # the variants of an item are not its samples
        samples = np.minimum(samples, 1)
    generated = tally.hottest is not None or not tally.asked_likelihoods
    applied = _in_log(setup) if setup.tool else _in_run(setup, tally.hottest)
    known = (None, applied) if isinstance(applied, str) else (applied, "")
    return Draws(int((samples > 0).sum()), int((samples == 1).sum()), generated, *known)


def _in_run(setup: Setup, asked: float | None) -> float | str:
    """The temperature, or why it is unknown."""
    backend = setup.fingerprint.get("model", {}).get("backend")
    if backend == "function":
        return "no temperature reaches a function"
    if backend is None or asked is None:
        return "the source records no temperature"
    if not asked and setup.fingerprint.get("observed", {}).get("temperature"):
        return "the server refused temperature 0"
    return asked


def _in_log(setup: Setup) -> float | str:
    settings = setup.fingerprint.get("settings", {})
    stated, samples = settings.get("temperature"), settings.get("do_sample")
    if str(setup.fingerprint.get("model", {}).get("name")).startswith(_SCRIPTS):
        return "the log does not show what temperature the provider's script used"
    if not isinstance(stated, int | float):
        return 0 if samples is False else "the log records no temperature"
    if samples is not None and bool(stated) != samples:
        return "the log's temperature and do_sample disagree"
    return stated
