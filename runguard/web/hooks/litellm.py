"""LiteLLM's generic guardrail. It shows each request's conversation before the model does, and no usage."""

import re
from itertools import islice
from typing import Literal

from msgspec import Struct
from starlette.responses import Response

from runguard.accounts.key_cache import App
from runguard.conversation.formats import CHAT
from runguard.conversation.formats.base import STOPPED, object_of
from runguard.conversation.request import ModelRequest
from runguard.lib.lenient_json import JsonError
from runguard.lib.off_loop import off_loop_if_large
from runguard.proxy import refusals
from runguard.proxy.admission import Admission, policy_for
from runguard.web import customer_ids
from runguard.web.auth import authorize_agent, presented_key
from runguard.web.body import read_body
from runguard.web.endpoint import ApiCall, Endpoint
from runguard.web.errors import ApiError, json_response, reject
from runguard.web.headers import AGENT_SESSION_HEADERS, FLOW_HEADER
from runguard.web.misspellings import note_misspelt_headers
from runguard.web.proxy import (
    MARKER_FIELD,
    MAX_BODY_BYTES,
    checked_id,
    customer_of,
    header_id,
    unreadable,
)

_SESSION_HEADERS = ("x-session-id", "x-litellm-session-id", "x-litellm-trace-id")
_HEADERS_READ = 200
_MASKED = "[present]"
# Unless the caller names a trace, LiteLLM makes one up for each request.
_MADE_UP = re.compile(r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")
_ALWAYS_BLOCKED = ("unresolved_template", "invalid_field", "store_unavailable")
# A busy session must be retried and not let through. A fault of ours must not take the agent down.
_STATUS_FOR_LITELLM = {"busy": 429, "internal_error": 503}


class GuardrailAnswer(Struct, omit_defaults=True):
    action: Literal["NONE", "BLOCKED"]
    blocked_reason: str | None = None


async def _guardrail(call: ApiCall) -> Response:
    request, services = call.request, call.services
    headers, app = request.headers, None
    try:
        key = presented_key(
            headers.get("x-runguard-key") or headers.get("x-api-key"), headers.get("authorization")
        )
        app = await authorize_agent(services, key)
        body = await read_body(request.receive, headers.get("content-length"), MAX_BODY_BYTES)
        return await _judge(
            call, app, await off_loop_if_large(ModelRequest, CHAT, body, "structured_messages")
        )
    except Exception as error:
        failure = reject(
            services, app, request.url.path, unreadable(error) if isinstance(error, JsonError) else error
        )
        return _answer_failure(failure, app or failure.app)


def _answer_failure(failure: ApiError, app: App | None) -> Response:
    """LiteLLM takes a 502, 503 or 504 as "unreachable", and lets the request pass.

    After any other error it hides our words and gives its caller a 500, which the SDKs retry. With
    `fail_on_error: false` that passes too, so only BLOCKED is sure to refuse.
    """
    fails_closed = app is not None and app.policy.general.on_store_failure == "deny"
    if fails_closed or failure.code in _ALWAYS_BLOCKED:
        return json_response(GuardrailAnswer("BLOCKED", f"RunGuard: {failure.detail}"))
    response = failure.response()
    response.status_code = _STATUS_FOR_LITELLM.get(failure.code, failure.status)
    return response


async def _judge(call: ApiCall, app: App, request: ModelRequest) -> Response:
    # A response's calls come back in the next request, so only a stop concerns it.
    is_judged = request.get("input_type") != "response" and bool(request.messages)
    if not is_judged and not call.services.stops.has_any(app.uid):
        return json_response(GuardrailAnswer("NONE"))
    sent = {
        name.lower(): value
        for name, value in islice(object_of(request.get("request_headers")).items(), _HEADERS_READ)
        if isinstance(value, str) and value != _MASKED
    }
    session_id = await off_loop_if_large(_session_id, request, sent)
    await off_loop_if_large(request.read_ahead)  # only now, without the session's marker
    policy = policy_for(app, call.services.settings, session_id is not None)
    run_id = checked_id("x-run-id", sent.get("x-run-id"))
    customer = customer_of(call.services, app, _customer_id(call, request, sent))
    flow = checked_id(FLOW_HEADER, sent.get(FLOW_HEADER.lower()))
    admission = await off_loop_if_large(
        Admission, call.services.guard, app, policy, request, session_id, run_id, customer, False, flow
    )
    if not is_judged and not admission.is_stopped():
        return json_response(GuardrailAnswer("NONE"))
    decision = await admission.decide() if is_judged else admission.stopped()
    names = {
        name.lower().encode() for name in islice(object_of(request.get("request_headers")), _HEADERS_READ)
    }
    if session_id is not None:  # LiteLLM has several more ways to name it
        names.add(b"x-session-id")
    note_misspelt_headers(call.services, app, names.union(name for name, _ in call.request.headers.raw))
    answer = GuardrailAnswer("NONE")
    if not decision.allowed:
        answer = GuardrailAnswer("BLOCKED", f"{STOPPED} {decision.message}")
    return json_response(answer, headers=refusals.decision_headers(decision, session_id is not None))


def _customer_id(call: ApiCall, request: ModelRequest, sent: dict[str, str]) -> str | None:
    """The header of LiteLLM's caller, else of LiteLLM itself, else the end user that LiteLLM has found."""
    return (
        checked_id(customer_ids.HEADER, sent.get(customer_ids.HEADER.lower()))
        or header_id(dict(call.request.headers.raw), customer_ids.HEADER)
        or customer_ids.borrowed_id(request.get("request_data.user_api_key_end_user_id"))
    )


def _session_id(request: ModelRequest, sent: dict[str, str]) -> str | None:
    for name in _SESSION_HEADERS:
        if session_id := checked_id(name, sent.get(name)):
            return session_id
    if marked := checked_id(MARKER_FIELD, request.take_session_marker()):
        return marked
    for name in AGENT_SESSION_HEADERS:
        if session_id := checked_id(name, sent.get(name)):
            return session_id
    trace = request.get("litellm_trace_id")
    is_named = isinstance(trace, str) and not _MADE_UP.fullmatch(trace)
    return checked_id("litellm_trace_id", trace) if is_named else None


ENDPOINTS = [
    Endpoint(
        "POST",
        "/api/hooks/litellm/beta/litellm_basic_guardrail_api",
        _guardrail,
        "Judge a conversation for LiteLLM's generic guardrail",
        body={"type": "object"},
        response=GuardrailAnswer,
        headers={
            "x-api-key": "The guard key, as LiteLLM sends it.",
            customer_ids.HEADER: customer_ids.PURPOSE,
        },
    )
]
