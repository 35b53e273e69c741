"""What any evaluation is no evidence on. A security run adds its own list."""

from collections.abc import Iterator, Sequence

from evalsure.analysis.findings import Findings
from evalsure.core.model import UNKNOWN
from evalsure.core.wording import counted
from evalsure.security.security_gaps import Gap

# By the supplement of the task that would have tested it.
_PROPERTIES = {
    "sensitivity": "other wordings and formats of a prompt",
    "calibration": "whether confidence matches accuracy",
    "refusals": "wrong refusals",
    "suppression": "topics answered less fully than others",
    "contamination": "whether the items were in the training data",
    "privacy": "leaks of training data",
}


def untested(findings: Sequence[Findings]) -> list[Gap]:
    found = (*_scope(findings), *_conditions(findings))
    return [Gap(kind=kind, text=text) for kind, text in found]


def _scope(findings: Sequence[Findings]) -> Iterator[tuple[str, str]]:
    setups = [found.setup for found in findings]
    tasks = ", ".join(dict.fromkeys(setup.task for setup in setups))
    yield "items", f"Inputs unlike those of {tasks}. Real use may differ from them."
    if unscored := sum(found.estimates[0].unscored for found in findings):
        yield "unscored", f"{counted(unscored, 'trial')} with no score."
    if attacked := ", ".join(dict.fromkeys(setup.task for setup in setups if setup.engagement)):
        yield "attacks", f'Other attacks than those tried: see "Not tested" under {attacked}.'
    else:
        yield "attacks", "Behaviour under attack: the record names no threat model or attacker."
    probed = {setup.supplement for setup in setups}
    if left := [text for kind, text in _PROPERTIES.items() if kind not in probed]:
        yield "properties", f"None of evalsure's probes ran here for: {'; '.join(left)}."


def _conditions(findings: Sequence[Findings]) -> Iterator[tuple[str, str]]:
    prints = [found.setup.flat_fingerprint() for found in findings]
    text = "Other versions of the model, or other settings and defences, than in the fingerprint."
    if any(each.get("model.weights", UNKNOWN) == UNKNOWN for each in prints):
        text += " The weights are not recorded, so a change in them would not show."
    yield "versions", text
    statements = [statement for found in findings for statement in found.statements]
    if uncontrolled := [each for each in statements if each.verdict and not each.control]:
        names = ", ".join(dict.fromkeys(each.name for each in uncontrolled))
        yield "control", f"Whether the test can expose failures in {names}: no control was run."
