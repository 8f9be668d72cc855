"""Two shortcuts past ASGI for small requests under uvicorn, which together save a tenth of a decision's CPU.

They rely on uvicorn's request object, so pyproject.toml pins its minor version. Under any other server,
and in any unusual case, they decline and the caller uses ASGI.
"""

from starlette.types import Receive, Send
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, RequestResponseCycle

_JSON_ANSWER = b"%b%bcontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b"


def arrived_body(receive: Receive) -> bytes | None:
    """The body, if all of it is here already: no timeout is needed to read it."""
    cycle = getattr(receive, "__self__", None)
    if type(cycle) is not RequestResponseCycle or cycle.more_body or cycle.disconnected:
        return None
    body, cycle.body = bytes(cycle.body), bytearray()
    cycle.message_event.clear()
    cycle.waiting_for_100_continue = False
    return body


def sent_at_once(send: Send, status: int, json: bytes) -> bool:
    """Send the head and the body in one packet, where ASGI would send two."""
    cycle = getattr(send, "__self__", None)
    if type(cycle) is not RequestResponseCycle or not cycle.keep_alive:
        return False
    if cycle.disconnected or cycle.flow.write_paused or cycle.transport.is_closing():
        return False
    headers = b"".join([b"%b: %b\r\n" % header for header in cycle.default_headers])
    cycle.transport.write(_JSON_ANSWER % (STATUS_LINE[status], headers, len(json), json))
    cycle.response_started = cycle.response_complete = True
    cycle.message_event.set()
    cycle.on_response()
    return True
