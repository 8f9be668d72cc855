from decimal import Decimal

import pytest

from runguard.common.money import dollars, exact, plain


@pytest.mark.parametrize(
    ("amount", "text"),
    [
        ("10", "10"),
        ("1E+2", "100"),
        ("100.00", "100"),
        ("0.2500", "0.25"),
        ("3E-9", "0.000000003"),
        ("0E-12", "0"),
    ],
)
def test_plain_amounts_have_no_exponent_and_no_trailing_zeros(amount, text):
    assert plain(Decimal(amount)) == plain(exact(Decimal(amount))) == text


def test_nothing_rounds_down_to_free():
    assert exact(Decimal("1E-30")) == Decimal("1E-12")


def test_dollars():
    assert [dollars(Decimal(amount)) for amount in ("1234.5", "0.0025")] == ["$1,234.50", "$0.0025"]
