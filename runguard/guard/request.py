"""What a door asks of the guard."""

import asyncio
import random
from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct, field

from runguard.accounts.key_cache import App
from runguard.policy import Policy
from runguard.store.state.base import Claim, scoped_key
from runguard.wire import AppSpend, Decision, Step


class Tracker(Protocol):
    """For a door whose requests make sense only beside earlier ones, such as the proxy's conversations.

    It keeps its notes in the session's `memos`. After a conflict, both methods are called again.
    """

    def steps(self, step: Step, memos: dict[str, bytes], now: float) -> Sequence[Step]:
        """The request's step, placed in its run, after any steps of that run that lead up to it."""

    def answer(self, decisions: Sequence[Decision], memos: dict[str, bytes], now: float) -> Decision:
        """The door's answer, from the decisions on those steps up to the first refusal."""


def _new_id() -> str:
    return random.getrandbits(96).to_bytes(12).hex()


class Posted(Struct):
    """A request's visit to the ledger, which is made once however often the request is decided."""

    customer_id: str | None
    spend: AppSpend


class Request(Struct):
    app: App
    session_id: str
    step: Step
    policy: Policy
    tracker: Tracker | None = None
    is_detached: bool = (
        False  # the session starts empty each time: its trips are stored, and its state is not
    )
    id: str = field(default_factory=_new_id)  # of its decision, and of its hold
    claim: Claim | None = None
    customer_id: str | None = None  # a session keeps the first that it is given
    is_free: bool = False  # it costs nothing, so a customer's own caps do not stand in its way
    # When the guard first saw it. A later step of one model request, such as its charge, is given the first's.
    admitted_at: float | None = None
    # Set by the guard.
    posted: Posted | None = None
    # After a failure. It ends once the store is tidied up, with whether the request's write was applied.
    lost_write: asyncio.Task[bool] | None = None
    is_stopped: bool = False

    def count_once(self, idempotency_key: str, body_digest: str) -> None:
        self.claim = Claim(scoped_key(self.app.uid, idempotency_key), body_digest, self.id)
