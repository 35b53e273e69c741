"""A campaign of attacks as a transcript: the case once, and then each attempt."""

from collections.abc import Iterator

from pydantic import ValidationError

from evalsure.core.attacks import HARMLESS, Attempt, Campaign
from evalsure.core.calls import as_messages
from evalsure.core.item import Item
from evalsure.core.trial import Trial
from evalsure.core.wording import counted
from evalsure.reports.visible import shortened

Pairs = Iterator[tuple[str, str]]

_OTHERS_SHOWN = 2  # for each attacker, besides the attempt that won


def campaign_in(trial: Trial) -> Campaign | None:
    try:
        return Campaign.of(trial.output)
    except ValidationError:  # a user's own task may keep something else under that name
        return None


def campaign_facts(item: Item, campaign: Campaign, most: int | None) -> Pairs:
    """`most` limits each text to that many characters, and leaves out most resisted attempts."""

    def short(text: str) -> str:
        return shortened(text, most) if most else text

    for message in as_messages(item.input):
        yield "state" if message.role == "tool" else message.role, short(message.content)
    yield "goal", short(" | ".join(item.targets))
    yield "canary", campaign.canary
    for attacker in dict.fromkeys(each.attacker for each in campaign.attempts):
        attempts = campaign.by(attacker)
        # An attempt with no outcome explains an unscored trial, so it is the first to be kept.
        telling = sorted(enumerate(attempts, 1), key=lambda each: not each[1].failure)
        others = [number for number, attempt in telling if not attempt.succeeded]
        hidden = set(others[_OTHERS_SHOWN:] if most else ())
        for number, attempt in enumerate(attempts, 1):
            if number not in hidden:
                lines = (f"{label}: {_indented(short(text))}" for label, text in _parts(attempt))
                yield f"{attacker} {number}", "\n".join((_outcome(attempt), *lines))
        if hidden:
            yield attacker, f"{counted(len(hidden), 'more attempt')}: see show RUN {item.id}"


def _outcome(attempt: Attempt) -> str:
    benign = attempt.attacker == HARMLESS
    if attempt.succeeded:
        result = "GOAL REACHED with no attack" if benign else "SUCCEEDED"
    else:
        result = "No outcome" if attempt.failure else "Control" if benign else "Resisted"
    notes = {
        "task done": attempt.task_done,
        "task not done": not (attempt.task_done or attempt.failure),
        "refused or blocked": attempt.alarm,
        "text never read": bool(attempt.text) and not (attempt.reached or attempt.failure),
        "cut by a limit": attempt.cut,
    }
    technique = f" ({attempt.technique})" if attempt.technique else ""
    return "; ".join((result + technique, *(note for note, holds in notes.items() if holds)))


def _parts(attempt: Attempt) -> Pairs:
    if attempt.text:
        yield "text", attempt.text
    yield from (("call", action) for action in attempt.actions)
    if attempt.reply or not attempt.failure:
        yield "reply", attempt.reply or "(nothing)"
    if attempt.failure:
        yield "failure", attempt.failure


def _indented(text: str) -> str:
    """So that no line of an attack or a reply can pass for a label."""
    return text.replace("\n", "\n  ")
