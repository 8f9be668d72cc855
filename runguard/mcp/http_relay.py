"""Carries one HTTP request to an MCP server, and its answer back as it arrives."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

import aiohttp
from starlette.types import Send
from yarl import URL

from runguard.common.bodies.event_streams import EVENT_END, event_data
from runguard.common.bodies.large_bodies import LARGE_BYTES, begin_request
from runguard.common.bodies.off_loop import off_loop, off_loop_if_large
from runguard.common.egress import PRIVATE_ADDRESS_MESSAGE, ProxyError, refused_as_private
from runguard.common.forwarding import RawHeaders, returned_headers, sent_headers
from runguard.common.times import tidy_retry_after
from runguard.mcp.frames import NO_END, Frame, Frames
from runguard.mcp.requests import INTERNAL_ERROR, Message, error_response
from runguard.mcp.results import RESUMABLE, Response, ToolResult, read_response
from runguard.mcp.warnings import OutputSchemas, with_warnings

CONNECT_SECONDS = 15
SILENCE_SECONDS = 600

# The answer comes from the dashboard's origin, so it must not act on a browser or on a reverse proxy.
_NOT_RETURNED = (
    *(b"content-security-policy", b"x-content-type-options", b"clear-site-data", b"refresh", b"link"),
    *(b"service-worker-allowed", b"nel", b"report", b"set-", b"x-accel-", b"x-sendfile"),
)
_ADDED = [
    (b"content-security-policy", b"sandbox; default-src 'none'"),
    (b"x-content-type-options", b"nosniff"),
    (b"x-accel-buffering", b"no"),
]
_EVENT_ID = re.compile(rb"id(?<![^\r\n]id): ?[^\s]")  # beginning with a literal is many times quicker
_MOST_LINES = 100_000  # of an event that is written anew, with a warning
_MOST_REDIRECTS = 5
_BROKEN = (aiohttp.ClientError, OSError)

log = logging.getLogger(__name__)


class UpstreamError(Exception):
    """The server gave no usable answer. The message is for the client, and holds no URL or header."""

    def __init__(self, problem: str, status: int = 502) -> None:
        super().__init__(problem)
        self.status = status
        self.retry_after: str | None = None  # the server's own


def is_endless(method: str, message: Message) -> bool:
    """Whether the client only listens, for as long as it is connected."""
    return method == "GET" or message.method == "subscriptions/listen"


@dataclass(slots=True)
class Relay:
    name: str
    message: Message
    send: Send
    schemas: OutputSchemas
    report: Callable[[ToolResult], Awaitable[None]] | None = None  # for a call; used at most once
    warnings: Sequence[str] = ()
    tool: str = ""
    _is_started: bool = field(default=False, init=False)
    _is_answered: bool = field(default=False, init=False)
    _is_resumable: bool = field(default=False, init=False)

    async def run(
        self, session: aiohttp.ClientSession, method: str, url: URL, headers: RawHeaders, body: bytes
    ) -> None:
        """Raises UpstreamError before anything has been sent."""
        try:
            async with await self._ask(session, method, url, headers, body) as response:
                await self._carry(response)
        except (*_BROKEN, ValueError, UpstreamError) as error:
            failure = self._explained(error)
            await self.finish(ToolResult(str(failure), is_error=True))
            if not self._is_started:
                raise failure from None
            # With its response left unfinished, the server cuts the connection, and the client sees that too.
            log.warning("%s", failure)

    async def finish(self, result: ToolResult) -> None:
        """Report the call's result, unless it has one."""
        if report := self.report:
            self.report = None
            await asyncio.shield(report(result))

    async def _ask(
        self, session: aiohttp.ClientSession, method: str, url: URL, headers: RawHeaders, body: bytes
    ) -> aiohttp.ClientResponse:
        """Follows redirects within the origin. None is passed on: the client would follow it around the check."""
        silence = None if is_endless(method, self.message) else SILENCE_SECONDS
        for _ in range(_MOST_REDIRECTS + 1):
            response = await session.request(
                method,
                url,
                headers=sent_headers(headers),
                data=body or None,
                allow_redirects=False,
                skip_auto_headers=("Accept", "Content-Type", "User-Agent"),
                timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS, sock_read=silence),
            )
            if not (300 <= response.status < 400 and "location" in response.headers):
                return response
            response.release()
            if (target := _within_origin(url, response.headers["location"])) is None:
                raise self._failure("answered with a redirect to another origin", "Put its final URL in")
            url = target
            if response.status == 303:  # the request has been carried out, and its answer is to be fetched
                method, body = "GET", b""
                headers = [header for header in headers if not header[0].startswith(b"content-")]
        raise self._failure(f"answered with more than {_MOST_REDIRECTS} redirects", "Put its final URL in")

    async def _carry(self, response: aiohttp.ClientResponse) -> None:
        if self.message.id is None:
            await self._pass_on(response)
        elif 400 <= response.status < 500:  # such as a challenge to sign in, which clients act on
            await self.finish(_turned_away(response))
            await self._pass_on(response)
        elif response.content_type == "text/event-stream":
            await self._carry_events(response)
        else:
            await self._carry_body(response)

    async def _pass_on(self, response: aiohttp.ClientResponse) -> None:
        await self._start(response)
        async for chunk in response.content.iter_any():
            await self._write(chunk)
        await self._write(b"", is_last=True)

    async def _carry_body(self, response: aiohttp.ClientResponse) -> None:
        frames = Frames(NO_END)
        is_json = response.content_type == "application/json"
        while is_json and (chunk := await response.content.readany()):
            for piece in frames.feed(chunk):
                await self._start(response)
                await self._write(piece.data)
        frame = frames.finish()
        data = frame.data
        if await (self._read(data) if frame.is_whole else self._take(frame.response)):
            data = self._warned(data) if self.warnings and frame.is_whole else data
        elif frame.is_whole:
            status = response.status
            if "retry-after" in response.headers:
                await self.finish(_turned_away(response))
            problem = f"answered with status {status} and no JSON-RPC response to the request"
            failure = self._failure(problem, status=status if status >= 500 else 502)
            failure.retry_after = tidy_retry_after(response.headers.get("retry-after"))
            raise failure
        await self._start(response, (b"content-length", b"%d" % len(data)))
        await self._write(data, is_last=True)

    async def _carry_events(self, response: aiohttp.ClientResponse) -> None:
        frames, problem = Frames(EVENT_END), "ended its stream without an answer"
        await self._start(response)
        try:
            async for chunk in response.content.iter_any():
                for frame in frames.feed(chunk):
                    await self._write(await self._read_event(frame))
                    await asyncio.sleep(0)  # one chunk may hold thousands of events
        except _BROKEN as error:
            if frames.is_inside_large_message:
                raise
            problem = _problem(error)
        if self._is_answered or self._is_resumable:  # a client resumes with GET, and gets its answer there
            await self.finish(RESUMABLE)
            await self._write(frames.finish().data, is_last=True)
            return
        failure = str(self._failure(problem))
        await self.finish(ToolResult(failure, is_error=True))
        error_event = error_response(self.message.id, INTERNAL_ERROR, failure, "upstream_failed")
        await self._write(b"\n\nevent: message\ndata: %b\n\n" % error_event, is_last=True)

    async def _read_event(self, frame: Frame) -> bytes:
        if self._is_answered or not frame.is_whole:
            await self._take(frame.response)
            return frame.data
        self._is_resumable |= _EVENT_ID.search(frame.data) is not None
        event = frame.data.removeprefix(b"\xef\xbb\xbf")
        data = await off_loop(event_data, event) if len(event) > LARGE_BYTES else event_data(event)
        if (
            not (await self._read(data) and self.warnings)
            or event.count(b"\n") + event.count(b"\r") > _MOST_LINES
        ):
            return frame.data
        lines = event.splitlines()
        fields = [line for line in lines if line and not line.startswith(b"data:")]
        fields += [b"data: " + line for line in self._warned(data).splitlines()]
        return b"\n".join(fields) + b"\n\n"

    def _warned(self, data: bytes) -> bytes:
        return with_warnings(data, self.warnings, self.schemas.is_open(self.tool))

    async def _read(self, data: bytes) -> bool:
        begin_request(len(data))  # the answer is now the body that is worked on
        return await self._take(await off_loop_if_large(read_response, data))

    async def _take(self, response: Response | None) -> bool:
        """Whether this answers the request. The result is reported before the client gets it."""
        if response is None or (response.id is not None and str(response.id) != str(self.message.id)):
            return False
        self._is_answered = True
        if self.message.method == "tools/list":
            self.schemas.learn(response)
        if self.report:
            await self.finish(await off_loop_if_large(response.tool_result))
        return True

    async def _start(self, response: aiohttp.ClientResponse, *more: tuple[bytes, bytes]) -> None:
        if not self._is_started:
            self._is_started = True
            kept = [
                header for header in returned_headers(response) if not header[0].startswith(_NOT_RETURNED)
            ]
            headers = [*kept, *_ADDED, *more]
            await self.send({"type": "http.response.start", "status": response.status, "headers": headers})

    async def _write(self, data: bytes, is_last: bool = False) -> None:
        await self.send({"type": "http.response.body", "body": data, "more_body": not is_last})

    def _explained(self, error: Exception) -> UpstreamError:
        if isinstance(error, UpstreamError):
            return error
        if isinstance(error, ProxyError):
            return UpstreamError(f'The MCP server "{self.name}" was not reached. {error.problem}', 502)
        if refused_as_private(error):
            return self._failure(f"was not called: {PRIVATE_ADDRESS_MESSAGE}", "Change")
        return self._failure(_problem(error), status=504 if isinstance(error, TimeoutError) else 502)

    def _failure(
        self, problem: str, advice: str = "If this lasts, check", status: int = 502
    ) -> UpstreamError:
        setting = f"the policy's mcp_servers.{self.name}.url"
        return UpstreamError(f'The MCP server "{self.name}" {problem}. {advice} {setting}.', status)


