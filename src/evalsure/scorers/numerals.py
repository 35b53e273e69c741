"""The ways to write one number, and its exact value."""

import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

CURRENCY = r"[$€£¥₹₩₽¢]"

_SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_MOST_DIGITS = 1000
_LETTER = r"A-Za-z"
_DIGITS = r"""(?:
    (?: [1-9]\d{0,2} (?: (?:,\d{3}(?!\d))+ | (?:[ ]\d{3}(?![\d/]))+ | (?:,\d\d){1,6},\d{3}(?!\d) )
      | \d+ ) (?:\.\d+)?
    | (?<![\w.)])\.\d+ )"""

# For text that went through `plain`. A hyphen after a word, a number or a bracket is not a sign.
NUMERAL = re.compile(
    rf"""
    (?P<minus> (?<![{_LETTER}\d)\]}}%-]) - {CURRENCY}? )?
    (?<![{_LETTER}\d^]) (?<![{_LETTER}]-) (?<!\^[{{-])  # not in H2O, m^2 or GPT-4
    (?: (?P<whole>\d+) [ ] (?=\d+/\d) )?
    (?P<top>(?>{_DIGITS}))
    (?: [ ]?/[ ]? (?P<bottom>-?(?>{_DIGITS}))
      | (?: [eE] | [ ]?[x×*·][ ]?10\^[{{(]? ) (?P<power>[-+]?\d+) [}})]? )?
    (?: [ ] (?P<scale>{"|".join(_SCALES)}) \b )?
    (?P<percent> [ ]? (?:%|per[ ]?cent\b) )?
    """,
    re.VERBOSE | re.IGNORECASE,
)

_CHARACTERS = str.maketrans(
    {
        **dict.fromkeys("−–‐‑－", "-"),
        **dict.fromkeys("\u00a0\u2009\u202f", " "),
        "⁄": "/",
        "％": "%",
        "．": ".",
        **{chr(ord("０") + digit): str(digit) for digit in range(10)},
        **{
            fraction: " " + unicodedata.normalize("NFKC", fraction).replace("⁄", "/")
            for fraction in "¼½¾⅓⅔⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞"
        },
    }
)
_LOWERED = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789")
_RAISED = re.compile("[⁻⁰¹²³⁴⁵⁶⁷⁸⁹]+")
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\{,\}", ","),
        (r"\\!|\\(?=[$%])", ""),
        (r"\\[,; ]", " "),
        (r"\\(?:times|cdot)(?![a-z])", "×"),
        (r"\\(?:text|math)[a-z]{0,4}\{([^{}]{0,80})\}", r"\1"),
        (r"(?<=\d)(?=\\[dt]?frac)", " "),
        (r"\\[dt]?frac\{(-?[\d.,]{1,40})\}\{(-?[\d.,]{1,40})\}", r"\1/\2"),
        (r"\\[dt]?frac(\d)(\d)", r"\1/\2"),
        (r"[ \t]+", " "),
    ]
]


@dataclass(frozen=True)
class Number:
    value: Fraction  # 35 for 35%
    percent: bool = False

    def equals(self, other: "Number") -> bool:
        """35% is 35 and also 0.35. It takes a fraction to mean a share, so 100% is not 1."""
        if self.value == other.value:
            return True
        percentage, share = (self, other) if self.percent else (other, self)
        is_share = percentage.percent and not share.percent and share.value.denominator > 1
        return is_share and percentage.value == 100 * share.value


def plain(text: str) -> str:
    """Text with its Unicode and LaTeX numerals respelled in ASCII."""
    text = _RAISED.sub(lambda run: "^" + run[0].translate(_LOWERED), text.translate(_CHARACTERS))
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return text


def value_of(numeral: re.Match[str]) -> Number | None:
    """None for a division by zero, or for more digits than is safe to compute with."""
    if len(numeral[0]) > _MOST_DIGITS:
        return None
    power = int(numeral["power"] or 0) + _SCALES.get((numeral["scale"] or "").lower(), 0)
    bottom = _exact(numeral["bottom"] or "1")
    if abs(power) > _MOST_DIGITS or not bottom:
        return None
    size = (int(numeral["whole"] or 0) + _exact(numeral["top"]) / bottom) * Fraction(10) ** power
    return Number(-size if numeral["minus"] else size, percent=bool(numeral["percent"]))


def _exact(digits: str) -> Fraction:
    return Fraction(Decimal(digits.replace(",", "").replace(" ", "")))
