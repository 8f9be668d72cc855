"""Exact amounts of US dollars."""

from decimal import ROUND_CEILING, Decimal
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer

from runguard.common.numbers import read_amount

ZERO = Decimal(0)
MAX_USD = 10**12
UNLIMITED = Decimal(MAX_USD)  # the amount of a limit that has been lifted
PICOS = 10**12  # in a dollar
_SMALLEST = Decimal("1e-12")


def exact(amount: Decimal) -> Decimal:
    """Round up to twelve decimals, so that sums are exact and nothing is free."""
    # Adding zero turns the 1E+1 that `normalize` makes back into 10.
    return abs(min(amount, Decimal(MAX_USD))).quantize(_SMALLEST, ROUND_CEILING).normalize() + ZERO


def to_parts(amount: Decimal) -> tuple[int, int]:
    """Whole dollars, rounded down, and the picodollars left over, for stores that have no exact decimals."""
    return divmod(int(amount.scaleb(12)), PICOS)


def from_parts(dollars: int, picos: int) -> Decimal:
    return Decimal(dollars * PICOS + picos).scaleb(-12) if picos else Decimal(dollars)


def plain(amount: Decimal) -> str:
    """An amount with no exponent and no trailing zeros: 10, 0.0025."""
    text = str(amount)  # several times quicker than formatting
    if "E" in text:
        text = f"{amount:f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def dollars(amount: Decimal) -> str:
    """An amount for people: $10.00, $0.0025. One that is not nothing never reads $0.00."""
    places = max(6, 1 - amount.adjusted()) if amount else 2
    whole, _, fraction = f"{amount:,.{places}f}".partition(".")
    return f"${whole}.{fraction.rstrip('0').ljust(2, '0')}"


def limit_text(amount: Decimal) -> str:
    return "unlimited" if amount == UNLIMITED else plain(amount)


def read_limit(value: Any) -> Any:
    return UNLIMITED if isinstance(value, str) and value.strip().casefold() == "unlimited" else value


Money = Annotated[
    Decimal,
    Field(ge=0, le=MAX_USD, allow_inf_nan=False),
    BeforeValidator(read_amount),
    AfterValidator(exact),
    PlainSerializer(plain, when_used="json"),
]
MoneyLimit = Annotated[
    Money,
    BeforeValidator(read_limit, json_schema_input_type=Money | Literal["unlimited"]),
    PlainSerializer(limit_text, when_used="json"),
]
