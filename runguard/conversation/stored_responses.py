"""Responses conversations that the provider keeps, whose requests hold results but not the calls.

The calls are taken from the response, and wait in the session for the next request. They are encrypted under
the response's id, which is not stored, because arguments may hold secrets.
"""

import base64
import binascii
import hashlib
import os
from typing import Any

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from runguard.conversation.cursors import Cursor, Cursors
from runguard.conversation.formats import MESSAGES, RESPONSES
from runguard.conversation.formats.base import Answer, ToolCall, decode, encode, name_of, object_of
from runguard.conversation.formats.messages import CUT_SIGNATURE, without_cut_thinking
from runguard.conversation.request import ModelRequest
from runguard.conversation.rounds import Round
from runguard.lib.lenient_json import as_text, parse_embedded
from runguard.wire import Usage, digest

REPLY_PREFIX = "runguard"
_ARGUMENT_CHARACTERS = 4096  # of one response's calls together
_CALLS_KEPT = 128
_NONCE_BYTES = 12

_decode_calls = msgspec.json.Decoder(list[ToolCall]).decode
_decode_unanswered = msgspec.json.Decoder(tuple[str | None, list[tuple[str, str]]]).decode


def is_chained(request: ModelRequest) -> bool:
    return request.shape is RESPONSES and bool(request.get("previous_response_id") or _conversation(request))


def locate(cursors: Cursors, request: ModelRequest, given_run: str | None) -> tuple[Cursor, list[Round]]:
    """Like `Cursors.locate`, for a chained request."""
    transcript = request.transcript
    has_rounds = bool(list(transcript.rounds()))
    results = transcript.loose_results
    key = _key(request, name_of(request.get("previous_response_id")), [result.id for result in results])
    link = next((cursor for cursor in cursors.all if cursor.link == _link(key)), None)
    if link is None or has_rounds or transcript.task or not results:
        cursor, rounds = cursors.locate(transcript, request.agent, given_run)
        cursor.carried_tokens = link.carried_tokens if link else 0
        return cursor, rounds
    cursors.all = [cursor for cursor in cursors.all if cursor.name != link.name or not cursor.marks]
    if link.marks and not link.is_pending:
        return link, []
    nonce, sealed = link.sealed_calls[:_NONCE_BYTES], link.sealed_calls[_NONCE_BYTES:]
    try:
        calls = _decode_calls(AESGCM(key).decrypt(nonce, sealed, None))
    except (InvalidTag, ValueError):
        return link, []
    rounds = [Round(0, calls, results)]
    link.advance(rounds)
    return link, rounds if calls else []


def link_to(request: ModelRequest, answer: Answer, cursor: Cursor, usage: Usage) -> Cursor | None:
    """Where the next request will find the answer's calls, if it might leave out the history."""
    if not answer.id or not answer.is_complete:
        return None
    is_opening = next(request.transcript.rounds(), None) is None
    if not (is_chained(request) or (is_opening and answer.calls and request.get("store") is not False)):
        return None
    calls = answer.calls[:_CALLS_KEPT]
    key = _key(request, answer.id, [call.id for call in answer.calls])
    clipped = [
        ToolCall(call.id, call.name, _clip(call.args, _ARGUMENT_CHARACTERS // len(calls))) for call in calls
    ]
    nonce = os.urandom(_NONCE_BYTES)
    link = Cursor(cursor.name, cursor.given_run, cursor.agent, link=_link(key))
    link.carried_tokens = usage.input_tokens + usage.output_tokens
    link.sealed_calls = nonce + AESGCM(key).encrypt(nonce, encode(clipped), None)
    return link


def reply_id_for(request: ModelRequest, decision_id: str) -> str:
    """The id of a response that RunGuard writes itself. It holds what `resume` needs."""
    items = (object_of(decode(raw)) for raw in request.messages) if is_chained(request) else ()
    outputs = [
        (item["type"], name_of(item.get("call_id")))
        for item in items
        if item.get("type") in ("function_call_output", "custom_tool_call_output")
    ]
    unanswered = encode((name_of(request.get("previous_response_id")) or None, outputs))
    return f"resp_{REPLY_PREFIX}{decision_id}_{base64.urlsafe_b64encode(unanswered).decode().rstrip('=')}"


def resume(request: ModelRequest) -> None:
    """Take out references to RunGuard's own replies, which the provider has never seen."""
    if request.shape is MESSAGES and request.mentions(CUT_SIGNATURE.encode()):
        request.set_messages([without_cut_thinking(decode(raw)) for raw in request.messages])
    if request.shape is not RESPONSES:
        return
    if request.mentions(b'"msg_' + REPLY_PREFIX.encode()):
        request.set_messages([_without_own_id(decode(raw)) for raw in request.messages])
    previous = request.get("previous_response_id")
    if not isinstance(previous, str) or not previous.startswith(f"resp_{REPLY_PREFIX}"):
        return
    try:
        earlier, outputs = _decode_unanswered(base64.urlsafe_b64decode(previous.split("_", 2)[-1] + "=="))
    except (binascii.Error, ValueError):
        return
    request.set("previous_response_id", earlier)
    stopped = [{"type": kind, "call_id": call, "output": "Stopped by RunGuard."} for kind, call in outputs]
    request.set_messages([*stopped, *request.messages])


def _without_own_id(item: Any) -> Any:
    if name_of(object_of(item).get("id")).startswith(f"msg_{REPLY_PREFIX}"):
        del item["id"]
    return item


def _conversation(request: ModelRequest) -> str:
    conversation = request.get("conversation")
    return name_of(conversation) or name_of(object_of(conversation).get("id"))


def _key(request: ModelRequest, response_id: str, call_ids: list[str]) -> bytes:
    """A conversation keeps one id throughout, so there the calls' ids tell its responses apart."""
    conversation = _conversation(request)
    secret = f"{conversation}:{min(call_ids, default='')}" if conversation else response_id
    return hashlib.sha256(secret.encode()).digest()


def _link(key: bytes) -> int:
    return int.from_bytes(hashlib.sha256(key).digest()[:8])


def _clip(args: Any, limit: int) -> Any:
    """Arguments that are too long to keep can still be matched exactly."""
    text = as_text(parse_embedded(args))
    return args if len(text) <= limit else {"id": digest(text)}
