"""Rates as people type them."""

from decimal import Decimal, InvalidOperation
from typing import Annotated

from pydantic import BeforeValidator


def parse_amount(value: object) -> float:
    """`0.001` or `0.1%`."""
    text = str(value).strip()
    try:
        number = Decimal(text.removesuffix("%").strip())
    except InvalidOperation:
        number = Decimal("NaN")
    if not number.is_finite() or abs(number.adjusted()) > 300:
        raise ValueError(f'"{text}" is not a rate. Write a fraction or a percentage: 0.001, 0.1%')
    return float(number / 100 if text.endswith("%") else number)


def parse_rate(value: object) -> float:
    """A bare 5 is refused: it could be meant either way."""
    rate, text = parse_amount(value), str(value).strip()
    if not 0 <= rate <= 1:
        hint = f" For a percentage, write {text}%" if "%" not in text and 1 < rate <= 100 else ""
        raise ValueError(f"{text} is not between 0 and 1 (100%).{hint}")
    return rate


Rate = Annotated[float, BeforeValidator(parse_rate)]
