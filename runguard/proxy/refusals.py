"""The responses that the proxy writes itself, in shapes that the providers' SDKs understand."""

from starlette.responses import Response

from runguard.policy import Policy
from runguard.proxy.array_streams import items_of
from runguard.proxy.conversation import own_replies
from runguard.proxy.conversation.request import ModelRequest
from runguard.proxy.formats.base import STOPPED, Json, encode
from runguard.proxy.formats.providers import Provider
from runguard.wire import Decision

_WARNING_CHARACTERS = 1000


def error(
    provider: Provider,
    status: int,
    code: str,
    message: str,
    headers: dict[str, str],
    more: Json | None = None,
) -> Response:
    """The provider's error object, beside the fields that every RunGuard error has."""
    own = {"allowed": False, "code": code, "detail": message, "message": message}
    body = provider.error(status, code, message) | own | (more or {})
    return Response(encode(body), status, headers, "application/json")


def decision_headers(decision: Decision) -> dict[str, str]:
    headers = {"x-runguard-decision-id": decision.decision_id}
    if decision.degraded:
        headers["x-runguard-degraded"] = "true"
    if decision.warnings:
        text = " ".join(f"{notice.check}: {notice.message}" for notice in decision.warnings)
        headers["x-runguard-warning"] = text.encode("unicode_escape").decode()[:_WARNING_CHARACTERS].strip()
    return headers


def is_told_as_reply(decision: Decision, policy: Policy) -> bool:
    return policy.general.proxy_on_trip == "reply" and not decision.retryable


def refusal(
    request: ModelRequest, decision: Decision, policy: Policy, now: float, query: str = ""
) -> Response:
    if is_told_as_reply(decision, policy):
        text = policy.general.stop_message or f"{STOPPED} {decision.user_message}"
        return _reply(request, decision, text, _trip_headers(decision), now, query)
    return trip_error(request.shape.provider, decision, policy)


def trip_error(provider: Provider, decision: Decision, policy: Policy) -> Response:
    headers = _trip_headers(decision)
    facts = {
        "reason": decision.reason,
        "event_id": decision.event_id,
        "retryable": bool(decision.retryable),
        "user_message": decision.user_message,
    }
    if decision.is_held_back:  # money is only held, so the client's own retry is the right thing to happen
        headers |= {"x-should-retry": "true", "retry-after": "1"}
        message = f"RunGuard held this request back. {decision.message}"
        return error(provider, 429, "budget_held", message, headers, facts)
    # LangChain.js retries every other 429, whatever its headers say.
    message = f"{STOPPED} {decision.message}"
    status = 400 if policy.general.proxy_on_trip == "bad_request" else provider.trip_status
    return error(provider, status, "insufficient_quota", message, headers, facts)


def _trip_headers(decision: Decision) -> dict[str, str]:
    return decision_headers(decision) | {
        "x-shield-circuit-breaker": "TRIPPED",
        "x-runguard-reason": decision.reason or "",
        "x-runguard-event-id": decision.event_id or "",
        "x-should-retry": "false",
    }


def _reply(
    request: ModelRequest, decision: Decision, text: str, headers: dict[str, str], now: float, query: str
) -> Response:
    shape = request.shape
    reply = shape.reply(text, request.model, own_replies.REPLY_PREFIX + decision.decision_id, int(now))
    if chained_id := own_replies.reply_id_for(request, decision.decision_id):
        reply["id"] = chained_id
    if not request.streams:
        return Response(encode(reply), 200, headers, "application/json")
    events = shape.stream(reply, request.wants_streamed_usage)
    if shape.event_stream_query and shape.event_stream_query not in query:
        return Response(b"[%b]" % items_of(events), 200, headers, "application/json")
    return Response(events, 200, headers, "text/event-stream")
