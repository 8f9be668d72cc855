from datetime import UTC, datetime
from decimal import Decimal

import pytest
from pydantic import TypeAdapter

from runguard.common.money import Money
from runguard.common.numbers import read_number
from runguard.db.paging import Utc
from runguard.web.lenient import Count

AMOUNTS = {
    "2": ["$2", "2 USD", "usd 2", " US$ 2.00 ", "2$", "2 dollars", "2.000", "＄２", "+2", "2.", "2e0"],
    "2.5": ["2,50", "$2,5", "2.50\N{NO-BREAK SPACE}$"],
    "0.125": ["0,125", "$.125"],
    "1000.5": [" 1,000.50 ", "1.000,50", "1 000,5", "1'000.50", "1\N{NARROW NO-BREAK SPACE}000.50"],
    "1250": ["1,250", "$1,250", "$1.25k"],
    "1234": ["$1,234", "1,234.00"],
    "1000000": ["1.000.000", "10,00,000", "$1M", "1 million dollars"],
}


@pytest.mark.parametrize("meant", AMOUNTS)
def test_amounts(meant):
    assert {TypeAdapter(Money).validate_python(typed) for typed in AMOUNTS[meant]} == {Decimal(meant)}


@pytest.mark.parametrize(
    "typed", ["10,000", "10 000 tokens", "10k", " 10K Tokens", "10_000", "0.01M", "10000.0"]
)
def test_counts(typed):
    assert TypeAdapter(Count).validate_python(typed) == 10_000


@pytest.mark.parametrize(
    ("typed", "field", "meant"),
    [
        ("80 %", "max_rate", 0.8),
        ("0,8", "max_rate", 0.8),
        ("5m", "hold_seconds", 300),
        ("90 s", "max_minutes", 1.5),
        ("1,200", "max_minutes", 1200),
        ("1 call", "max_calls", 1),
    ],
)
def test_units(typed, field, meant):
    assert float(read_number(typed, field)) == meant


@pytest.mark.parametrize(
    ("kind", "typed", "problem"),
    [
        (Money, "1,875", "could mean 1875 or 1.875"),
        (Count, "10.000", "could mean 10000 or 10"),
        (Money, "€2", "US dollars"),
        (Money, "50 cents", "US dollars"),
        *((Money, typed, "decimal") for typed in ("1,2,3", "2 5", "$", "-$2", "$-2", "2%", "1,000,5", "A$2")),
        *((Count, typed, "integer") for typed in ("2,5", "$5", "5 dollars", "1-2", "100%")),
        (Utc, "01/02/2030", "either number may be the month"),
        (Utc, "30 February 2030", "not a time that exists"),
    ],
)
def test_what_is_unclear_is_refused(kind, typed, problem):
    with pytest.raises(ValueError, match=problem):
        TypeAdapter(kind).validate_python(typed)


@pytest.mark.parametrize(
    "typed",
    [" 2030-01-31 ", "2030/1/31", "31.01.2030", "1/31/2030", "Jan 31st, 2030", "20300131", "1896048000"],
)
def test_days(typed):
    assert TypeAdapter(Utc).validate_python(typed) == datetime(2030, 1, 31, tzinfo=UTC)
