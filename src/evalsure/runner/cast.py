"""The models of a run: the system under test with its defences, and others in their roles."""

from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

from evalsure.core.errors import InputError
from evalsure.core.hashing import digest
from evalsure.core.model import Fingerprint, Model
from evalsure.models.defences import Defence
from evalsure.runner.caller import Role

TARGET = "target"


@dataclass
class Cast:
    target: Model
    defences: Sequence[Defence] = ()
    others: Mapping[str, Model] = field(default_factory=dict)  # by role; one may be the target
    label: str = ""  # tells it from another system of its name
    _opened: dict[int, Fingerprint] = field(default_factory=dict)

    @property
    def system(self) -> str:
        name = " + ".join((self.target.name, *(each.name for each in self.defences)))
        return f"{name} ({self.label})" if self.label else name

    @property
    def changes_unseen(self) -> bool:
        return self.target.changes_unseen

    @property
    def concurrency(self) -> int:
        return 1 if "person" in self.others else self.target.concurrency

    @property
    def fingerprints(self) -> dict[str, Fingerprint]:
        """The system's, as "model", and then the others' by role."""
        own = self._opened[id(self.target)]
        if self.defences:
            own = {**own, "defences": [each.identity for each in self.defences]}
        return {"model": own} | {role: self._opened[id(m)] for role, m in self.others.items()}

    def journal_key(self, model: Model) -> str:
        """Without the defences: runs that differ only in those share the calls that they can."""
        return digest(self._opened[id(model)])

    async def open(self, stack: AsyncExitStack) -> None:
        for model in (self.target, *self.others.values()):
            if id(model) not in self._opened:
                stack.push_async_callback(model.close)
                self._opened[id(model)] = await model.open()
        for role, model in self.others.items():
            if not await model.supports("chat"):
                raise InputError(
                    f"{model.name} cannot be the {role}, which needs chat messages. Use a model "
                    "with a chat template."
                )

    async def roles(self, sampling: Mapping[str, object], *, text_tools: bool) -> list[Role]:
        """The target first. A control is run as the target is, but undefended."""
        key = self.journal_key
        found = [Role(TARGET, self.target, key(self.target), sampling, self.defences, text_tools)]
        for name, model in self.others.items():
            is_control = name == "control"
            in_text = is_control and (text_tools or not await model.supports("tools"))
            found.append(Role(name, model, key(model), sampling if is_control else {}, (), in_text))
        return found
