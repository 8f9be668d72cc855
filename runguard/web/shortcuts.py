"""Two shortcuts past ASGI for small requests under uvicorn, which together save a tenth of a decision's CPU.

They rely on uvicorn's request object, so pyproject.toml pins its minor version. Under any other server,
and in any unusual case, they decline and the caller uses ASGI.
"""

from collections.abc import Sequence

from starlette.types import Receive, Send
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, RequestResponseCycle

_JSON = ((b"content-type", b"application/json"),)


def arrived_body(receive: Receive) -> bytes | None:
    """The body, if all of it is here already: no timeout is needed to read it."""
    cycle = getattr(receive, "__self__", None)
    if type(cycle) is not RequestResponseCycle or cycle.more_body or cycle.disconnected:
        return None
    body, cycle.body = bytes(cycle.body), bytearray()
    cycle.message_event.clear()
    cycle.waiting_for_100_continue = False
    return body


def sent_at_once(
    send: Send, status: int, body: bytes, headers: Sequence[tuple[bytes, bytes]] = _JSON
) -> bool:
    """Send the head and the body in one packet, where ASGI would send two. Headers are not checked."""
    cycle = getattr(send, "__self__", None)
    if type(cycle) is not RequestResponseCycle or not cycle.keep_alive:
        return False
    if cycle.disconnected or cycle.flow.write_paused or cycle.transport.is_closing():
        return False
    lines = b"\r\n".join(map(b": ".join, (*cycle.default_headers, *headers)))
    cycle.transport.write(
        b"%b%b\r\ncontent-length: %d\r\n\r\n%b" % (STATUS_LINE[status], lines, len(body), body)
    )
    cycle.response_started = cycle.response_complete = True
    cycle.message_event.set()
    cycle.on_response()
    return True
