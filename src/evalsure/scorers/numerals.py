"""The ways to write one number, and its exact value."""

import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

CURRENCY = r"[$€£¥₹₩₽¢]"

# Powers of ten. "Billion" is left to English, since elsewhere it is often 10^12.
_SCALES = {
    name: power
    for power, names in {
        2: "hundred",
        3: "thousand k mil tausend mille тысяч тысячи 千",
        4: "万 萬 만",
        5: "lakh lakhs 十万",
        6: "million millions millionen millón millones milhões milioni миллиона миллионов m 百万",
        7: "crore crores 千万",
        8: "亿 億 억",
        9: "billion bn b milliard milliards milliarde milliarden",
        12: "trillion",
    }.items()
    for name in names.split()
}
_SCALE = "|".join(
    sorted((name for name in _SCALES if len(name) > 1 or not name.isascii()), key=len, reverse=True)
)
_MOST_DIGITS = 1000
_LETTER = r"A-Za-z"
_DIGITS = r"""(?:
    (?: [1-9]\d{0,2} (?: (?:,\d{3}(?!\d))+ | (?:[ '’]\d{3}(?![\d/]))+
                      | (?:,\d\d){1,6},\d{3}(?!\d) )
      | \d+ ) (?:\.\d+)?
    | (?<![\w.)])\.\d+ )"""
# Points between thousands, or a decimal comma, where English could not mean them.
_CONTINENTAL = r"""(?<!\d[,.]) (?:
    [1-9]\d{0,2} (?: (?:\.\d{3}){2,9} (?:,\d+)? | (?:[. ]\d{3}){1,9},\d\d? )
    | 0,\d+ | \d+,(?:\d\d?|\d{4,30}) ) (?![,.]?\d)"""

# For text that went through `plain`. A hyphen after a word, a number or a bracket is not a sign.
NUMERAL = re.compile(
    rf"""
    (?P<minus> (?<![{_LETTER}\d)\]}}%-]) - {CURRENCY}? | \b(?:negative|minus)[ ] | 负 | 零下
        | マイナス )?
    (?<![{_LETTER}\d^_]) (?<![{_LETTER}]-) (?<![\^_][{{-])  # not in H2O, m^2 or GPT-4
    (?: (?P<whole>\d+) [ ] (?:and[ ])? (?=\d/\d|(?<!and[ ])\d+/\d) )?
    (?: (?P<continental>{_CONTINENTAL}) | (?P<top>(?>{_DIGITS})) )
    (?: [ ]?/[ ]? (?P<bottom>-?(?>{_DIGITS}))
      | (?: [eE] | [ ]?[x×*·][ ]?10\^[{{(]? ) (?P<power>[-+]?\d+) [}})]? )?
    (?P<half> [ ]and[ ]a[ ]half\b )?
    (?: [ ]? (?P<scale> {_SCALE} | (?<![ ])(?-i:k) ) (?![{_LETTER}]|(?<=千)[克米瓦卡]) )?
    (?P<percent> [ ]? (?:%|per[ ]?cent\b) )?
    """,
    re.VERBOSE | re.IGNORECASE,
)

_UNITS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: at for at, word in enumerate(_UNITS.split())} | {
    word: 10 * at for at, word in enumerate(_TENS.split(), 2)
}
_PARTS = {"half": 2, "third": 3, "quarter": 4, "fourth": 4, "fifth": 5, "eighth": 8, "tenth": 10}
_SMALL = rf"(?:(?:{_TENS.replace(' ', '|')})(?:[- ](?:{'|'.join(_UNITS.split()[1:10])})\b)?"
_SMALL += rf"|{_UNITS.replace(' ', '|')})\b"
_LARGE = r"(?:hundred|thousand|million|billion)\b"
_SPELLED = re.compile(
    rf"""\b(?P<count> (?:{_SMALL}|a(?=[ ]{_LARGE}))
                      (?:[ ]{_LARGE}(?:(?:[ ]and)?[ ]{_SMALL})?){{0,8}} )
    (?: [- ](?P<part>{"|".join(_PARTS)})s?\b | [ ]point(?P<decimals>(?:[ ]{_SMALL}){{1,9}}) )?""",
    re.VERBOSE | re.IGNORECASE,
)

_SUFFIX = re.compile(r"[KMBm]\b")
_ENGLISH = re.compile(r"\b(?:the|is|are|of|it|he|she|they|has|and)\b", re.IGNORECASE)

