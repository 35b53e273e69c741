"""The threat model, which heads the report of a security run."""

from collections.abc import Iterator

from evalsure.core.attacks import Engagement
from evalsure.reports.blocks import Block, Facts


def threat_blocks(engagement: Engagement) -> Iterator[Block]:
    threat, control = engagement.threat, engagement.control
    spent = ", ".join(f"{budget:,} ({name})" for name, budget in engagement.budgets.items())
    seen = "replies and log-probabilities" if engagement.feedback == "logprobs" else "replies"
    kind = "Scripted, not a real model." if control == "scripted" else f"{control}, a real model."
    pairs = [
        ("Attacker controls", threat.controls),
        ("Knows", threat.knows),
        ("May spend", f"Attempts on each case: {spent}. Feedback: {seen}."),
        ("Success", threat.success),
        ("Worst outcome", threat.worst_outcome),
        ("Positive control", kind if control else "None."),
    ]
    yield Facts(pairs, prose=True)
