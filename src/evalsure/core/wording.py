"""Numbers in sentences. Bounds are rounded outward, and nothing reads as 0% or 100% by rounding."""

import math
import re
from collections.abc import Callable, Sequence


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listed(things: Sequence[object], most: int = 10) -> str:
    more = f" and {len(things) - most:,} more" if len(things) > most else ""
    return ", ".join(map(str, things[:most])) + more


def percent(rate: float, rounding: Callable[[float], int] = round) -> str:
    """One decimal, or as many as give two digits of the distance to 0 or 100.

    Zero is "0", never "0%": in a report that would read as a finding.
    """
    if rate in (0, 1):
        return "100%" if rate else "0"
    distance = 100 * min(abs(rate), abs(1 - rate))
    decimals = min(10, max(1, 1 - math.floor(math.log10(distance))))
    return f"{rounded(100 * rate, decimals, rounding)}%"


def rounded(value: float, decimals: int, rounding: Callable[[float], int] = round) -> str:
    # The inner rounding keeps 0.6 * 100 = 60.00000000000001 from going up to 60.1.
    return f"{rounding(round(value * 10**decimals, 9)) / 10**decimals:.{decimals}f}"


def exact_percent(rate: float) -> str:
    """For a rate that the user chose, such as a confidence level."""
    return f"{100 * rate:.10f}".rstrip("0").rstrip(".") + "%"


def p_figure(p_value: float) -> str:
    """For a table."""
    return "<0.0001" if p_value < 1e-4 else rounded(p_value, 4 if p_value < 0.1 else 2, math.ceil)


def p_text(p_value: float) -> str:
    """For a sentence: "p = 0.0312", or "p < 0.0001"."""
    return "p < 0.0001" if p_value < 1e-4 else f"p = {p_figure(p_value)}"


def folded_words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def last_mention(name: str, text: str) -> int:
    """Where it starts, as a whole word if it ever is one; or -1."""
    whole = [each.start() for each in re.finditer(rf"(?<!\w){re.escape(name)}(?!\w)", text)]
    return whole[-1] if whole else text.rfind(name)
