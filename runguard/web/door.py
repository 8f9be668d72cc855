"""What every way in for agents does: find the key and the ids, read the body, and report a failure."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection
from typing import ClassVar, NamedTuple

from starlette.types import ASGIApp, Receive, Scope, Send

from runguard.accounts.key_cache import App
from runguard.common.masking.stand_ins import with_stand_ins
from runguard.services import Services
from runguard.web.auth import app_of_stray_request, authorize_agent, presented_key, rate_limited
from runguard.web.body import MAX_BODY_BYTES, Body
from runguard.web.errors import ApiError, reject
from runguard.web.headers import (
    CUSTOMER_HEADER,
    FLOW_HEADER,
    RUN_HEADER,
    SESSION_HEADER,
    note_misspelt_headers,
)
from runguard.web.lenient import MAX_ID_CHARACTERS, is_unresolved_id, unresolved

ENDLESS = "is_endless"  # in a request's state: a shutdown must not wait for it
SESSION_MARKER = "[runguard-session: ID]"


class Ids(NamedTuple):
    session_id: str | None
    run_id: str | None
    customer_id: str | None
    flow: str | None


class Door(ABC):
    """One request from an agent. A protocol supplies `answer`, and overrides whatever it does differently.

    Agents wait for it at every step, so it speaks ASGI directly.
    """

    max_body_bytes: ClassVar[int] = MAX_BODY_BYTES
    key = ""
    app: App  # once the key is accepted
    key_id: str  # likewise
    traceparent: str | None = None  # from a protocol that has its own place for it
    failure: tuple[int, str] | None = None  # the status and the code of the error that it has ended in
    _is_over_rate = False

    def __init__(self, services: Services, scope: Scope, receive: Receive, send: Send) -> None:
        self.services = services
        self.scope = scope
        self.receive = receive
        self.send = send
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.body = Body(services, scope, receive)

    @classmethod
    def as_asgi(cls, services: Services) -> ASGIApp:
        return lambda scope, receive, send: cls(services, scope, receive, send).serve()

    async def serve(self) -> None:
        services, app = self.services, None
        try:
            try:
                self.key = self.find_key()
                self.check_route()
                app, self.key_id = await authorize_agent(services, self.key)
                self.app = app
                rate = app.policy.general.max_requests_per_second
                self._is_over_rate = not services.rate_limiter.allows(app.uid, rate)
                self.check_rate(services.stops.has_any(app.uid))
                response = await self.answer()
            except Exception as error:
                if app is None and isinstance(error, ApiError) and error.status == 404:
                    app = app_of_stray_request(services, self.key)
                response = await self._report(error, app)
            # Last, or Set-up would take this very request for the mended one.
            if app is not None and (names := self.header_names()):
                note_misspelt_headers(services, app, names)
            if response is not None:
                await response(self.scope, self.receive, self.send)
        finally:
            self.body.release()

    async def _report(self, error: Exception, app: App | None) -> ASGIApp:
        failure = reject(self.services, app, self.scope["path"][:200], self.explain(error))
        self.failure = failure.status, failure.code
        return await self.refuse(failure, app or failure.app)

    # What a protocol supplies

    @abstractmethod
    async def answer(self) -> ASGIApp | None:
        """The response to an accepted key's request, or None if it has been sent already."""

    def find_key(self) -> str:
        return presented_key(self.header(b"x-runguard-key"), self.header(b"authorization"))

    def check_route(self) -> None:  # noqa: B027
        """Raise ApiError for a request that is refused before its key is looked up."""

    def id_header(self, name: str) -> str | None:
        value = self.headers.get(name.lower().encode())
        return None if value is None else checked_id(name, value.decode(errors="backslashreplace"))

    def header_names(self) -> Collection[bytes]:
        """Those among which Set-up looks for misspelt ids."""
        return self.headers

    def explain(self, error: Exception) -> Exception:
        """Turn the protocol's own exceptions into ApiErrors."""
        return error

    async def refuse(self, failure: ApiError, app: App | None) -> ASGIApp:
        return failure.response()

    # What a protocol uses

    def header(self, name: bytes) -> str:
        return self.headers.get(name, b"").decode("latin-1")

    def is_stopped(self, session_id: str | None) -> bool:
        return self.services.stops.covers(self.app.uid, session_id or "")

    def check_rate(self, is_stopped: bool) -> None:
        """Call this once the session is known. A stopped agent must hear of its stop, and not be told to retry."""
        if self._is_over_rate and not is_stopped:
            raise rate_limited(self.app)

    def read_body(self) -> Awaitable[bytes]:
        return self.body.read(self.headers.get(b"content-length"), self.max_body_bytes)

    def ids(
        self,
        session: Callable[[], str | None] = lambda: None,
        customer: Callable[[], str | None] = lambda: None,
    ) -> Ids:
        """From RunGuard's headers. Where one is absent, the protocol's own place for that id is asked."""
        return Ids(
            self.id_header(SESSION_HEADER) or session(),
            self.id_header(RUN_HEADER),
            self.id_header(CUSTOMER_HEADER) or customer(),
            self.id_header(FLOW_HEADER),
        )

    def first_id_header(self, names: Collection[str]) -> str | None:
        return next(filter(None, map(self.id_header, names)), None)


def checked_id(field: str, value: str | None) -> str | None:
    """A session, run or customer id. An empty one is none."""
    if not value or not (value := value.strip()):
        return None
    if is_unresolved_id(value):
        problem = unresolved(value)
        if field == SESSION_HEADER:
            problem += f", or leave the header out and put {SESSION_MARKER} in the system prompt"
        raise ApiError(400, "unresolved_template", f"{field}: {problem}.")
    if len(value := with_stand_ins(value)) > MAX_ID_CHARACTERS:
        raise ApiError(400, "invalid_field", f"{field}: it must have at most {MAX_ID_CHARACTERS} characters.")
    return value
