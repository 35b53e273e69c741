"""One spelling for each date and amount, so that their ordinary forms compare equal."""

import re
from fractions import Fraction

_YEAR = "january february march april may june july august september october november december"
_MONTHS = _YEAR.split()
_MONTH = "(?:" + "|".join([*_MONTHS, "sept", *(name[:3] for name in _MONTHS)]) + ")"
_DATES = [
    re.compile(pattern)
    for pattern in (
        rf"\b(?P<d>\d\d?)(?:st|nd|rd|th)? (?:of )?(?P<m>{_MONTH})\b(?:\.?,? (?P<y>\d{{4}})\b)?",
        rf"\b(?P<m>{_MONTH})\.? (?:the )?(?P<d>\d\d?)(?:st|nd|rd|th)?\b(?:,? (?P<y>\d{{4}})\b)?",
        r"\b(?P<y>\d{4})-(?P<m>0[1-9]|1[0-2])-(?P<d>\d\d)\b",
    )
]
_DIGIT = re.compile(r"\d")
_GROUPED = re.compile(r"(?<![\d,.])\d{1,3}(?:,\d{3}){1,6}(?!\d)")
TIMES = "second|minute|hour|day|week|month|year"
# By what they measure, their sizes. Those of one size, such as currencies, cannot be converted.
_SIZES = (
    dict(zip(TIMES.split("|"), (1, 60, 3600, 86400, 604800, 2629800, 31557600), strict=True)),
    {"mm": 10, "cm": 100, "m": 10**4, "km": 10**7, "inch": 254, "ft": 3048, "mile": 16093440},
    {"mcg": 1, "mg": 10**3, "g": 10**6, "kg": 10**9, "ounce": 28350000, "pound": 453600000},
    {"byte": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12},
    {"watt": 1, "kw": 10**3, "mw": 10**6},
    {"ml": 1, "litre": 1000, "gallon": 3785},
    {"cent": 1, "dollar": 100, "euro": 100, "sterling": 100},
    {"celsius": 1, "fahrenheit": 1},
)
_SPELLINGS = {
    "m": "met(?:re|er)",
    "km": "kilomet(?:re|er)",
    "cm": "centimet(?:re|er)",
    "g": "gram",
    "mg": "milligram",
    "mcg": "microgram|[µμu]g",
    **{f"{size[0]}b": f"{size}byte" for size in ("kilo", "mega", "giga", "tera")},
    "kw": "kilowatt",
    "mw": "megawatt",
    "mm": "millimet(?:re|er)",
    "kg": "kilogram",
    "ft": "feet|foot",
    "inch": "inche",
    "ounce": "oz",
    "pound": "lb",
    "ml": "millilit(?:re|er)",
    "litre": "liter",
    "cent": "¢",
    "dollar": r"\$|usd",
    "euro": "€|eur",
    "sterling": "£|gbp",
    "minute": "min",
    "hour": "hr",
    **{name: f"(?:° ?|degrees )(?:{name}|{name[0]})" for name in _SIZES[-1]},
}
UNIT = "|".join(f"(?P<{it}>(?:{it}|{_SPELLINGS.get(it, it)})s?)" for kind in _SIZES for it in kind)
UNIT = rf"(?:{UNIT})(?![^\W\d])"
_UNIT = re.compile(rf"(?<=\d)(?:[ ~-]|\\[,; ])?{UNIT}")
_BOUND = re.compile(r"(?:\b(?:over|under|at least|at most|between|\d+ (?:to|and))|\d ?-) ?\Z")
_DATE_BOUND = re.compile(r"\b(?:after|before) \Z")


def standard(text: str) -> str:
    """Of lower-case text. "november 9th, 1989" is "9 november 1989"; "8,849 metres", "8849 m"."""
    if not _DIGIT.search(text):
        return text
    for date in _DATES:
        text = date.sub(_date, text)
    text = _GROUPED.sub(lambda number: number[0].replace(",", ""), text)
    return _UNIT.sub(lambda unit: f" {unit.lastgroup}", text)


def _date(date: re.Match[str]) -> str:
    said = date["m"]
    month = _MONTHS[int(said) - 1] if said.isdigit() else next(it for it in _MONTHS if said in it)
    return f"{int(date['d'])} {month} {date['y'] or ''}".rstrip()


def ratio(unit: str, other: str) -> Fraction | None:
    """How many of the other make one, if they are different units of one kind."""
    sizes = (Fraction(it[unit], it[other]) for it in _SIZES if unit in it and other in it)
    return next(sizes, None) if unit != other else None


def alike(target: str, text: str) -> list[str]:
    """The dates or amounts of the target's kind. Both are in standard form."""
    if not target[:1].isdigit():
        return []
    shape = re.sub(r"\d+(?:\\\.\d+)?", lambda _: r"\b\d+(?:\.\d+)?", re.escape(target))
    for kind in _MONTH, f"(?:{TIMES})":
        shape = re.sub(rf"\b{kind}\b", kind, shape)
    return re.findall(rf"{shape}\b", text)


def is_bound(text: str, start: int, end: int) -> bool:
    """Whether a date or an amount only ends a range: "14 to 30 days", "after 9 May"."""
    if not text[start].isdigit():
        return False
    before = text[max(0, start - 20) : start]
    is_date = any(month in text[start:end] for month in _MONTHS)
    return bool(_BOUND.search(before) or (is_date and _DATE_BOUND.search(before)))
