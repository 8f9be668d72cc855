"""Whom the work is for, as each door is told."""

from typing import Annotated, Any

from pydantic import AfterValidator

from runguard.common.bodies.lenient_json import without_surrogates
from runguard.common.masking.stand_ins import with_stand_ins
from runguard.web.lenient import MAX_ID_CHARACTERS, Id, is_unresolved_id
from runguard.wire import digest

PURPOSE = "Whom the work is for. Without one, the session's latest is charged."
OPENAI_FIELDS = ("safety_identifier", "user")


def as_stored(customer_id: str) -> str:
    """The database keeps NUL as its symbol, and a customer's caps are found by the id that it kept."""
    return with_stand_ins(customer_id).replace("\0", "␀")


CustomerId = Annotated[Id, AfterValidator(as_stored)]


def borrowed_id(*values: Any) -> str | None:
    """The first that will do as a customer's id. They were meant for someone else, so none is an error."""
    for value in values:
        if type(value) not in (str, int):
            continue
        text = as_stored(without_surrogates(str(value))).strip()
        if not text or is_unresolved_id(text):
            continue
        if len(text) > MAX_ID_CHARACTERS:  # shortened, since dropping it would lift the customer's cap
            return f"{text[: MAX_ID_CHARACTERS - 17]}…{digest(text):016x}"
        return text
    return None
