"""LiteLLM's generic guardrail. It shows each request's conversation before the model does, and no usage."""

import re
from collections.abc import Collection
from itertools import islice
from typing import Any, Literal

from msgspec import Struct
from starlette.responses import Response

from runguard.accounts.key_cache import App
from runguard.common.bodies.lenient_json import JsonError
from runguard.common.bodies.off_loop import off_loop_if_large
from runguard.proxy import allowed_models, refusals
from runguard.proxy.conversation.request import ModelRequest
from runguard.proxy.conversation.rounds import HIDDEN_RESULT
from runguard.proxy.formats import CHAT
from runguard.proxy.formats.base import STOPPED, name_of, object_of
from runguard.web import customer_ids
from runguard.web.auth import presented_key
from runguard.web.door import SESSION_MARKER, Door, checked_id
from runguard.web.doors.proxy import MAX_BODY_BYTES, admission_for, unreadable
from runguard.web.doors.proxy.models import MODEL_NOT_ALLOWED, require_allowed
from runguard.web.endpoint import Endpoint
from runguard.web.errors import ApiError, json_response
from runguard.web.headers import AGENT_SESSION_HEADERS, CUSTOMER_HEADER

_SESSION_HEADERS = ("x-litellm-session-id", "x-litellm-trace-id")
_HEADERS_READ = 200
_MASKED = "[present]"
# Unless the caller names a trace, LiteLLM makes one up for each request.
_MADE_UP = re.compile(r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")
_IS_RESULT = re.compile(rb'"role":\s*"(?:tool|function)"')
_HAS_CALLS = re.compile(rb'"tool_calls":\s*\[\s*\{')
_ALWAYS_BLOCKED = ("unresolved_template", "invalid_field", "store_unavailable", MODEL_NOT_ALLOWED)
# A request that met a crowd must be retried and not let through.
# A fault of ours must not take the agent down.
_STATUS_FOR_LITELLM = {"busy": 429, "overloaded": 429, "internal_error": 503}


class GuardrailAnswer(Struct, omit_defaults=True):
    action: Literal["NONE", "BLOCKED"]
    blocked_reason: str | None = None


class LiteLlmDoor(Door):
    max_body_bytes = MAX_BODY_BYTES
    _callers_headers: dict[str, str]  # those that LiteLLM was sent, and has not masked
    _header_names: Collection[bytes] = ()

    def find_key(self) -> str:
        key = self.header(b"x-runguard-key") or self.header(b"x-api-key")
        return presented_key(key, self.header(b"authorization"))

    async def answer(self) -> Response:
        request = await off_loop_if_large(_read, await self.read_body())
        # A response's calls come back in the next request, so only a stop concerns it.
        is_judged = request.get("input_type") != "response" and bool(request.messages)
        if (allowed := self.app.policy.general.allowed_models) and request.get("input_type") != "response":
            models = allowed_models.models_in(["model"], request.get)
            require_allowed(allowed, models, is_judged and not models)
        if not is_judged and not self.services.stops.has_any(self.app.uid):
            return json_response(GuardrailAnswer("NONE"))
        sent = dict(islice(object_of(request.get("request_headers")).items(), _HEADERS_READ))
        self._callers_headers = {
            name.lower(): value for name, value in sent.items() if isinstance(value, str) and value != _MASKED
        }
        self.traceparent = self._callers_headers.get("traceparent")
        ids = await off_loop_if_large(
            self.ids, lambda: self._session(request), lambda: self._customer(request)
        )
        await off_loop_if_large(request.read_ahead)  # only now, without the session's marker
        key = f"{self.key}:{name_of(request.get('request_data.user_api_key_hash'))}"  # with LiteLLM's own
        admission = await admission_for(self, request, ids, key, sees_answer=False)
        self.check_rate(admission.is_stopped())
        if not is_judged and not admission.is_stopped():
            return json_response(GuardrailAnswer("NONE"))
        decision = (await admission.decide())[0] if is_judged else admission.stopped()
        self._header_names = {*self.headers, *(name.lower().encode() for name in sent)}
        if ids.session_id is not None:  # LiteLLM has several more ways to name it
            self._header_names.add(b"x-session-id")
        answer = GuardrailAnswer("NONE")
        if not decision.allowed:
            answer = GuardrailAnswer("BLOCKED", f"{STOPPED} {decision.message}")
        return json_response(answer, headers=refusals.decision_headers(decision) | admission.headers)

    def id_header(self, name: str) -> str | None:
        return checked_id(name.lower(), self._callers_headers.get(name.lower()))

    def header_names(self) -> Collection[bytes]:
        return self._header_names

    def explain(self, error: Exception) -> Exception:
        return unreadable(error) if isinstance(error, JsonError) else error

    async def refuse(self, failure: ApiError, app: App | None) -> Response:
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

    def _session(self, request: ModelRequest) -> str | None:
        trace = request.get("litellm_trace_id")
        is_named = isinstance(trace, str) and not _MADE_UP.fullmatch(trace)
        return (
            self.first_id_header(_SESSION_HEADERS)
            or checked_id(SESSION_MARKER, request.take_session_marker())
            or self.first_id_header(AGENT_SESSION_HEADERS)
            or checked_id("litellm_trace_id", trace if is_named else None)
        )

    def _customer(self, request: ModelRequest) -> str | None:
        """The header of LiteLLM itself, else the end user that it has found."""
        end_user = request.get("request_data.user_api_key_end_user_id")
        return super().id_header(CUSTOMER_HEADER) or customer_ids.borrowed_id(end_user)


def _read(body: bytes) -> ModelRequest:
    """`skip_tool_message_in_guardrail` leaves every result out. The calls are then judged by their arguments."""
    request = ModelRequest(CHAT, body, "structured_messages")
    shown = request.messages
    if any(map(_IS_RESULT.search, reversed(shown))) or not any(map(_HAS_CALLS.search, shown)):
        return request
    messages: list[Any] = []
    for raw in shown:
        messages.append(raw)
        if _HAS_CALLS.search(raw):
            messages.append({"role": "tool", "content": HIDDEN_RESULT})
    request.set_messages(messages)
    return request


ENDPOINTS = [
    Endpoint(
        "POST",
        "/api/hooks/litellm/beta/litellm_basic_guardrail_api",
        LiteLlmDoor,
        "Judge a conversation for LiteLLM's generic guardrail",
        body={"type": "object"},
        response=GuardrailAnswer,
        headers={
            "x-api-key": "The guard key, as LiteLLM sends it.",
            CUSTOMER_HEADER: customer_ids.PURPOSE,
        },
    )
]
