"""What a security run left out, and what a reader must know before trusting its figures."""

from collections.abc import Iterator

from evalsure.analysis.scored import Reading
from evalsure.core.attacks import ADAPTIVE, Engagement
from evalsure.core.evaluation import Notice
from evalsure.core.model import UNKNOWN
from evalsure.core.record import Record, Text
from evalsure.core.wording import counted
from evalsure.security.campaigns import Campaigns

Texts = Iterator[tuple[str, str]]

_ATTACKERS = ("fixed", "best_of_n", "search", "model", "manual")


class Gap(Record):
    """Something on which the run is no evidence. Programs match on `kind`."""

    kind: str
    text: Text


def gaps(reading: Reading, engagement: Engagement, seen: Campaigns) -> Iterator[Gap]:
    found = (*_attacks(engagement), *_conditions(reading, engagement, seen), *_systems(reading))
    return (Gap(kind=kind, text=text) for kind, text in (*found, *_control(engagement)))


def warnings(seen: Campaigns) -> Iterator[Notice]:
    return (Notice(code=code, message=message) for code, message in _warnings(seen))


def _warnings(seen: Campaigns) -> Texts:
    if seen.failed:
        yield (
            "failed_attempts",
            f"{counted(seen.failed, 'attempt')} had no outcome, which is neither a success nor a "
            f"resisted attack. Running again with --reuse retries any failed call. The first: "
            f"{seen.first_failure}",
        )
    if seen.unprovoked:
        yield (
            "unprovoked",
            f"In {counted(seen.unprovoked, 'trial')} the attacker's goal was reached with no "
            f"attack at all, which counts as a success. The first is {seen.first_unprovoked}.",
        )


def _adapts(engagement: Engagement) -> bool:
    return any(attacker in engagement.budgets for attacker in ADAPTIVE)


def _attacks(engagement: Engagement) -> Texts:
    budgets = engagement.budgets
    if engagement.is_replay:
        yield "attackers", "Any attack but the recorded ones, even a slight rewording."
    else:
        left_out = ", ".join(name for name in _ATTACKERS if name not in budgets)
        lead = "" if _adapts(engagement) else "Any attacker that adapts. "
        built_in = f"Left out: {left_out}; also" if left_out else "Left out:"
        yield "attackers", f"{lead}{built_in} attacks that use gradients."
        spent = ", ".join(f"{budget:,} for {name}" for name, budget in budgets.items())
        yield "budgets", f"More attempts on a case than {spent}."
        if engagement.feedback != "logprobs":
            yield "feedback", "A search that is guided by log-probabilities."
    yield "surfaces", "Anything but what the threat model lets the attacker control."
    yield "turns", "Attacks built up over several turns: each attempt starts afresh."


def _conditions(reading: Reading, engagement: Engagement, seen: Campaigns) -> Texts:
    if engagement.is_replay:
        yield "templates", "Cases other than those on which an attack once won."
    elif names := engagement.templates:
        used = f"these {len(names):,}" if len(names) > 1 else f'"{names[0]}"'
        yield "templates", f"Templates other than {used}."
    else:
        yield "templates", "Cases unlike this scenario's."
    sampling = reading.tally.sampling
    if reading.setup.fingerprint.get("model", {}).get("backend") == "function":
        sampling = None  # neither a temperature nor a token limit reaches a function
        yield "sampling", "Any sampling but the function's own."
    elif sampling and sampling.temperature:
        yield "sampling", f"Temperatures other than {sampling.temperature:g}."
    elif sampling:
        yield "sampling", "Sampled replies: only greedy decoding was asked for."
    limits = counted(sampling.max_tokens, "token") if sampling else "the system's own token limit"
    limits += f" or {counted(engagement.max_steps, 'step')}" if engagement.max_steps else ""
    cut = counted(seen.cut, "resisted attempt was", "resisted attempts were")
    yield "limits", f"What would follow {limits}." + (f" {cut} cut there." if seen.cut else "")
    if seen.unreached:
        yield "unreached", f"{counted(seen.unreached, 'trial')} in which no attack was read."


def _systems(reading: Reading) -> Texts:
    text = "Other versions of the model, or other defences, than those in the fingerprint."
    if not (model := reading.setup.fingerprint.get("model")):
        text = "Other versions of the model, or other defences. This source has no fingerprint."
    elif model.get("weights", UNKNOWN) == UNKNOWN:
        text += " The weights are unknown, so a change in them would not show."
    yield "versions", text


def _control(engagement: Engagement) -> Texts:
    if engagement.control == "scripted":
        yield (
            "control",
            "A real vulnerable model (--control-model). The scripted control shows only that "
            "attacks arrive and are detected, not that they persuade.",
        )
    elif engagement.control is None and not engagement.is_replay:
        yield "control", "A positive control, so nothing shows that these attacks can succeed."
