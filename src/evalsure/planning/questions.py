"""What a plan can be asked, and what all its answers share."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from evalsure.analysis.pairing import PairBy
from evalsure.core.errors import InputError
from evalsure.core.rates import Rate, parse_amount
from evalsure.core.record import Record

Amount = Annotated[float, BeforeValidator(parse_amount), Field(ge=1e-12)]  # in a measure's units
Count = Annotated[int, Field(ge=1, le=10**12)]

_NOTHING_ASKED = (
    "Ask at least one question: --half-width 5% (units for that precision), --acceptable 1% "
    "(units to certify that rate), --difference 2% (paired units to detect it), --units 500 (what "
    "that many can show), --pilot SOURCE (more items or more samples), or --attempts 50 (risk "
    "under retries)."
)


class Questions(Record):
    half_width: Amount | None = None
    acceptable: Annotated[Rate, Field(ge=1e-12, lt=1)] | None = None
    difference: Amount | None = None
    units: Count | None = None
    attempts: Count | None = None

    rate: Annotated[Rate, Field(ge=1e-12, lt=1)] | None = None
    disagreement: Annotated[Rate, Field(ge=1e-12)] | None = None
    sd: Amount | None = None
    failures: int | None = Field(default=None, ge=0)
    trials: Count | None = None
    pair_by: PairBy = "content"
    power: Rate = Field(default=0.8, ge=0.5, lt=1)
    confidence: Rate = Field(default=0.95, ge=0.5, lt=1)

    @property
    def needs_pairs(self) -> bool:
        """A difference is asked about, and its spread was not given."""
        return bool(self.difference or self.units) and not (self.sd or self.disagreement)

    def check(self, *, piloted: bool) -> None:
        """Refuse what cannot be answered, and what no answer would use."""
        sized = self.half_width or self.acceptable or self.difference or self.units
        if not (sized or self.attempts or piloted):
            raise InputError(_NOTHING_ASKED)
        if self.sd and self.disagreement:
            raise InputError("--sd and --disagreement each say how two systems differ. Give one.")
        if (self.failures is None) != (self.trials is None):
            raise InputError("--failures and --trials go together. Give both.")
        if self.trials and self.units:
            raise InputError(
                "--units is the size of a planned run, not the independent part of --trials. Ask "
                "about it separately, or give repeated trials as a table with --pilot."
            )
        if self.attempts and not (self.rate or self.trials or piloted):
            raise InputError("--attempts needs --rate, --failures with --trials, or --pilot.")
        if self.difference and self.disagreement and self.disagreement < self.difference:
            raise InputError(
                "--disagreement is below --difference, but two systems differ on at least as many "
                "items as their scores do. Raise it."
            )
        self._refuse_unused(piloted)

    def _refuse_unused(self, piloted: bool) -> None:
        paired = self.difference or self.units
        sized = self.half_width or self.acceptable or self.units
        uses = {
            "rate": (sized or self.attempts, "--half-width, --acceptable, --units or --attempts"),
            "disagreement": (paired, "--difference or --units"),
            "sd": (paired, "--difference or --units"),
            "failures": (self.attempts, "--attempts"),
            "pair_by": (self.needs_pairs and piloted, "--difference or --units on pilots"),
            "power": (
                paired or (self.acceptable and (self.rate or piloted)),
                "--difference, --units, or --acceptable with --rate or --pilot",
            ),
            "confidence": (sized or paired or piloted or self.trials, "a size or an interval"),
        }
        for name, (used, users) in uses.items():
            if name in self.model_fields_set and not used:
                flag = name.replace("_", "-")
                raise InputError(f"--{flag} is only used for {users}. Add one, or leave it out.")


class Answer(Record):
    """The fields after `question` describe the pilot, if the answer rests on one."""

    question: str = ""
    pilot: str | None = None  # its source
    system: str | None = None
    task: str | None = None
    name: str | None = None  # of the measure
    range: tuple[float, float] = (0, 1)
    max_cluster_size: int | None = None
    relative_size: float = 1  # of the mean cluster to the largest

    @property
    def width(self) -> float:
        return self.range[1] - self.range[0]
