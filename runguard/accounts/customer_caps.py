"""Customers' own caps, in memory, so that a decision never waits for the database."""

from collections.abc import Mapping
from decimal import Decimal
from typing import NamedTuple


class Caps(NamedTuple):
    """Where one is None, the policy's cap for every customer applies."""

    daily_usd: Decimal | None = None
    monthly_usd: Decimal | None = None


class CustomerCaps:
    def __init__(self) -> None:
        self._by_app: dict[str, dict[str, Caps]] = {}

    def of(self, app_uid: str) -> Mapping[str, Caps]:
        """By customer id."""
        return self._by_app.get(app_uid, {})
