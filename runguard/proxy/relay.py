"""Carries a provider's response to the client as it arrives, for as long as the client stays."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NamedTuple

import aiohttp
from starlette.types import Receive, Send

from runguard.common.bodies.large_bodies import LARGE_BYTES, begin_request
from runguard.common.bodies.off_loop import off_loop
from runguard.common.forwarding import RawHeaders, returned_headers
from runguard.proxy.array_streams import ArrayMeter
from runguard.proxy.billing import Bill, M
from runguard.proxy.conversation.request import ModelRequest
from runguard.proxy.conversation.stored_responses import is_thread
from runguard.proxy.conversation_bill import ConversationBill
from runguard.proxy.formats.base import object_of
from runguard.proxy.meters import BodyMeter, Meter, StreamMeter
from runguard.proxy.stream_guard import StreamGuard, until_stopped
from runguard.proxy.upstream import Upstream, UpstreamError

_ERROR_BYTES_READ = 16_384
_BUSY_BYTES = 8192
_USAGE_WAIT_SECONDS = 30
_LINGER_CHECK_SECONDS = 0.05
_WARNING = b"x-runguard-warning"

log = logging.getLogger(__name__)


class Client(NamedTuple):
    """The connection of a request whose body has been read."""

    receive: Receive
    send: Send
    note_id: Callable[[str], Awaitable[None]] | None = None  # gets the answer's id before the client does


async def relay(upstream: Upstream, body: bytes, client: Client) -> None:
    """For a request that is not guarded. Raises UpstreamError before anything has been sent."""
    async with while_connected(client.receive), await upstream.send(body) as response:
        await carry(response, Meter(), None, list, client)


async def relay_guarded(
    upstream: Upstream, request: ModelRequest, bill: ConversationBill, headers: RawHeaders, client: Client
) -> None:
    """The bill is settled however this ends. Raises UpstreamError or StoppedError before anything has been sent."""
    begin_request(0)  # the body has been judged, so recording its charges needs no thread
    meter = Meter()  # a provider bills the input even of a request whose client has left
    patience = _USAGE_WAIT_SECONDS if request.streams else bill.admission.policy.budget.hold_seconds

    def is_worth_reading_on() -> bool:
        """For the usage. The provider bills the whole of an answer that is not streamed, or is all written."""
        return not upstream.is_free and (meter.answer.is_finishing or not request.streams)

    def own_headers() -> RawHeaders:
        return _with_warning(headers, bill.price_warning())

    try:
        async with while_connected(client.receive, is_worth_reading_on, patience):
            async with (
                until_stopped(bill.admission.is_stopped) if request.streams else contextlib.nullcontext()
            ):
                response, hides_usage, start = await _ask(upstream, request)
            bill.note_silence(meter)
            async with response:
                if response.status >= 300:
                    await bill.settle(None)
                elif _is_stream(request, response):
                    reads_start = bill.admission.recognition is not None
                    meter = StreamMeter(request.shape, hides_usage, is_thread(request), reads_start)
                    headers = [*headers, (b"x-accel-buffering", b"no")]
                elif request.streams and request.shape.event_stream_query:
                    meter = ArrayMeter(request.shape)
                    headers = [*headers, (b"x-accel-buffering", b"no")]
                else:
                    meter = BodyMeter(request.shape)
                guard = StreamGuard(bill, meter, response.content) if isinstance(meter, StreamMeter) else None
                await carry(response, meter, bill, own_headers, client, start, guard)
    except UpstreamError as error:
        # A connection that is dropped at once was closed before the provider could begin.
        has_worked = type(meter) is not Meter or (error.was_sent and bill.note_silence(meter))
        await bill.settle(meter if has_worked else None)
        raise
    finally:
        bill.settle_later(meter)


def _is_stream(request: ModelRequest, response: aiohttp.ClientResponse) -> bool:
    kind = response.headers.get("content-type", "").lower()
    return "event-stream" in kind or (request.streams and "json" not in kind)


async def _ask(upstream: Upstream, request: ModelRequest) -> tuple[aiohttp.ClientResponse, bool, bytes]:
    """The response, whether its usage was asked for by the proxy alone, and what has been read of it."""
    is_chat_stream = request.shape.streams_usage_on_request and request.streams
    options = request.get("stream_options") if is_chat_stream else None
    if not is_chat_stream or object_of(options).get("include_usage"):
        return await upstream.send(request.body()), False, b""
    request.set("stream_options", object_of(options) | {"include_usage": True})
    response = await upstream.send(request.body())
    if response.status not in (400, 422):
        return response, True, b""
    start = b""
    with contextlib.suppress(aiohttp.ClientError):
        while len(start) < _ERROR_BYTES_READ and (chunk := await response.content.readany()):
            start += chunk
    if b"stream_options" not in start and b"include_usage" not in start:
        return response, False, start
    response.close()  # this provider does not know the option, so its streams are charged an estimate
    request.set("stream_options", options)
    return await upstream.send(request.body()), False, b""


async def carry(
    response: aiohttp.ClientResponse,
    meter: M,
    bill: Bill[M] | None,
    own_headers: Callable[[], RawHeaders],
    client: Client,
    start: bytes = b"",
    guard: StreamGuard | None = None,
    head_waits: bool = False,
) -> None:
    """The bill is charged before the client gets the end, so its next request finds the money spent.

    With `head_waits`, the headers wait until the meter lets data through, so that they can say how it was charged.
    """
    content, send, note_id = response.content, client.send, client.note_id
    read = guard.reader.read if guard else content.readany

    async def send_head(*more: tuple[bytes, bytes]) -> None:
        headers = [*returned_headers(response), *own_headers(), *more]
        await send({"type": "http.response.start", "status": response.status, "headers": headers})

    # A response of known length can wait for its body, and then usually leaves in one packet.
    is_started = response.content_length is None and not content.is_eof() and not head_waits
    try:
        if is_started:
            await send_head()
        while True:
            chunk = start or await read()
            start, is_last = b"", content.at_eof()
            if meter.unread_bytes + len(chunk) > LARGE_BYTES:
                data = await off_loop(_metered, meter, chunk, is_last)
            else:
                data = _metered(meter, chunk, is_last)
            if note_id and meter.answer.id:
                await note_id(meter.answer.id)
                note_id = None
            is_open = not (is_last or meter.answer.is_complete)
            if guard and is_open and guard.reader.take_review() and (ending := await guard.ending()):
                response.close()  # which is how a provider is told to stop
                data, is_last = data + ending, True
            if bill and (is_last or meter.answer.is_complete):
                await bill.settle(meter)
            elif meter.answer.has_finish_reason and isinstance(bill, ConversationBill):
                await bill.offer_answer(meter.answer)
            if not is_started and (data or is_last or not head_waits):
                await send_head(*([(b"content-length", b"%d" % len(data))] if is_last and data else []))
                is_started = True
            if data or is_last:
                await send({"type": "http.response.body", "body": data, "more_body": not is_last})
            if is_last:
                return
            if len(chunk) >= _BUSY_BYTES:  # more is probably buffered, so the next read would not wait
                await asyncio.sleep(0)
    except Exception as error:
        problem = f"The provider's response broke off ({type(error).__name__})."
        if not is_started:
            raise UpstreamError(problem) from None
        # With its response left unfinished, the server cuts the connection, and the client sees that too.
        log.warning(problem, exc_info=not isinstance(error, aiohttp.ClientError | OSError))


def _metered(meter: Meter, chunk: bytes, is_last: bool) -> bytes:
    return meter.feed(chunk) + meter.finish() if is_last else meter.feed(chunk)


def _with_warning(headers: RawHeaders, warning: str) -> RawHeaders:
    if not warning:
        return headers
    added = f"budget: {warning}".encode("unicode_escape")
    earlier = [value for name, value in headers if name == _WARNING]
    return [
        *(header for header in headers if header[0] != _WARNING),
        (_WARNING, b" ".join([*earlier, added])),
    ]


@contextlib.asynccontextmanager
async def while_connected(
    receive: Receive, lingers: Callable[[], bool] = lambda: False, patience: float = 0
) -> AsyncIterator[None]:
    """Cancels its block when the client disconnects. While `lingers`, it may go on for up to `patience` seconds."""

    async def watch() -> None:
        await receive()
        now = asyncio.get_running_loop().time
        deadline = now() + patience
        while lingers() and now() < deadline:
            await asyncio.sleep(_LINGER_CHECK_SECONDS)
        scope.reschedule(now())

    try:
        async with asyncio.timeout(None) as scope:
            watcher = asyncio.create_task(watch())
            try:
                yield
            finally:
                watcher.cancel()
    except TimeoutError:
        if not scope.expired():
            raise
