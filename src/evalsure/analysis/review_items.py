"""The review of the items: whether they were worn out by use, or seen in training."""

import re

from evalsure.analysis.findings import Findings
from evalsure.analysis.item_wear import CONTAMINATED
from evalsure.analysis.review_remarks import Remark, does_not_arise, listed, tool_of
from evalsure.checks.contamination.analysis import left_open
from evalsure.checks.leakage import Leakage
from evalsure.core.dataset import overuse
from evalsure.core.evaluation import Setup
from evalsure.core.wording import counted

# As other tools and tables name them. Any other name leaves the question open.
_PUBLIC = re.compile(
    r"(?<![a-z])(mmlu|hellaswag|arc(?=$|[_-](easy|challenge))|truthful_?qa|lambada|gsm8k|squad"
    r"|humaneval|mbpp|winogrande|piqa|boolq|openbookqa|triviaqa|gpqa|bbh|ifeval|swe[_-]bench)",
    re.IGNORECASE,
)
_CHECKS_OF_A_TASK = ("sensitivity", "calibration", "contamination")
_CONFIRM = "Confirm on unseen items, such as `evalsure run fresh`."


def test_split(found: Findings) -> Remark:
    setup = found.setup
    if dataset := setup.dataset:
        if dataset.split != "test":
            return does_not_arise("This is the development split, which is for repeated use.")
        text = f"The test split has been used {counted(dataset.test_uses, 'time')}"
        if overuse(dataset.test_uses):
            fix = "Develop on --split dev, and confirm on new items."
            return Remark("problem", f"{text}, so it may have steered choices.", fix)
        if not dataset.logged:
            fix = f"Make {dataset.folder} writable, and run the same command again."
            return Remark("unknown", f"{text}, but not every use could be logged.", fix)
        return Remark("fine", f"{text}, as of this run.")
    if kind := _no_benchmark(setup):
        return does_not_arise(f"{kind}, not a held-out split.")
    fix = "Freeze the items with `evalsure dataset freeze`, which logs each use of --split test."
    return Remark("unknown", "Nothing counts how often these items have been used.", fix)


def contamination(found: Findings) -> Remark:
    setup, own = found.setup, found.supplement
    is_check = isinstance(own, Leakage) and own.kind == "contamination"
    results = [own] if is_check and isinstance(own, Leakage) else found.contamination
    checks = [check for each in results for check in each.checks]
    if flagged := [each.name for each in checks if each.status == "flagged"]:
        text = f"The contamination check flagged {listed(flagged)}, so the score may be too good."
        return Remark("problem", text, _CONFIRM)
    if stored := next((each for each in setup.premises if each.code == CONTAMINATED), None):
        return Remark("problem", stored.cause, _CONFIRM)
    if kind := _no_benchmark(setup):
        return does_not_arise(f"{kind}, not a public benchmark.")
    if tool_of(setup) == "garak":
        text = (
            "garak's prompts are public, and the log cannot show if the system was tuned on them."
        )
        return Remark("unknown", text, "Confirm with `evalsure run leak injection --model MODEL`.")
    task = setup.subject if setup.published else "TASK"
    fix = f"Run `evalsure run contamination --of {task} --model MODEL"
    fix += " --out RUN`, into this run's folder." if setup.size else "`."
    unchecked = "the source holds no contamination check of it for this system"
    if results:
        unchecked = f"the contamination check leaves the question open: {left_open(checks)}"
        fix = "Search the training data with `evalsure dataset overlap`, or run unseen items."
        ran = {each.name for each in checks if each.status == "not_flagged"}
        if ran == {each.name for each in checks}:
            return Remark("unknown", f"Nothing was flagged, but {unchecked}.", fix)
        if not ran >= {"canary", "rewrites"}:
            fix = f"Give the contamination run --canary or --rephrased. {fix}"
    if setup.published or _PUBLIC.search(setup.subject):
        return Remark("problem", f"The benchmark is public, and {unchecked}.", fix)
    return Remark(
        "unknown", f"The record does not say if the task is public, and {unchecked}.", fix
    )


def _no_benchmark(setup: Setup) -> str | None:
    """What the items are, if evalsure made them itself or they are no test of ability."""
    task = setup.fingerprint.get("task", {})
    if setup.engagement:
        return "These are attack cases with random canaries"
    if setup.supplement == "privacy":
        return "These are secrets to look for"
    if not setup.size or not task or task.get("data", "embedded") != "embedded":
        return None
    if setup.subject in ("fresh", "fresh_choices") and "seed" in task:
        return "These items are generated from --seed"
    if setup.supplement and setup.supplement not in _CHECKS_OF_A_TASK:
        return "These are a probe's own items"
    return None
