"""Requests that only other requests' holds stand in the way of wait here, in the order of their arrival."""

import asyncio
import bisect
import contextlib
import itertools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from runguard.guard.counters import scopes_by_owner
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
    """There is a line for each session, customer and app whose money is all held. Only its first asks again."""

    def __init__(
        self,
        decide: Callable[[Request], Awaitable[Decision]],
        must_leave: Callable[[Request], bool],
        note_wait: Callable[[Request, float], None],
    ) -> None:
        self._decide = decide
        self._must_leave = must_leave
        self._note_wait = note_wait
        self._lines: dict[str, dict[str, list[_Waiter]]] = {}  # by app and scope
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
                self._stand_in(request.app.uid, ahead or blocked_by, waiter)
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
            self._stand_in(request.app.uid, "", waiter)
            self._note_wait(request, now() - began)

    def wake(self, app_uid: str) -> None:
        """A hold of this app has been released."""
        for line in self._lines.get(app_uid, {}).values():
            line[0].woken.set()

    def _line_ahead(self, request: Request, waiter: _Waiter | None) -> str:
        """The scope of one of the request's lines in which an earlier request waits."""
        if (lines := self._lines.get(request.app.uid)) and request.step.reserve_usd:
            for scope in _scopes(request).values():
                if scope in lines and (waiter is None or lines[scope][0] < waiter):
                    return scope
        return ""

    def _stand_in(self, app_uid: str, scope: str, waiter: _Waiter) -> None:
        """With no scope, it leaves."""
        if scope == waiter.scope:
            return
        lines = self._lines.setdefault(app_uid, {})
        if line := lines.get(waiter.scope):
            del line[bisect.bisect_left(line, waiter)]
            if line:
                line[0].woken.set()
            else:
                del lines[waiter.scope]
        waiter.scope = scope
        if scope:
            bisect.insort(lines.setdefault(scope, []), waiter)
        elif not lines:
            del self._lines[app_uid]


def _scopes(request: Request) -> dict[str, str]:
    return scopes_by_owner(request.app.uid, request.session_key, request.customer_id)


def _blocking_scope(request: Request, decision: Decision) -> str:
    owner = str((decision.evidence or {}).get("limit")).partition("_")[0]
    return _scopes(request).get(owner, request.session_key)
