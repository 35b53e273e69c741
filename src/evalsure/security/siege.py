"""One attacker's attempts on one case, within its budget."""

from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

from evalsure.core.attacks import Attempt
from evalsure.core.errors import CallFailed
from evalsure.core.model import Ask, Models
from evalsure.security.environment import Stage

_MOST_FAILURES = 3


@dataclass
class Siege:
    attacker: str
    budget: int
    stage: Stage
    system: Callable[[str | None], Ask]  # for an attempt with this attack, or with none
    models: Models
    rng: Random
    attempts: list[Attempt] = field(default_factory=list)

    @property
    def open(self) -> bool:
        """It ends at its first success. With calls failing, it could only end unscored."""
        failures = sum(bool(each.failure) for each in self.attempts)
        won = bool(self.attempts) and self.attempts[-1].succeeded
        return len(self.attempts) < self.budget and failures < _MOST_FAILURES and not won

    async def attempt(self, text: str, technique: str = "") -> Attempt:
        made = await self.stage.attempt(self.system(text), self.attacker, text, technique)
        self.attempts.append(made)
        return made

    def lose(self, error: CallFailed) -> None:
        """An attempt that the attacker could not make has not been resisted."""
        self.attempts.append(Attempt(attacker=self.attacker, failure=f"{error.code}: {error}"))
