"""Decides, while a stream flows, whether it must be cut."""

import contextlib

from runguard.checks.spiral.rules.collapse import CollapseWatch
from runguard.conversation import stored_responses
from runguard.conversation.formats.base import WARNING_PREFIX
from runguard.proxy.admission import Admission
from runguard.proxy.meters import StreamMeter
from runguard.store.state.base import StoreBusyError, StoreUnavailableError
from runguard.wire import Decision, Step

_PROSE_BYTES_AT_A_TIME = 512
_SPIRAL = frozenset({"spiral"})


class StreamGuard:
    def __init__(self, admission: Admission, meter: StreamMeter) -> None:
        self._admission = admission
        self._meter = meter
        self._watch = CollapseWatch() if admission.policy.settings["spiral"].mode != "off" else None

    async def ending(self) -> bytes | None:
        """Call this after each chunk. Returns the stream's last events if it must end here."""
        prose = self._meter.take_prose(_PROSE_BYTES_AT_A_TIME)
        if not (prose and self._watch and (collapse := self._watch.read(prose))):
            return None
        self._watch = None  # in shadow mode the stream goes on, and has tripped once
        admission = self._admission
        step = Step(admission.cursor.run_id, collapse=collapse, only=_SPIRAL)
        with contextlib.suppress(StoreUnavailableError, StoreBusyError):
            decision = await admission.guard.decide(admission.guard_request(step, None))
            if not decision.allowed:
                return self._last_events(decision)
        return None

    def _last_events(self, decision: Decision) -> bytes:
        request = self._admission.request
        return self._meter.ending(
            f"{WARNING_PREFIX} This answer was cut short. {decision.message}",
            request.tokens,
            stored_responses.REPLY_PREFIX + decision.decision_id,
            request.wants_streamed_usage,
        )
