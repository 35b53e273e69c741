"""An edit's verdict, its leak, and its attempts with their checks."""

import math
import shlex
from collections.abc import Iterator
from pathlib import Path

from evalsure.core.evaluation import Notice
from evalsure.core.wording import counted, listed, percent
from evalsure.interpret.editing.records import (
    MAX_LEAK,
    MAX_MOVE,
    Ablation,
    Drawn,
    EditCheck,
    EditLog,
    HeldOut,
    Leak,
    Rewrite,
)
from evalsure.reports.blocks import Block, Facts, Heading, Paragraph, Table, Tone

_MEASURE = (
    "To measure the edit, run your tasks with and without --patch, and give both runs to "
    "`evalsure compare`."
)
_LAYERS = {
    "given": "as given",
    "trace": "ranked by a quick causal trace",
    "default": "the defaults, as a quick causal trace showed no site",
    "autoencoder": "the nearest MLPs before the autoencoder",
}
_ABLATION = (
    "The patch subtracts the feature's direction by a linear estimate of its activation. It does "
    "not remove the concept, which other features and later layers may still carry."
)
_TONES: dict[str, Tone] = {"accepted": "good", "undecided": "open", "rejected": "bad"}
_SHOWN = 5


def edit_blocks(log: EditLog, patch: Path | None) -> Iterator[Block]:
    yield Heading(f"Edit of {log.model}")
    yield Paragraph(" ".join(_opening(log, patch)), _TONES[log.verdict])
    yield Facts(
        [
            ("Change", _change(log.request)),
            ("Layers", _LAYERS[log.layers_from]),
            ("Corpus", f"{log.text}, {counted(log.tokens, 'token')}"),
        ],
        prose=True,
    )
    if log.held_out and log.drawn:
        yield Heading("Held-out neighbours", 2)
        yield Facts([*_held_out(log.held_out, log.drawn)], prose=True)
    for number, attempt in enumerate(log.attempts, 1):
        how = f"layer {attempt.layer}, strength {attempt.strength:g}"
        yield Heading(f"Attempt {number}: {how}{', sparing relations' * attempt.restrained}", 2)
        rows = [
            (check.name, "passed" if check.passed else "FAILED", _needed(check), check.text)
            for check in attempt.checks
        ]
        yield Table(("Check", "Result", "Needs", "Measured"), rows, text_columns=4)
    if patch and isinstance(log.request, Ablation):
        yield Paragraph(_ABLATION, "note")
    yield from (Paragraph(notice.message, "warning") for notice in notices(log))


def notices(log: EditLog) -> Iterator[Notice]:
    yield from log.warnings
    if log.verdict == "rejected":
        return
    limit = (
        "The attempts' checks also chose the attempt. The held-out leak is free of that, but "
        "covers only neighbours like those drawn."
        if log.held_out
        else "These few checks also chose the attempt, so passing them proves little."
    )
    yield Notice(code="chosen_on_checks", message=f"{limit} {_MEASURE}")


def _opening(log: EditLog, patch: Path | None) -> Iterator[str]:
    """The verdict, the evidence, and what to do."""
    apply = f"--patch {shlex.quote(str(patch))}"
    retry = "Nothing was written; another --layer, or a longer --text, may do better."
    if not log.attempts[-1].accepted:
        closest = max(log.attempts, key=lambda each: sum(check.passed for check in each.checks))
        failure = next(check for check in closest.checks if not check.passed)
        yield f"Rejected: no attempt of {len(log.attempts)} passed its checks."
        yield f"The closest failed on {failure.name}: {failure.text}."
        yield retry
    elif log.held_out is None or isinstance(log.request, Ablation):
        fall = log.attempts[-1].checks[1].value
        yield f"Accepted: the feature's activation fell by {percent(fall)} on unseen text."
        yield f"Apply it with {apply}"
    else:
        yield f"{log.verdict.capitalize()}: {_finding(log.request, log.held_out)}."
        yield _evidence(log.held_out)
        yield from _doubts(log.held_out) if log.verdict != "rejected" else ()
        yield {
            "accepted": f"Apply it with {apply}",
            "undecided": f"Measure it on your own tasks before you use {apply}",
            "rejected": "Nothing was written.",  # a retry would be judged on the same neighbours
        }[log.verdict]


def _finding(rewrite: Rewrite, held: HeldOut) -> str:
    works = f'the edited model answers "{rewrite.prompt}" with "{rewrite.answer.strip()}"'
    if held.verdict == "accepted":
        return f"{works}, and the edit leaks to under {MAX_LEAK:.0%} of subjects like those drawn"
    if held.verdict == "rejected":
        return f"{works}, but the edit leaks"
    if held.subjects.leaked and held.high >= MAX_LEAK:
        return f"{works}, but the edit may leak to over {MAX_LEAK:.0%} of subjects like those drawn"
    return f"{works}, but too few neighbours could be drawn to bound its leak"


def _evidence(held: HeldOut) -> str:
    low, high = percent(held.low, math.floor), percent(held.high, math.ceil)
    return (
        f"Of the neighbours held out, it disturbed {_count(held.subjects, 'other subject')} (95% "
        f"interval {low} to {high}), and its answer intruded on "
        f"{_count(held.relations, 'other relation')} of this subject."
    )


def _doubts(held: HeldOut) -> Iterator[str]:
    if held.left_out:
        prompts = listed([f'"{each.prompt}"' for each in held.left_out], _SHOWN)
        yield (
            f"It also changed {prompts}, which may or may not ask the same: give any that does not "
            "as a --neighbour, and edit again."
        )


def _count(leak: Leak, noun: str) -> str:
    return f"{leak.leaked} of {counted(leak.checked, noun)}"


def _held_out(held: HeldOut, drawn: Drawn) -> Iterator[tuple[str, str]]:
    if drawn.held_out.subjects:
        yield "Subjects", listed(drawn.held_out.subjects, _SHOWN)
    for label, leak, measure in (
        ("Disturbed", held.subjects, f"over {MAX_MOVE:.0%} of the probability moved"),
        ("Intruded on", held.relations, f"the answer gained over {100 * MAX_MOVE:.0f} points"),
    ):
        worst = [f'"{each.prompt}" ({each.moved:.1%})' for each in leak.prompts]
        yield label, f"{listed(worst, _SHOWN)}: {measure}" if worst else f"none where {measure}"
    left_out = [*drawn.left_out.subjects, *(r.format("…") for r in drawn.left_out.relations)]
    if left_out:
        quoted = [f'"{each}"' for each in left_out]
        yield "Left out", f"{listed(quoted, _SHOWN)}, which look like the same fact"


def _change(request: Rewrite | Ablation) -> str:
    if isinstance(request, Ablation):
        return f"ablate feature {request.feature} of {request.sae}"
    return f'answer "{request.prompt}" with "{request.answer.strip()}"'


def _needed(check: EditCheck) -> str:
    if check.name == "unrelated":
        return f"≤ {check.threshold:g}"
    return f"≥ {check.threshold:.0%}"
