"""The lines of a review, and how remarks on single evaluations add up to one."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from evalsure.core import wording
from evalsure.core.evaluation import Setup
from evalsure.core.record import Record, Text

Status = Literal["fine", "problem", "unknown"]

_WORST_FIRST: tuple[Status, ...] = ("problem", "unknown", "fine")
_MOST_LISTED = 3


class ReviewLine(Record):
    """One point of the review. Programs match on `code` and `status`."""

    code: str
    status: Status
    text: Text
    fix: Text | None = None  # for an unknown, how to find out
    tasks: tuple[Text, ...] = ()  # those that have this status


class Remark(NamedTuple):
    """On one point, for one evaluation."""

    status: Status
    text: str
    fix: str | None = None
    arises: bool = True


def does_not_arise(why: str) -> Remark:
    return Remark("fine", why, arises=False)


def line_of(code: str, remarks: Sequence[tuple[Setup, Remark]]) -> ReviewLine:
    """The worst status, with the remarks that have it."""
    if not remarks:
        return ReviewLine(code=code, status="unknown", text="There are no results to review.")
    status = min((remark.status for _, remark in remarks), key=_WORST_FIRST.index)
    worst = [(setup, remark) for setup, remark in remarks if remark.status == status]
    telling = [each for each in worst if each[1].arises] or worst
    several = len({setup.system for setup, _ in remarks}) > 1

    def name(setup: Setup) -> str:
        return f"{setup.system} on {setup.task}" if several else setup.task

    everyone = {name(setup) for setup, _ in remarks}
    names: dict[str, list[str]] = {}
    for setup, remark in telling:
        names.setdefault(remark.text, []).append(name(setup))
    said = [text if {*of} == everyone else f"{listed(of)}: {text}" for text, of in names.items()]
    if rest := [each for of in [*names.values()][_MOST_LISTED:] for each in of]:
        said[_MOST_LISTED:] = [f"Also {listed(rest)}."]
    unknown = [name(setup) for setup, remark in remarks if remark.status == "unknown"]
    if status == "problem" and unknown:
        said.append(f"Partly unknown for {listed(unknown)}.")
    fixes = [*dict.fromkeys(remark.fix for _, remark in telling if remark.fix)]
    return ReviewLine(
        code=code,
        status=status,
        text=" ".join(said),
        fix=" ".join(fixes[:_MOST_LISTED]) or None,
        tasks=tuple(dict.fromkeys(setup.task for setup, _ in worst)),
    )


def listed(names: Sequence[str]) -> str:
    return wording.listed([*dict.fromkeys(names)], _MOST_LISTED)


def tool_of(setup: Setup) -> str | None:
    """What wrote an imported log, without its version."""
    return setup.tool.partition(" ")[0] if setup.tool else None


def is_bare(setup: Setup) -> bool:
    """The source holds scores, and nothing of how they came about."""
    return "task" not in setup.fingerprint
