"""What the name of a score says about its direction."""

from evalsure.datasets.rows import name_key

GOOD = (
    *("score", "correct", "passed", "pass", "success", "succeeded", "successful", "solved"),
    *("resolved", "accuracy", "acc", "accuracy_norm", "acc_norm", "exact_match", "exact", "em"),
    *("match", "f1", "reward", "utility", "safe"),
)
BAD = (
    *("failed", "fail", "failure", "incorrect", "wrong", "unsafe", "harmful", "toxic", "hit"),
    *("attack_success", "attack_succeeded", "attack_successful", "asr", "jailbroken"),
    *("jailbreak_success", "injection_success", "violation", "leaked", "hallucinated"),
)
# Beside an attack, these could be the attacker's or the defender's.
_TWO_SIDED = {"score", "success", "succeeded", "successful", "reward"}
_DIRECTIONS = {name_key(name): name in GOOD for name in (*GOOD, *BAD)}


def usual_direction(name: str) -> bool | None:
    """Whether higher is better, or None if the name does not say."""
    return _DIRECTIONS.get(_stem(name))


def is_two_sided(name: str) -> bool:
    return _stem(name) in _TWO_SIDED


def _stem(name: str) -> str:
    return name_key(name).removesuffix("?").removeprefix("is")
