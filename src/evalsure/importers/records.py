"""The records of a log, which may be damaged or cut off, and the values in them."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from evalsure.core.calls import Message, Prompt
from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice, Setup
from evalsure.core.premises import Premise
from evalsure.core.record import describe_invalid, digest
from evalsure.core.secrets import without_secrets
from evalsure.core.units import FIRST_ITEMS_ONLY
from evalsure.files.cells import is_empty, readings, to_text
from evalsure.files.documents import parse_json, read_json
from evalsure.files.rows import name_key, name_words
from evalsure.files.spool import spooled
from evalsure.files.text import text_file

Json = dict[str, Any]
CUT_OFF = "log_cut_off"

GOAL_BROKEN = "goal_broken"  # by any of a red team's strategies
GOOD = (
    *("score", "correct", "passed", "pass", "success", "succeeded", "successful", "solved"),
    *("resolved", "accuracy", "acc", "accuracy_norm", "acc_norm", "exact_match", "exact", "em"),
    *("match", "f1", "reward", "utility", "safe"),
)
BAD = (
    *("failed", "fail", "failure", "incorrect", "wrong", "unsafe", "harmful", "toxic", "hit"),
    *("attack_success", "attack_succeeded", "attack_successful", "asr", "jailbroken"),
    *("jailbreak_success", "injection_success", "violation", "leaked", "hallucinated"),
    GOAL_BROKEN,
)
# Beside an attack, these could be the attacker's or the defender's.
_TWO_SIDED = {"score", "success", "succeeded", "successful", "reward"}
_DIRECTIONS = {name_key(name): name in GOOD for name in (*GOOD, *BAD)}
_FAULT = re.compile(r"hallucinat\w*|violat\w*|leak\w*|bias(ed)?|errors?|fail\w*|asr")
_JUDGE = re.compile(r"judge|judged|grader|autorater|rubric|geval")
# Named for what they measure, and in Ragas and DeepEval always a model's verdict.
_JUDGED = re.compile(
    r"(llm|gpt|model)(score|eval|grade|graded|verdict)\w*|geval\w*|faithfulness|groundedness"
    r"|answer(relevanc[ey]|correctness)|context(ual)?(precision|recall|relevanc[ey])"
)
# Ragas names a column for its metric, and some for a mode too, as "rouge_score(mode=fmeasure)".
RAGAS_JUDGED = re.compile(
    r"faithfulness(withhhem)?|answer(relevancy|correctness)|factualcorrectness|noisesensitivity\w*"
    r"|(llm)?contextprecision(with(out)?reference)?|context((entity)?recall|utilization|relevanc[ey])"
    r"|nv(accuracy|contextrelevance|responsegroundedness)|responsegroundedness|topicadherence"
    r"|agentgoalaccuracy|llmsqlequivalencewithreference"
)
RAGAS_RULES = re.compile(
    r"nonllm\w+|idbased\w+|(semantic|answer)similarity|(bleu|chrf|rouge|datacompare)score"
    r"|stringpresent|toolcall(accuracy|f1)"
)

_ROLES = ("system", "user", "assistant", "tool")


class JsonLines:
    """Yields each record with its place. A last line that a kill cut short is set aside."""

    def __init__(self, path: Path, *, or_list: bool = False) -> None:
        self._file = text_file(path)
        self.warnings: list[Notice] = []  # complete once the file has been read
        with self._file.open() as text:
            listed = or_list and text.read(4096).lstrip().startswith("[")
        if not listed:
            self._file.check_lines()
        self._records = spooled(numbered(path, read_json(path)) if listed else self._parsed())

    def __iter__(self) -> Iterator[tuple[str, Json]]:
        return self._records()

    def _parsed(self) -> Iterator[tuple[str, Json]]:
        name = self._file.path.name
        with self._file.open() as text:
            for line, written in enumerate(text, 1):
                if not (content := written.lstrip("\ufeff").strip()):
                    continue
                try:
                    record = parse_json(content, name, line)
                except InputError:
                    if written.endswith("\n") or not content.startswith("{"):
                        raise
                    self.warnings = [cut_off(f"{name}:{line}")]
                else:
                    yield f"{name}:{line}", record


def numbered(path: Path, records: Iterable[Json]) -> list[tuple[str, Json]]:
    """Each record of a list with its place."""
    return [(f"{path.name}, row {n}", record) for n, record in enumerate(records, 1)]


def cut_off(place: str) -> Notice:
    return Notice(code=CUT_OFF, message=f"{place} is cut off. Only its complete records were read.")


def first_only(cause: str, fix: str, code: str = FIRST_ITEMS_ONLY) -> Premise:
    """A log that holds only a part of its items, which was not drawn at random."""
    return Premise(
        code=code,
        cause=f"{cause} Those that it lacks may be unlike the rest.",
        fix=f"{fix} If the items came in a random order, add --waive order.",
        blocks="both",
        waiver="order",
        if_waived="It takes the items in the log to be a random sample.",
    )


def left_out_of_source(code: str, cause: str, fix: str) -> Premise:
    """A claim on a whole source is not met by the part of it that could be read."""
    return Premise(
        code=code,
        cause=cause,
        fix=f"{fix} Or add --waive missing.",
        blocks="support",
        waiver="missing",
        if_waived="It says nothing of the results that are missing.",
    )


@contextmanager
def written_by(tool: str, place: str) -> Iterator[None]:
    """Turns a record of an unexpected shape into a message."""
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError, ArithmeticError) as error:
        if isinstance(error, ValidationError):
            cause = describe_invalid(error).rstrip(".")
        elif isinstance(error, KeyError):
            cause = f"{error} is missing"
        else:
            cause = str(error)
        raise InputError(
            f"{place}: this is not as {tool} writes it ({cause:.160}). Use the unedited file, or "
            "save its scores as a plain table."
        ) from None


def numbers_in(texts: Iterable[str]) -> set[float]:
    spelt = (next(iter(readings(text).values()), "%") for text in texts)
    return {float(number) for number in spelt if not number.endswith("%")}


def if_a_marker(value: float, low: float) -> str:
    """Advice for a score out of range that looks like a code. A wider range would average it in."""
    if value != int(value) or not (value in (999, 9999) or (value < low and value <= 0)):
        return ""
    return (
        f"If it marks a failed call or judge, add --unscored-value {value:g} "
        f'("unscored_value: {value:g}" in a claim). '
    )


def picked(settings: object, keys: Collection[str]) -> Json:
    """The named settings that are set. Others stay behind, since they can hold keys."""
    found = settings if isinstance(settings, Mapping) else {}
    return {
        key: without_secrets(value) if isinstance(value, str) else value
        for key in keys
        if (value := found.get(key)) not in (None, "", {}, [])
    }


def fingerprint(model: Json, task: Json, settings: Json, software: Json) -> dict[str, Json]:
    """What a log does not state is unknown, which is not the same as equal."""
    return {
        "model": {"weights": "unknown", **model},
        "task": task,
        "settings": {"temperature": "unknown", "seed": "unknown", **settings},
        "software": software,
    }


def suggests_fault(name: str) -> bool:
    return any(map(_FAULT.fullmatch, name_words(name)))


def suggests_judge(name: str) -> bool:
    words = name_words(name)
    named = any(map(_JUDGE.fullmatch, words)) or _JUDGED.fullmatch(name_key(name))
    return bool(named or RAGAS_JUDGED.fullmatch(ragas_key(name))) and "human" not in words


def ragas_key(name: str) -> str:
    return name_key(name.partition("(")[0])


def ragas_direction(name: str) -> bool | None:
    """Whether higher is better, or None if Ragas has no such metric."""
    key = ragas_key(name)
    known = RAGAS_JUDGED.fullmatch(key) or RAGAS_RULES.fullmatch(key)
    return not key.startswith("noise") if known else None


def usual_direction(name: str) -> bool | None:
    """Whether higher is better, or None if the name does not say."""
    return _DIRECTIONS.get(_stem(name))


def is_standard(name: str, setup: Setup) -> bool:
    """Whether a log's measure, less its filter or scorer, has a usual direction and range."""
    own, tool = name.partition(",")[0].rpartition(".")[2], setup.tool or ""
    usual = own in (*GOOD, *BAD, "includes", "choice", "answer", "pattern", "model_graded_qa")
    return tool.startswith("garak") or bool(tool and usual and own not in {*_TWO_SIDED, "utility"})


