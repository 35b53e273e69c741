"""What the name of a score says about its direction."""

import re

from evalsure.files.rows import name_key, name_words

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


def suggests_fault(name: str) -> bool:
    return any(map(_FAULT.fullmatch, name_words(name)))


def suggests_judge(name: str) -> bool:
    words = name_words(name)
    named = any(map(_JUDGE.fullmatch, words)) or _JUDGED.fullmatch(name_key(name))
    return bool(named) and "human" not in words


def usual_direction(name: str) -> bool | None:
    """Whether higher is better, or None if the name does not say."""
    return _DIRECTIONS.get(_stem(name))


def is_two_sided(name: str) -> bool:
    return _stem(name) in _TWO_SIDED


def _stem(name: str) -> str:
    return name_key(name).removesuffix("?").removeprefix("is")