def _within_origin(url: URL, location: str) -> URL | None:
    """The client's credentials go along, so the scheme, the host and the port must stay."""
    try:
        target = url.join(URL(location, encoded=location.isascii() and " " not in location))
        is_same = (target.scheme, (target.raw_host or "").lower(), target.port) == (
            url.scheme,
            url.raw_host,
            url.port,
        )
    except ValueError:
        return None
    return target.with_fragment(None) if is_same and "@" not in target.raw_authority else None


def _turned_away(response: aiohttp.ClientResponse) -> ToolResult:
    status, headers = response.status, response.headers
    text = f"The server answered with status {status}."
    must_sign_in = status == 401 or (status == 403 and "www-authenticate" in headers)
    must_reconnect = status == 404 and "mcp-session-id" in response.request_info.headers
    if must_sign_in or must_reconnect:
        return ToolResult(text, never_ran=True)
    in_ms = headers.get("retry-after-ms", "")
    wait = f"{in_ms}e-3" if in_ms.isdecimal() else headers.get("retry-after")
    return ToolResult(text, is_error=True, retry_after=wait)


def _problem(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
        return "cannot be reached"
    if isinstance(error, TimeoutError):
        return f"sent nothing for {SILENCE_SECONDS:g} s"
    return f"broke off its answer ({type(error).__name__})"
