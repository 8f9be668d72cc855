"""Decides, while a stream flows, whether it must be cut."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import cast

import aiohttp

from runguard.checks.spiral.rules.collapse import CollapseWatch
from runguard.proxy.conversation import own_replies
from runguard.proxy.conversation_bill import ConversationBill
from runguard.proxy.formats.base import WARNING_PREFIX
from runguard.proxy.meters import StreamMeter
from runguard.state.base import StoreBusyError, StoreUnavailableError
from runguard.wire import Decision, Step

_STOP_CHECK_SECONDS = 0.25  # with a second for a stop to reach this server, a stream ends within two
_BYTES_AT_A_TIME = 8192  # so that a stream is cut soon after its cause, however fast it comes
_BYTES_BETWEEN_REVIEWS = 4096  # some 15 to 30 events of one token each
_PROSE_BYTES_AT_A_TIME = 512
_SPIRAL = frozenset({"spiral"})


class _Reader:
    """Reads a stream, and says when to review it: after so many bytes or so much time, and not for each event.

    One timer serves many reads, since `asyncio.timeout` around each would cost more than metering its event.
    """

    def __init__(self, content: aiohttp.StreamReader) -> None:
        self._content = content
        self._loop = asyncio.get_running_loop()
        self._unreviewed_bytes = 0
        self._task = cast("asyncio.Task[None]", asyncio.current_task())
        self._has_timer = self._is_late = self._is_waiting = False

    async def read(self) -> bytes:
        """The next chunk, or nothing if a review falls due first: a stream that stalls is metered and stopped too."""
        if not self._has_timer:
            self._has_timer = True
            self._loop.call_later(_STOP_CHECK_SECONDS, self._wake)
        self._is_waiting = True
        try:
            chunk = await self._content.read(_BYTES_AT_A_TIME)
        except asyncio.CancelledError:
            if self._is_waiting or self._task.uncancel():
                raise  # someone else has cancelled it
            return b""
        finally:
            self._is_waiting = False
        self._unreviewed_bytes += len(chunk)
        return chunk

    def take_review(self) -> bool:
        """Whether a review is due. If so, the count starts again."""
        if not self._is_late and self._unreviewed_bytes < _BYTES_BETWEEN_REVIEWS:
            return False
        self._unreviewed_bytes, self._is_late = 0, False
        return True

    def _wake(self) -> None:
        self._has_timer, self._is_late = False, True
        if self._is_waiting:
            self._is_waiting = False  # by which `read` knows who has cancelled it
            self._task.cancel()


class StreamGuard:
    def __init__(self, bill: ConversationBill, meter: StreamMeter, content: aiohttp.StreamReader) -> None:
        self._bill = bill
        self._admission = bill.admission
        self._meter = meter
        self._watch = CollapseWatch() if bill.admission.policy.settings["spiral"].mode != "off" else None
        self.reader = _Reader(content)

    async def ending(self) -> bytes | None:
        """Review the stream. Returns its last events if it must end here."""
        meter, request = self._meter, self._admission.request
        refusal = (
            (self._admission.stopped() if self._admission.is_stopped() else None)
            or await self._collapse()
            or await self._bill.pay_instalment(meter)
        )
        if refusal is None:
            return None
        return meter.ending(
            f"{WARNING_PREFIX} This answer was cut short. {refusal.user_message}",
            request.tokens,
            own_replies.REPLY_PREFIX + refusal.decision_id,
            request.wants_streamed_usage,
        )

    async def _collapse(self) -> Decision | None:
        prose = self._meter.take_prose(_PROSE_BYTES_AT_A_TIME)
        if not (prose and self._watch and (collapse := self._watch.read(prose))):
            return None
        self._watch = None  # in shadow mode the stream goes on, and has tripped once
        admission = self._admission
        step = Step(admission.cursor.run_id, collapse=collapse, only=_SPIRAL)
        with contextlib.suppress(StoreUnavailableError, StoreBusyError):
            decision = await admission.guard.decide(admission.guard_request(step, None))
            if not decision.allowed:
                return decision
        return None


class StoppedError(Exception):
    pass


@contextlib.asynccontextmanager
async def until_stopped(is_stopped: Callable[[], bool]) -> AsyncIterator[None]:
    """Cancels its block and raises StoppedError, once someone stops the agent."""

    # A task, because a timer that sets itself again is a cycle, which would keep the request's body in memory.
    async def watch() -> None:
        await asyncio.sleep(_STOP_CHECK_SECONDS)
        while not is_stopped():
            await asyncio.sleep(_STOP_CHECK_SECONDS)
        scope.reschedule(asyncio.get_running_loop().time())

    watcher = asyncio.create_task(watch())
    try:
        async with asyncio.timeout(None) as scope:
            yield
    except TimeoutError:
        if scope.expired():
            raise StoppedError from None
        raise
    finally:
        watcher.cancel()
