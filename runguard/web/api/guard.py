"""POST /api/guard. It is on every agent's critical path, so it speaks ASGI directly."""

from collections.abc import Iterable
from itertools import islice
from typing import Any
from urllib.parse import parse_qsl

from pydantic import BaseModel, Field
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from runguard.accounts.key_cache import App
from runguard.guard.request import Request
from runguard.lib.cohorts import Cohorts
from runguard.lib.lenient_json import as_text, encode_json
from runguard.lib.off_loop import off_loop_if_large
from runguard.policy import PolicyError
from runguard.runtime.services import Services
from runguard.web.api.guard_request import GuardRequest
from runguard.web.auth import authorize_agent, presented_key, wrong_app
from runguard.web.body import HAS_ARRIVED, parse_body, read_body
from runguard.web.early_clients import keep_refusal_binding
from runguard.web.endpoint import ApiCall, Endpoint
from runguard.web.errors import ApiError, invalid, reject
from runguard.web.lenient import MAX_ID_CHARACTERS, is_unresolved_id, tidy_policy, unresolved, validate
from runguard.web.misspellings import NAMES_SHOWN, Ignored, hints, ignored_fields
from runguard.web.unfilled_templates import unfilled_template
from runguard.wire import Decision, Notice, Step, digest

PATH = "/api/guard"


class GuardQuery(BaseModel):
    always_200: bool = Field(
        False, description="Answer a trip with 200, for callers that cannot read errors."
    )


class GuardRoute(Response):
    """An ASGI application. It is a Response only so that the router can serve it too."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._cohorts = Cohorts()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        services, cohorts, query = self._services, self._cohorts, scope["query_string"]
        headers: dict[bytes, bytes] = dict(scope["headers"])
        key = presented_key(_text(headers.get(b"x-runguard-key")), _text(headers.get(b"authorization")))
        app = None
        try:
            app = await authorize_agent(services, key)
            always_200 = bool(query) and _query(query).always_200
            has_arrived = HAS_ARRIVED in scope.get("state", ())
            body = await read_body(receive, headers.get(b"content-length"), has_arrived=has_arrived)
            with cohorts:
                await cohorts.assemble()
                data = await parse_body(body, _text(headers.get(b"content-type")))
                idempotency_key = _text(headers.get(b"idempotency-key"))
                request, notices, ignored = await off_loop_if_large(_read, app, data, idempotency_key)
                await cohorts.next_stage()
                decision = await services.guard.decide(request)
                keep_refusal_binding(decision, headers)
                # After the decision, or Set-up would take this very request for the mended one.
                decision.warnings += self._note_faults(app, request.step, ignored) + notices
                answer = encode_json(decision)
                await cohorts.next_stage()
        except Exception as error:
            await reject(services, app, PATH, error).response()(scope, receive, send)
            return
        status = 200 if decision.allowed or always_200 else 409
        head = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(answer))]
        await send({"type": "http.response.start", "status": status, "headers": head})
        await send({"type": "http.response.body", "body": answer})

    def _note_faults(self, app: App, step: Step, ignored: list[Ignored]) -> list[Notice]:
        """Tell the Set-up page what keeps input from the checks. Returns the same as warnings."""
        status, notices = self._services.setup_status, []
        if ignored:
            for field in ignored:
                status.ignored_field(app.uid, field.name, field.meant)
            message = f"Unknown fields were ignored: {_names(field.name for field in ignored)}."
            notices.append(Notice("request", " ".join([message, *hints(ignored)])))
        for call in (step.task,) if step.task else step.calls:
            if unfilled := unfilled_template(call):
                status.unfilled_template(app.uid, *unfilled)
                notices.append(Notice("request", f"{unfilled.field}: {unresolved(unfilled.template)}."))
                break
        return notices


def _read(
    app: App, data: dict[str, Any], idempotency_key: str
) -> tuple[Request, list[Notice], list[Ignored]]:
    """The request for the guard, warnings about its overrides, and the fields that were ignored."""
    try:
        body = validate(GuardRequest, data)
        step = body.to_step()
    except ApiError as error:
        detail = " ".join([error.detail, *hints(ignored_fields(data))[:3]])
        raise ApiError(error.status, error.code, detail) from None
    if body.app_id is not None and body.app_id != app.app_id:
        raise wrong_app(app)
    request = Request(app, body.session_id, step, app.policy, customer_id=body.customer_id)
    notices = []
    if idempotency_key:
        request.count_once(_checked_key(idempotency_key), f"{digest(as_text(data)):x}")
    if body.overrides:
        try:
            request.step.overrides = tidy_policy(body.overrides, "overrides.")
            request.policy, ignored = app.policy.with_overrides(request.step.overrides)
        except PolicyError as error:
            raise invalid(f"overrides.{error.field}", error.problem) from None
        if ignored:
            message = (
                f"These overrides were ignored: {_names(ignored)}. A request cannot change a mode, raise a budget "
                "or touch a required check; change the app's policy instead."
            )
            notices.append(Notice("request", message))
    return request, notices, [] if next(body.unknown_fields(), None) is None else ignored_fields(data)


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
    return ", ".join(name[:80] for name in islice(dict.fromkeys(names), NAMES_SHOWN))


async def _guard(call: ApiCall) -> Response:
    return GuardRoute(call.services)


ENDPOINTS = [
    Endpoint(
        "POST",
        PATH,
        _guard,
        "Report what has happened, and ask whether the agent may act",
        query=GuardQuery,
        body=GuardRequest,
        response=Decision,
        other_responses={409: Decision},
        headers={"Idempotency-Key": "A repeat within 15 minutes returns the first answer and counts once."},
    )
]
