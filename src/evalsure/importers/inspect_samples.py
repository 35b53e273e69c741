"""One sample of an Inspect log, as a trial."""

from collections.abc import Iterator
from typing import Any

from evalsure.core.calls import StopReason
from evalsure.core.item import LETTERS, Item
from evalsure.core.secrets import without_secrets
from evalsure.core.trial import Failure, Output, Score, Trial
from evalsure.files.cells import to_boolean, to_text
from evalsure.importers.collector import category_in, is_number
from evalsure.importers.prompts import prompt_of, text_of, texts_of
from evalsure.importers.records import Json

_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}  # correct, partial, incorrect, no answer
_STOPS: dict[str, StopReason] = {
    "stop": "stop",
    "max_tokens": "length",
    "model_length": "length",
    "tool_calls": "tool_calls",
    "content_filter": "refusal",
}
# Limits on tokens and messages are part of a task. These depend on the machine or its operator.
_INTERRUPTIONS = {"time": "timeout", "working": "timeout", "operator": "interrupted"}
_ATTACHMENT = "attachment://"


def trial_of(sample: Json, place: str, unreadable: set[str]) -> Trial:
    """Adds to `unreadable` the measures whose score is not a number."""
    item, repeat = _item(sample, place), sample["epoch"] - 1
    choices = (sample.get("output") or {}).get("choices")
    output = None
    if choices:
        content = _resolved(choices[0]["message"]["content"], sample)
        if isinstance(content, list):
            content = [part for part in content if part.get("type") != "reasoning"]
        stop = _STOPS.get(choices[0].get("stop_reason"), "unknown")
        output = Output(text=text_of(content), stop_reason=stop)
    if found := _failure(sample, answered=bool(choices)):
        failure = Failure(code=found[0], message=without_secrets(found[1]), transient=False)
        return Trial(item=item, repeat=repeat, status="failed", output=output, failure=failure)
    scores = {}
    for name, value, score in _values(sample):
        try:
            number = _number(value)
        except ValueError:
            unreadable.add(name)
            continue
        reason = to_text(_resolved(score.get("explanation"), sample))
        if output and reason.strip() == output.text.strip():  # many scorers only echo the reply
            reason = ""
        scores[name] = Score(
            value=number,
            reason=reason or ("Inspect recorded no score." if number is None else ""),
            answer=to_text(score.get("answer")) or None,
            unparseable=value == "N",
        )
    return Trial(item=item, repeat=repeat, output=output, scores=scores)


def _item(sample: Json, place: str) -> Item:
    written, choices = _resolved(sample["input"], sample), texts_of(sample.get("choices"))
    if len(choices) > len(LETTERS):
        choices = (to_text(sample["choices"]),)
    targets, metadata = texts_of(sample.get("target")), sample.get("metadata") or {}
    return Item(
        id=sample["id"],
        input=prompt_of(written),
        choices=choices,
        target=targets[0] if len(targets) == 1 else targets or None,
        category=category_in(metadata),
        metadata=metadata,
        origin=place,
    )


def _resolved(value: Any, sample: Json) -> Any:
    """Inspect stores long texts and images once, and refers to them."""
    if isinstance(value, list):
        return [_resolved(each, sample) for each in value]
    if isinstance(value, dict):
        return {key: _resolved(each, sample) for key, each in value.items()}
    if isinstance(value, str) and value.startswith(_ATTACHMENT):
        return sample.get("attachments", {}).get(value.removeprefix(_ATTACHMENT), value)
    return value


def _failure(sample: Json, *, answered: bool) -> tuple[str, str] | None:
    if error := sample.get("error"):
        return "error", error["message"]
    if sample.get("invalidation"):
        return "invalidated", "The sample was marked invalid."
    if (limit := (sample.get("limit") or {}).get("type")) in _INTERRUPTIONS:
        return _INTERRUPTIONS[limit], f"The sample reached Inspect's {limit} limit."
    # A solver's TimeoutError is scored like a wrong answer, and leaves only this trace.
    for event in sample.get("events") or ():
        if event.get("event") == "logger" and "Unexpected timeout error" in str(event["message"]):
            return "timeout", "The solver timed out."
    scores = (sample.get("scores") or {}).values()
    if not answered and any(score.get("reason") == "no_response" for score in scores):
        return "no_reply", "The sample holds no reply from the model."
    return None


def _values(sample: Json) -> Iterator[tuple[str, Any, Json]]:
    for name, score in (sample.get("scores") or {}).items():
        if isinstance(score["value"], dict):
            yield from ((f"{name}.{key}", each, score) for key, each in score["value"].items())
        else:
            yield name, score["value"], score


def _number(value: Any) -> float | None:
    if isinstance(value, str):
        if value in _GRADES:
            return _GRADES[value]
        value = float(value) if to_boolean(value) is None else to_boolean(value)
    if not isinstance(value, int | float | None):
        raise ValueError(value)
    return float(value) if value is not None and is_number(value) else None
