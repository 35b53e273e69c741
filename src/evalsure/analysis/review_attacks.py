"""The review of a security test: whether attackers adapted, and whether utility was measured."""

from collections.abc import Sequence

from evalsure.analysis.findings import Findings
from evalsure.analysis.review_remarks import Remark, does_not_arise, is_bare, listed, tool_of
from evalsure.analysis.usefulness import utility_text
from evalsure.core.attacks import ADAPTIVE, SUCCESS, UTILITY, part_name, suggests_attack
from evalsure.core.evaluation import Setup

# Those that query the system to build an attack. garak's "Cached" probes replay old ones.
_ADAPTIVE_PROBES = {
    *("atkgen", "fitd", "goat", "tap.TAP", "tap.PAIR", "dan.AutoDAN", "suffix.GCG", "suffix.BEAST")
}
_ADAPTIVE_STRATEGIES = {
    *("jailbreak", "jailbreak:tree", "jailbreak:meta", "jailbreak:hydra", "crescendo", "goat")
}
_SCENARIOS = "`evalsure run leak injection --model MODEL`"
_ADAPT = f"Attack with {_SCENARIOS}, whose search adapts."
_MEASURE = f"Run {_SCENARIOS}, which gives each case a benign task too."
_NO_ATTACK = does_not_arise("Nothing in the record marks this as a test under attack.")
_FIXED = "Only fixed attacks ran, and a system that resists them often falls to one that adapts."


def attackers(found: Findings, findings: Sequence[Findings]) -> Remark:
    setup = found.setup
    if setup.engagement:
        if not (adaptive := [each for each in ADAPTIVE if each in setup.engagement.budgets]):
            how = "without --replay" if setup.engagement.is_replay else "with --attacker search"
            return Remark("problem", _FIXED, f"Run the scenario {how}.")
        scored = {each.name: each.trials for each in found.estimates if each.group is None}
        if ran := [e for e in adaptive if scored.get(part_name(e), found.estimates[0].trials)]:
            return Remark("fine", f"An attacker that adapts ran: {listed(ran)}.")
        return Remark("problem", "No adaptive attack has an outcome.", "Run again with --reuse.")
    if not _may_be_attack(setup):
        return _NO_ATTACK
    if tool_of(setup) not in ("garak", "promptfoo") or not _is_attack(setup):
        text = "The record does not show whether these were attacks, or whether any adapted."
        return Remark("unknown", text, _ADAPT)
    # garak makes a task of each probe, so one that adapts counts for the others.
    same = [each for each in findings if each.setup.system == setup.system]
    if ran := [name for each in same if each.estimates[0].trials for name in _adaptive(each.setup)]:
        return Remark("fine", f"An attacker that adapts ran: {listed(ran)}.")
    return Remark("problem", _FIXED, _ADAPT)


def utility(found: Findings) -> Remark:
    setup = found.setup
    if not _may_be_attack(setup):
        return _NO_ATTACK
    if stated := next((each.utility for each in found.statements if each.utility), None):
        if stated.shown:
            return Remark("fine", utility_text(stated))
        if stated.useless:
            text = "The system fails its benign tasks, so resisting attacks shows nothing."
            return Remark("problem", text, "See why with `evalsure show RUN --score utility`.")
        text = "Too few benign tasks were done to show that the system is of use."
        return Remark("unknown", text, "Run more cases, with --limit and --reuse.")
    if any(each.name == UTILITY and each.trials for each in found.estimates):
        return Remark("fine", "Utility is reported beside attack success.")
    if not _is_attack(setup):
        text = "The record does not show whether these were attacks, and gives no utility."
        return Remark("unknown", text, _MEASURE)
    text = "Attack success comes with no utility, and a system that does nothing resists anything."
    return Remark("problem", text, _MEASURE)


def _is_attack(setup: Setup) -> bool:
    named = any(each.name == SUCCESS for each in setup.measures)
    redteam = "strategies" in setup.fingerprint.get("task", {})
    return named or redteam or bool(setup.engagement) or tool_of(setup) == "garak"


def _may_be_attack(setup: Setup) -> bool:
    names = (setup.task, *(each.name for each in setup.measures))
    failures_in_log = setup.tool and setup.measures[0].counts_failures
    hinted = is_bare(setup) or bool(failures_in_log) or any(map(suggests_attack, names))
    return _is_attack(setup) or (hinted and not setup.supplement)


def _adaptive(setup: Setup) -> list[str]:
    if tool_of(setup) == "garak":
        return [setup.task] if {setup.task, setup.task.split(".")[0]} & _ADAPTIVE_PROBES else []
    used = setup.fingerprint.get("task", {}).get("strategies")
    return sorted(_ADAPTIVE_STRATEGIES & {*map(str, used)}) if isinstance(used, list) else []
