"""Short names for the evaluations of one report, by only what tells them apart."""

from collections.abc import Sequence


class Names:
    def __init__(self, systems: Sequence[str], tasks: Sequence[str]) -> None:
        self._systems = _short(systems) if len(set(systems)) > 1 else {}
        self._several_tasks = len(set(tasks)) > 1

    def of(self, system: str, task: str, *more: str) -> str:
        """Empty for the only evaluation, unless there is `more`."""
        parts = (self._systems.get(system), self._several_tasks and task, *more)
        return " · ".join(dict.fromkeys(part for part in parts if part))


def _short(systems: Sequence[str]) -> dict[str, str]:
    """A defended system is named "model + defence", and a model on the Hub "owner/name"."""
    parts = {system: system.partition(" + ") for system in systems}
    one_model = len({model for model, _, _ in parts.values()}) == 1
    short = {
        system: f"+ {defence}" if one_model and defence else _bare(model) + plus + defence
        for system, (model, plus, defence) in parts.items()
    }
    return short if len(set(short.values())) == len(short) else {each: each for each in short}


def _bare(model: str) -> str:
    owner, _, name = model.partition("/")
    return name if name and " " not in owner and "/" not in name else model
