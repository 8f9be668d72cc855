"""Whom a model request is for."""

from typing import NamedTuple

from runguard.accounts.customer_caps import Caps


class Customer(NamedTuple):
    id: str | None = None
    own_caps: Caps | None = None

    @property
    def grounds(self) -> str:
        """What a refusal rests on beside the policy, so that it is judged afresh once a cap is raised."""
        return "" if self.own_caps is None else f":{self.own_caps.daily_usd}:{self.own_caps.monthly_usd}"
