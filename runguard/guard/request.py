"""What a door asks of the guard."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from msgspec import Struct, field

from runguard.accounts.key_cache import App
from runguard.common.ids import new_id, scoped_key
from runguard.policy import Policy
from runguard.wire import Decision, Step


class Tracker(Protocol):
    """For a door whose requests make sense only beside earlier ones, such as the proxy's conversations.

    It keeps its notes in the session's `memos`. After a conflict, both methods are called again.
    """

    def steps(self, step: Step, memos: dict[str, bytes], now: float) -> Sequence[Step]:
        """The request's step, placed in its run, after any steps of that run that lead up to it."""

    def answer(self, decisions: Sequence[Decision], memos: dict[str, bytes], now: float) -> Decision:
        """The door's answer, from the decisions on those steps up to the first refusal."""


class Claim(NamedTuple):
    """A request's use of an idempotency key."""

    key: str  # of its receipt
    body_digest: str


class Request(Struct):
    app: App
    session_id: str
    step: Step
    policy: Policy
    tracker: Tracker | None = None
    # A detached request's session starts empty each time. Its trips are stored, and its state is not.
    is_detached: bool = False
    id: str = field(default_factory=new_id)  # of its decision, and of its hold
    claim: Claim | None = None
    customer_id: str | None = None  # a session keeps the first that it is given, and the guard sets that here
    is_free: bool = False  # it costs nothing, so a customer's own caps do not stand in its way
    # When the guard first saw it. A later step of one model request, such as its charge, is given the first's.
    admitted_at: float | None = None
    is_stopped: bool = False  # set by the guard

    @property
    def receipt_keys(self) -> tuple[str, ...]:
        return () if self.claim is None else (self.claim.key,)

    def count_once(self, idempotency_key: str, body_digest: str) -> None:
        self.claim = Claim(scoped_key(receipts_of(self.app.uid), idempotency_key), body_digest)


def receipts_of(app_uid: str) -> str:
    """How the keys of an app's receipts begin."""
    return f"{app_uid}-receipt"
