"""A form sent after its login expired. It passes through the sign-in in hidden fields, and is not stored."""

from collections.abc import Mapping
from typing import NamedTuple, Self

from runguard.dashboard.frame.addresses import local
from runguard.dashboard.frame.once import FORM_ID

_FIELD = "held."
SECRET_FIELD = "provider_key"  # no page may hold it, so it must be typed again


class HeldForm(NamedTuple):
    route: str  # the route's pattern, to check whether the new login's role may send the form
    address: str
    values: dict[str, str]

    @classmethod
    def of(cls, route: str, address: str, form: Mapping[str, str]) -> Self | None:
        """None unless it looks like one of the dashboard's forms."""
        if "csrf" not in form or not local(address):
            return None
        return cls(
            route,
            address,
            {name: text for name, text in form.items() if name not in ("csrf", FORM_ID, SECRET_FIELD)},
        )

    @classmethod
    def carried_by(cls, form: Mapping[str, str]) -> Self | None:
        if not (address := local(form.get("held_address", ""))):
            return None
        values = {name.removeprefix(_FIELD): text for name, text in form.items() if name.startswith(_FIELD)}
        return cls(form.get("held_route", ""), address, values)

    @property
    def carrying_fields(self) -> dict[str, str]:
        values = {_FIELD + name: text for name, text in self.values.items()}
        return {"held_route": self.route, "held_address": self.address} | values