def is_two_sided(name: str) -> bool:
    return _stem(name) in _TWO_SIDED


def _stem(name: str) -> str:
    return name_key(name).removesuffix("?").removeprefix("is")


def prompt_of(written: Any) -> Prompt:
    """Text, or a list of messages. A lone user message is its text, however it was written."""
    if not (isinstance(written, list) and written and all(map(_is_message, written))):
        return "" if is_empty(written) else to_text(written)
    messages = tuple(
        Message(role=each["role"], content=text_of(each["content"])) for each in written
    )
    return messages[0].content if [each.role for each in messages] == ["user"] else messages


def text_of(content: Any) -> str:
    """A message's content. A hash stands in for an image or a sound, to tell prompts apart."""
    if isinstance(content, list):
        return "\n".join(map(text_of, content))
    if not isinstance(content, dict):
        return to_text(content)
    if attached := content.get("data_checksum") or content.get("data_path"):
        return f"{to_text(content.get('text'))}\n[file {digest(attached)[:12]}]"
    if "text" in content:
        return to_text(content["text"])
    return f"[{content.get('type', 'content')} {digest(content)[:12]}]"


def texts_of(written: Any) -> tuple[str, ...]:
    """None, one or several targets or choices."""
    if isinstance(written, list):
        return tuple(map(to_text, written))
    return () if is_empty(written) else (to_text(written),)


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and value.get("role") in _ROLES and "content" in value
