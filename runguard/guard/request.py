"""What a door asks of the guard."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple, Protocol

from msgspec import Struct, field

from runguard.accounts.key_cache import App
from runguard.common.ids import new_id, scoped_key
from runguard.policy import Policy
from runguard.state.base import Write
from runguard.wire import Decision, Step


class Tracker(Protocol):
    """For a door whose requests make sense only beside earlier ones, such as the proxy's conversations.

    It keeps its notes in the session's `memos`. After a conflict, both methods are called again.
    """

    def steps(self, step: Step, memos: dict[str, bytes], now: float) -> Sequence[Step]:
        """The request's step, placed in its run, after any steps of that run that lead up to it."""

    def answer(self, decisions: Sequence[Decision], memos: dict[str, bytes], now: float) -> Decision:
        """The door's answer, from the decisions on those steps up to the first refusal."""


class SideWriter:
    """A Tracker whose `answer` also leaves records to be written beside the session, in the same commit."""

    def side_writes(self) -> Mapping[str, Write]:
        raise NotImplementedError


class Claim(NamedTuple):
    """A request's use of an idempotency key."""

    key: str  # of its receipt
    body_digest: str


class Renewal(NamedTuple):
    """A hold for the rest of work that was admitted earlier. It is taken whatever the checks say."""

    usd: Decimal
    seconds: float


class Request(Struct):
    app: App
    session_id: str
    step: Step
    policy: Policy
    tracker: Tracker | None = None
    # A detached request's session starts empty each time. Its trips are stored, and its state is not.
    is_detached: bool = False
    is_session_new: bool = False  # its id has just been made up, so there is nothing to read
    id: str = field(default_factory=new_id)  # of its decision, and of its hold
    claim: Claim | None = None
    customer_id: str | None = None  # if it names none, the guard puts the session's latest here
    key_id: str = ""  # of the guard key that it came with
    is_free: bool = False  # it costs nothing, so a customer's own caps do not stand in its way
    # When the guard first saw it. A later step of one model request, such as its charge, is given the first's.
    admitted_at: float | None = None
    # With this, it waits while only other holds stand in its way. It returns when the client has left.
    client_left: Callable[[], Awaitable[object]] | None = None
    # Given the request, its run and its customer, this says what is owed if its hold is never settled.
    hold_note: Callable[["Request", str | None, str | None], str] | None = None
    settles: str | None = None  # the ledger's name of the hold that the proxy settles with it
    renewal: Renewal | None = None
    lapsed_at: float | None = None  # for the estimate of a hold that has lapsed, which counts in that day
    # Set by the guard.
    is_stopped: bool = False
    may_wait: bool = False  # if it is held back, nothing is stored, since it will be decided again
    decided_at: float | None = None
    begins_run: bool = False  # its session or its run was not known before

    @property
    def session_key(self) -> str:
        return scoped_key(self.app.uid, self.session_id)

    @property
    def is_settlement(self) -> bool:
        return self.settles is not None

    def follow_up(self, step: Step) -> "Request":
        """A later step of the same work, such as its charge."""
        return Request(
            self.app,
            self.session_id,
            step,
            self.policy,
            is_detached=self.is_detached,
            customer_id=self.customer_id,
            key_id=self.key_id,
            is_free=self.is_free,
            admitted_at=self.admitted_at,
        )

    @property
    def receipt_keys(self) -> tuple[str, ...]:
        return () if self.claim is None else (self.claim.key,)

    def count_once(self, idempotency_key: str, body_digest: str) -> None:
        self.claim = Claim(scoped_key(receipts_of(self.app.uid), idempotency_key), body_digest)


def receipts_of(app_uid: str) -> str:
    """How the keys of an app's receipts begin."""
    return f"{app_uid}-receipt"
