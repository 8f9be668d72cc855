"""POST /api/guard. It is on every agent's critical path, so it speaks ASGI directly."""

from collections.abc import Iterable
from functools import partial
from itertools import islice
from urllib.parse import parse_qsl

from pydantic import BaseModel, Field
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from runguard.accounts.key_cache import App
from runguard.guard.service import Idempotency
from runguard.lib.lenient_json import as_text, encode_json
from runguard.policy import PolicyError
from runguard.runtime.services import Services
from runguard.web.api.clean_request import read_clean
from runguard.web.api.guard_request import GuardRequest
from runguard.web.auth import authenticate, guarded_app, limit_rate, presented_key, wrong_app
from runguard.web.body import parse_body, read_body
from runguard.web.endpoint import ApiCall, Endpoint
from runguard.web.errors import invalid, reject
from runguard.web.lenient import MAX_ID_CHARACTERS, is_unresolved_id, tidy_policy, unresolved, validate
from runguard.web.server.repeats import ON_REPEAT
from runguard.web.shortcuts import sent_at_once
from runguard.wire import Decision, Notice, digest

PATH = "/api/guard"
_NAMES_SHOWN = 20


class GuardQuery(BaseModel):
    always_200: bool = Field(
        False, description="Answer a trip with 200, for callers that cannot read errors."
    )


class GuardRoute(Response):
    """An ASGI application. It is a Response only so that the router can serve it too."""

    def __init__(self, services: Services) -> None:
        self._services = services

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers: dict[bytes, bytes] = dict(scope["headers"])
        key = presented_key(_text(headers.get(b"x-runguard-key")), _text(headers.get(b"authorization")))
        answer = scope[ON_REPEAT] = partial(self._answer, key, headers, scope["query_string"])
        await answer(receive, send)

    async def _answer(
        self, key: str, headers: dict[bytes, bytes], query: bytes, source: bytes | Receive, send: Send
    ) -> None:
        """`source` is the body, or where to read it once the caller is known."""
        services = self._services
        app = None
        try:
            app = guarded_app(services.keys.known(key) or await authenticate(services, key))
            limit_rate(services, app)
            always_200 = bool(query) and _query(query).always_200
            body = (
                source
                if isinstance(source, bytes)
                else await read_body(source, headers.get(b"content-length"))
            )
            if b"idempotency-key" not in headers and (clean := read_clean(body)) is not None:
                decision = await services.guard.decide(app, *clean)
            else:
                decision = await self._decide(app, headers, body)
            body = encode_json(decision)
        except Exception as error:
            await _send(reject(services, app, PATH, error).response(), send)
            return
        status = 200 if decision.allowed or always_200 else 409
        if not sent_at_once(send, status, body):
            await _send(Response(body, status, media_type="application/json"), send)

    async def _decide(self, app: App, headers: dict[bytes, bytes], body: bytes) -> Decision:
        data = await parse_body(body, _text(headers.get(b"content-type")))
        request = validate(GuardRequest, data)
        if request.app_id is not None and request.app_id != app.app_id:
            raise wrong_app(app)
        policy, ignored = app.policy, list[str]()
        if request.overrides:
            try:
                policy, ignored = policy.with_overrides(tidy_policy(request.overrides, "overrides."))
            except PolicyError as error:
                raise invalid(f"overrides.{error.field}", error.problem) from None
        idempotency = None
        if key := _text(headers.get(b"idempotency-key")):
            idempotency = Idempotency(_checked_key(key), f"{digest(as_text(data)):x}")

        decision = await self._services.guard.decide(
            app, request.session_id, request.to_step(), policy, idempotency
        )
        if unknown := list(request.unknown_fields()):
            decision.warnings.append(Notice("request", f"Unknown fields were ignored: {_names(unknown)}."))
        if ignored:
            message = (
                f"These overrides were ignored: {_names(ignored)}. A request cannot change a mode, raise a budget "
                "or touch a required check; change the app's policy instead."
            )
            decision.warnings.append(Notice("request", message))
        return decision


async def _send(response: Response, send: Send) -> None:
    await send(
        {"type": "http.response.start", "status": response.status_code, "headers": response.raw_headers}
    )
    await send({"type": "http.response.body", "body": response.body})


def _text(header: bytes | None) -> str:
    return header.decode("latin-1") if header else ""


def _query(query_string: bytes) -> GuardQuery:
    return validate(GuardQuery, dict(parse_qsl(query_string.decode("latin-1"))))


def _checked_key(key: str) -> str:
    if len(key) > MAX_ID_CHARACTERS:
        raise invalid("Idempotency-Key", f"it must have at most {MAX_ID_CHARACTERS} characters")
    if is_unresolved_id(key):
        raise invalid("Idempotency-Key", unresolved(key))
    return key


def _names(names: Iterable[str]) -> str:
    return ", ".join(name[:80] for name in islice(dict.fromkeys(names), _NAMES_SHOWN))


async def _guard(call: ApiCall) -> Response:
    return GuardRoute(call.services)


ENDPOINTS = [
    Endpoint(
        "POST",
        PATH,
        _guard,
        "own",
        "Report what has happened, and ask whether the agent may act",
        query=GuardQuery,
        body=GuardRequest,
        response=Decision,
        other_responses={409: Decision},
        headers={"Idempotency-Key": "A repeat within 15 minutes returns the first answer and counts once."},
    )
]
