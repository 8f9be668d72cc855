"""Requests that only other requests' holds stand in the way of wait here, in the order of their arrival."""

import asyncio
import bisect
import contextlib
import itertools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from runguard.guard.counters import ledger_scopes
from runguard.guard.request import Request
from runguard.wire import Decision

_POLL_SECONDS = 0.2  # for the first in a line, since a hold may be released on another server
_LOOK_AROUND_SECONDS = 1


@dataclass(order=True, slots=True)
class _Waiter:
    ticket: int
    scope: str = field(default="", compare=False)  # of the line that it stands in
    woken: asyncio.Event = field(default_factory=asyncio.Event, compare=False)


class WaitingLines:
    """There is a line for each session or wider scope whose money is all held. Only its first asks again."""

    def __init__(
        self,
        decide: Callable[[Request], Awaitable[Decision]],
        must_leave: Callable[[Request], bool],
        note_wait: Callable[[Request, float], None],
    ) -> None:
        self._decide = decide
        self._must_leave = must_leave
        self._note_wait = note_wait
        self._lines: dict[str, list[_Waiter]] = {}  # by scope
        self._tickets = itertools.count()

    async def decide_in_turn(
        self, request: Request, client_left: Callable[[], Awaitable[object]]
    ) -> Decision:
        patience = request.policy.budget.max_wait_seconds
        request.may_wait = patience > 0
        decision = None
        if not (request.may_wait and self._line_ahead(request, None)):
            decision = await self._decide(request)
            if not (request.may_wait and decision.is_held_back):
                return decision

        now = asyncio.get_running_loop().time
        waiter, began = _Waiter(next(self._tickets)), now()
        departure = asyncio.ensure_future(client_left())
        departure.add_done_callback(lambda _: waiter.woken.set())
        blocked_by = _blocking_scope(request, decision) if decision else ""
        try:
            while True:
                ahead = self._line_ahead(request, waiter)
                self._stand_in(ahead or blocked_by, waiter)
                if ahead or blocked_by:
                    pause = _LOOK_AROUND_SECONDS if ahead else _POLL_SECONDS
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(min(pause, began + patience - now())):
                            await waiter.woken.wait()
                    waiter.woken.clear()
                if departure.done():
                    return Decision(False, request.id, {}, [], "budget", retryable=True)  # nobody reads it
                request.may_wait = now() - began < patience and not self._must_leave(request)
                if request.may_wait and self._line_ahead(request, waiter):
                    continue
                decision = await self._decide(request)
                if not (request.may_wait and decision.is_held_back):
                    return decision
                blocked_by = _blocking_scope(request, decision)
        finally:
            departure.cancel()
            self._stand_in("", waiter)
            self._note_wait(request, now() - began)

    def wake(self, request: Request) -> None:
        """The request may have released a hold."""
        for scope in _scopes(request).values() if self._lines else ():
            if line := self._lines.get(scope):
                line[0].woken.set()

    def _line_ahead(self, request: Request, waiter: _Waiter | None) -> str:
        """The scope of one of the request's lines in which an earlier request waits."""
        # The account has one line, and an app that is held to no limit must not stand in it.
        if (lines := self._lines) and request.step.reserve_usd and request.policy.budget.mode == "enforce":
            for scope in _scopes(request).values():
                if scope in lines and (waiter is None or lines[scope][0] < waiter):
                    return scope
        return ""

    def _stand_in(self, scope: str, waiter: _Waiter) -> None:
        """With no scope, it leaves."""
        if scope == waiter.scope:
            return
        lines = self._lines
        if line := lines.get(waiter.scope):
            del line[bisect.bisect_left(line, waiter)]
            if line:
                line[0].woken.set()
            else:
                del lines[waiter.scope]
        waiter.scope = scope
        if scope:
            bisect.insort(lines.setdefault(scope, []), waiter)


def _scopes(request: Request) -> dict[str, str]:
    app = request.app
    return {"max": request.session_key} | ledger_scopes(
        app.account_id, app.uid, request.key_id, request.customer_id
    )


def _blocking_scope(request: Request, decision: Decision) -> str:
    owner = str((decision.evidence or {}).get("limit")).partition("_")[0]
    return _scopes(request).get(owner, request.session_key)
