"""The guard of a server that sends spans. Any other server runs none of this."""

from collections.abc import Awaitable, Callable

from runguard.guard.history import History
from runguard.guard.request import Request
from runguard.guard.service import Guard
from runguard.policy import Policy
from runguard.state.base import StoreBusyError, StoreUnavailableError
from runguard.tracing.spans import CURRENT_SPAN
from runguard.wire import Decision


class TracedGuard(Guard):
    """Notes each decision and charge in the span of the request that has caused it."""

    async def decide(self, request: Request) -> Decision:
        return await _noted(super().decide, request)

    async def record(self, request: Request) -> Decision:
        return await _noted(super().record, request)

    def refuse_as_stopped(self, decision_id: str, policy: Policy) -> Decision:
        decision = super().refuse_as_stopped(decision_id, policy)
        if span := CURRENT_SPAN.get():
            span.decided(decision)
        return decision

    def _note_commit(self, request: Request, history: History) -> None:
        super()._note_commit(request, history)
        if span := CURRENT_SPAN.get():
            span.charged(history.spend)


async def _noted(decide: Callable[[Request], Awaitable[Decision]], request: Request) -> Decision:
    if (span := CURRENT_SPAN.get()) is None:
        return await decide(request)
    with span:
        span.asked(request.step)
        try:
            decision = await decide(request)
        except (StoreBusyError, StoreUnavailableError) as error:
            span.undecided("busy" if isinstance(error, StoreBusyError) else "store_unavailable")
            raise
        span.decided(decision, request.step.judged)
        return decision
