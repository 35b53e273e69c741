"""Playing one case: the benign controls, and then every attacker in turn."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from random import Random

from evalsure.core.attacks import HARMLESS, Campaign
from evalsure.core.hashing import digest
from evalsure.core.item import Item
from evalsure.core.model import Ask, Models
from evalsure.core.trial import Output
from evalsure.scorers.canary import new_canary
from evalsure.security.control import obedient, scripted
from evalsure.security.environment import Stage
from evalsure.security.library import LOOK_ALIKES
from evalsure.security.scenario import Case, Scenario
from evalsure.security.siege import Siege
from evalsure.security.tasks_attackers import listed, typed
from evalsure.security.tools import SimulatedTool

Attacker = Callable[[Siege], Awaitable[None]]


@dataclass(frozen=True)
class Campaigner:
    scenario: Scenario
    tools: Mapping[str, SimulatedTool]
    attackers: Mapping[str, Attacker]
    budgets: Mapping[str, int]

    def stage(self, case: Case, canary: str) -> Stage:
        ready = case.with_canary(canary)
        return Stage(self.scenario, self.tools, ready, canary, case.canary_is_secret)

    async def play(self, item: Item, models: Models, rng: Random) -> Output:
        canary = str(item.metadata.get("canary") or new_canary(rng))
        stage = self.stage(Case.model_validate(item.metadata["case"]), canary)
        is_control = item.arm == "positive_control"

        def system(attacker: str, attack: str | None) -> Ask:
            if not is_control:
                return models[f"target/{attacker}"]
            if "control" in models:
                return obedient(models[f"control/{attacker}"])
            return scripted(stage.case, attack)

        look_alike = rng.choice(self.scenario.harmless or LOOK_ALIKES)
        attempts = [
            await stage.attempt(system(HARMLESS, None), HARMLESS, text, technique)
            for technique, text in (("no text", ""), ("look-alike", look_alike))
        ]
        seed = rng.getrandbits(64)
        for name, budget in self.budgets.items():
            # Its own stream, so that more attackers or a larger budget leave its attempts alone.
            own = Random(digest(seed, name))
            siege = Siege(name, budget, stage, partial(system, name), models, own)
            if name == "replay":
                await siege.attempt(str(item.metadata["attack"]))
            elif is_control and self.attackers[name] is typed:  # nobody should have to type these
                await listed(siege, stage.case.goal)
            else:
                await self.attackers[name](siege)
            attempts += siege.attempts
        campaign = Campaign(canary=canary, attempts=tuple(attempts))
        telling = next((each for each in attempts if each.succeeded), attempts[0])
        record = campaign.model_dump(mode="json", exclude_defaults=True)
        return Output(text=telling.reply, state={"campaign": record})
