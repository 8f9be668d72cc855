"""What is owed for a request whose usage is not known yet, kept where it outlasts the server that forwarded it."""

from collections.abc import Callable
from decimal import Decimal

import msgspec
from msgspec.structs import replace

from runguard.accounts.key_cache import App
from runguard.guard.request import Request
from runguard.wire import Step, Usage


class OpenHold(msgspec.Struct, frozen=True, array_like=True):
    """Unless it is settled before it lapses, its estimate is charged."""

    name: str  # in the ledger
    lapses_at: float
    model: str | None
    estimate_usd: Decimal


class PendingCharge(msgspec.Struct, omit_defaults=True):
    """Who started a request, and what they have been charged for it so far."""

    session_id: str
    is_detached: bool
    run_id: str | None
    charged: Usage | None = None
    customer_id: str | None = None
    admitted_at: float | None = None
    hold: OpenHold | None = None
    key_id: str = ""

    def without_ids(self, keep_customer: bool) -> "PendingCharge":
        """For an erased session. The app is still charged."""
        customer_id = self.customer_id if keep_customer else None
        return PendingCharge("", True, None, self.charged, customer_id, None, self.hold, self.key_id)

    def payer(self, app: App) -> Request:
        return Request(
            app,
            self.session_id,
            Step(self.run_id),
            app.policy,
            is_detached=self.is_detached,
            customer_id=self.customer_id,
            key_id=self.key_id,
            admitted_at=self.admitted_at,
        )


class HoldNote(msgspec.Struct, array_like=True):
    """Kept with a hold, for whichever server finds that it has lapsed."""

    app_uid: str
    model: str | None
    estimate_usd: Decimal
    owed_by: PendingCharge | str  # or the key of a background response's stored one

    def text(self) -> str:
        return msgspec.json.encode(self).decode()


def edited_note(app_uid: str, edit: Callable[[PendingCharge], PendingCharge], text: str) -> str:
    """The note with `edit` applied to who owes it, if it is this app's."""
    note = read_note(text)
    if note is None or note.app_uid != app_uid or isinstance(note.owed_by, str):
        return text
    return replace(note, owed_by=edit(note.owed_by)).text()


def read_note(text: str) -> HoldNote | None:
    try:
        return msgspec.json.decode(text, type=HoldNote)
    except msgspec.DecodeError:
        return None


def note_on(
    model: str | None, usd: Decimal, request: Request, run_id: str | None, customer_id: str | None
) -> str:
    """A detached request's session may have been erased, so the note does not name it."""
    owed_by = PendingCharge(
        "" if request.is_detached else request.session_id,
        request.is_detached,
        None if request.is_detached else run_id,
        None,
        customer_id,
        request.admitted_at,
        key_id=request.key_id,
    )
    return HoldNote(request.app.uid, model, usd, owed_by).text()


def estimated_charge(payer: Request, hold: OpenHold) -> Request:
    """It counts once, whoever sends it and however often."""
    request = payer.follow_up(
        Step(payer.step.run_id, usage=Usage(hold.estimate_usd, hold.model), judged=False)
    )
    request.settles, request.lapsed_at = hold.name, hold.lapses_at
    return request


def refund(payer: Request, hold: OpenHold) -> Request:
    """Takes `estimated_charge` back, once the real cost is known."""
    request = estimated_charge(payer, hold)
    request.step.usage = Usage(Decimal(0), hold.model, prepaid_usd=hold.estimate_usd)
    request.settles = f"{hold.name}-refund"
    return request