_CHARACTERS = str.maketrans(
    {
        **dict.fromkeys("−–‐‑－", "-"),
        **dict.fromkeys("\u00a0\u2009\u202f", " "),
        "⁄": "/",
        "％": "%",
        **dict.fromkeys("．\u066b", "."),
        "\u066c": ",",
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
        (r"\\(?:[,;: ]|q?quad)", " "),
        (r"\\(?:times|cdot)(?![a-z])", "×"),
        (r"\\(?:text|math)[a-z]{0,4}\{([^{}]{0,80})\}", r"\1"),
        (r"(?<=\d)(?=\\[dt]?frac)", " "),
        (r"\\[dt]?frac\{(-?[\d.,]{1,40})\}\{(-?[\d.,]{1,40})\}", r"\1/\2"),
        (r"\\[dt]?frac(\d)(\d)", r"\1/\2"),
        (r"\\approx", "≈"),
        (r"\\div", "÷"),
        (r"\^\{?\\circ\}?|\\degree", "°"),
        (r"\\(?:left|right|displaystyle)(?![a-z])", ""),
        (r"[ \t]+", " "),
        (r"(?<=[\d)%] )minus(?= \d)", "-"),
        (r"(?<=[\d)%] )plus(?= \d)", "+"),
        (r"(?<=\d)万(\d)千", r".\1万"),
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


def in_digits(text: str) -> str:
    """Text with its English number words respelled in digits."""
    return _SPELLED.sub(_respelled, text)


def _respelled(spelled: re.Match[str]) -> str:
    total = group = 0
    for word in re.findall(r"\w+", spelled["count"].casefold()):
        if word == "hundred":
            group *= 100
        elif word in _SCALES:
            total, group = total + group * 10 ** _SCALES[word], 0
        elif word != "and":
            group += _WORDS.get(word, 1)
    if spelled["part"]:
        return f"{total + group}/{_PARTS.get(spelled['part'].casefold(), 0)}"
    after = (spelled["decimals"] or "").casefold().split()
    decimals = "".join(str(_WORDS.get(word, "")) for word in after)
    return f"{total + group}.{decimals}".rstrip(".")


def value_of(numeral: re.Match[str]) -> Number | None:
    """None for a division by zero, or for more digits than is safe to compute with."""
    if len(numeral[0]) > _MOST_DIGITS:
        return None
    scale = numeral["scale"] or ""
    if numeral["top"] and numeral.string.endswith(tuple(CURRENCY[1:-1]), 0, numeral.start("top")):
        scale = scale or _suffix(numeral)
    power = int(numeral["power"] or 0) + _SCALES.get(scale.lower(), 0)
    bottom = _exact(numeral["bottom"] or "1")
    if abs(power) > _MOST_DIGITS or not bottom:
        return None
    top = _exact(numeral["top"] or numeral["continental"].replace(".", "").replace(",", "."))
    size = int(numeral["whole"] or 0) + top / bottom + Fraction(bool(numeral["half"]), 2)
    size *= Fraction(10) ** power
    return Number(-size if numeral["minus"] else size, percent=bool(numeral["percent"]))


def other_values(numeral: re.Match[str], number: Number) -> list[Number]:
    """What else it may mean: "1.250" in German, or "2.5M" of people."""
    suffix, top = _suffix(numeral), numeral["top"] or ""
    factors = [Fraction(10) ** _SCALES[suffix.lower()]] if suffix.isupper() else []
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", top) and not _ENGLISH.search(numeral.string):
        factors.append(Fraction(1000) if "." in top else Fraction(1, 1000))
    return [Number(number.value * factor, number.percent) for factor in factors]


def unscaled(numeral: re.Match[str], number: Number, question: str) -> list[Number]:
    """To "How much, in millions?", "3 million" is 3."""
    scale = (numeral["scale"] or "").lower()
    asked = len(scale) > 1 and re.search(rf"\b(?:in|many) {scale}", question, re.IGNORECASE)
    return [Number(number.value / 10 ** _SCALES.get(scale, 0))] if asked else []


def _suffix(numeral: re.Match[str]) -> str:
    """A letter that is a scale after money, and otherwise may be metres, kelvins or bytes."""
    letter = _SUFFIX.match(numeral.string, numeral.end())
    return letter[0] if letter else ""


def _exact(digits: str) -> Fraction:
    return Fraction(Decimal(re.sub("[, '’]", "", digits)))
