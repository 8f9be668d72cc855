"""A client on a kept-alive connection sends one head again and again, changing only its Content-Length.

Such a request needs no parsing: the parser has accepted these very bytes before. A route opts in by
leaving a handler under `ON_REPEAT` in its scope. Anything else goes through the parser as usual.
"""

import re
import time
from collections.abc import Callable, Coroutine
from typing import Any, Final

from starlette.types import Send

from runguard.web.server.connection import LimitedConnection

ON_REPEAT: Final = "runguard.on_repeat"
RepeatHandler = Callable[[bytes, Send], Coroutine[Any, Any, None]]  # takes the body, and raises nothing

_CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: (\d{1,7})(?=\r\n)")
_CHANGES_FRAMING = (b"\ntransfer-encoding", b"\nexpect", b"\nupgrade")


class RepeatingConnection(LimitedConnection):
    _previous = b""  # the latest read, if it began a request
    _head: tuple[bytes, bytes] | None = None  # what stands before and after the length
    _has_repeated = False  # since the idle timer was set

    def data_received(self, data: bytes) -> None:
        cycle = self.cycle
        is_idle = cycle is None or (
            cycle.response_complete and not cycle.more_body and cycle.scope is self.scope
        )
        if is_idle and cycle is not None and ON_REPEAT in cycle.scope and time.monotonic() < self.deadline:
            if self._previous:
                self._head, self._previous = _split_head(self._previous), b""
            if self._head is not None and (body := _body_after(*self._head, data)) is not None:
                self._repeat(body)
                return
        self._head, self._previous = None, data if is_idle and len(data) < 32_768 else b""
        super().data_received(data)

    def _repeat(self, body: bytes) -> None:
        """The finished request's cycle stands for this one, so pipelining and shutdown work as ever."""
        self._has_repeated = True
        cycle = self.cycle
        cycle.response_started = cycle.response_complete = False
        cycle.chunked_encoding = None
        cycle.on_response = self._on_repeat_answered
        handler: RepeatHandler = cycle.scope[ON_REPEAT]  # type: ignore[typeddict-item]
        task = self.loop.create_task(handler(body, cycle.send))  # type: ignore[arg-type]
        task.add_done_callback(self.tasks.discard)
        self.tasks.add(task)

    def _on_repeat_answered(self) -> None:
        if self.timeout_keep_alive_task is None:  # the parser has been fed meanwhile
            self.on_response_complete()

    def timeout_keep_alive_handler(self) -> None:
        """Repeats leave the idle timer running, which is cheaper than setting it anew for each."""
        if self._has_repeated:
            self._has_repeated = False
            self.timeout_keep_alive_task = self.loop.call_later(
                self.timeout_keep_alive, self.timeout_keep_alive_handler
            )
        else:
            super().timeout_keep_alive_handler()


def _split_head(data: bytes) -> tuple[bytes, bytes] | None:
    """None unless the data is exactly one request, framed by its Content-Length."""
    head = data[: data.find(b"\r\n\r\n") + 4]
    lowered = head.lower()
    length = _CONTENT_LENGTH.search(lowered)
    if length is None or not head.startswith(b"POST ") or len(head) + int(length[1]) != len(data):
        return None
    if any(header in lowered for header in _CHANGES_FRAMING):
        return None
    return head[: length.start(1)], head[length.end(1) :]


def _body_after(before: bytes, after: bytes, data: bytes) -> bytes | None:
    digits_and_body = len(data) - len(before) - len(after)
    length = digits_and_body - len(str(digits_and_body))
    head = b"%b%d%b" % (before, length, after)
    return (
        data[len(head) :]
        if length > 0 and len(head) + length == len(data) and data.startswith(head)
        else None
    )
