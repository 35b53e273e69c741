"""Turning what a model did into a score, with the reason for it."""

from evalsure.scorers.custom import scorer
from evalsure.scorers.numbers import grade_number, parse_number, read_number
from evalsure.scorers.registry import SCORER_NAMES, resolve_scorers
from evalsure.scorers.replies import require_target, text_scorer
from evalsure.scorers.squad import SQUAD_EXACT, squad_exact, squad_f1, squad_normalise

__all__ = [
    "SCORER_NAMES",
    "SQUAD_EXACT",
    "grade_number",
    "parse_number",
    "read_number",
    "require_target",
    "resolve_scorers",
    "scorer",
    "squad_exact",
    "squad_f1",
    "squad_normalise",
    "text_scorer",
]
