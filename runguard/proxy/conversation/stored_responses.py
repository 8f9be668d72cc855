"""Conversations that the provider keeps, in whole or in part, whose requests hold results but not the calls.

The calls are taken from the response, and wait in the session for the next request. They are encrypted under
an id of the provider's, which is not stored, because arguments may hold secrets.
"""

import hashlib
import os

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec import Struct

from runguard.common.attachments import spelled
from runguard.common.bodies.lenient_json import as_text, parse_embedded
from runguard.proxy.conversation import recaps
from runguard.proxy.conversation.cursors import Cursor, Cursors
from runguard.proxy.conversation.request import ModelRequest
from runguard.proxy.conversation.rounds import UNSEEN, Round
from runguard.proxy.formats import MESSAGES, RESPONSES
from runguard.proxy.formats.base import Answer, ToolCall, ToolResult, encode, name_of, object_of
from runguard.proxy.formats.responses import CLIENT_TOOLS
from runguard.wire import Usage, digest

_ARGUMENT_CHARACTERS = 4096  # of one response's calls together
_CALLS_KEPT = 128
_NONCE_BYTES = 12
_REMARK_CHARACTERS = 1024
_RESULT_CHARACTERS = 2048  # of one response's approved calls together


class _Sealed(Struct):
    calls: list[ToolCall]  # that the client must answer
    approved: list[tuple[ToolCall, ToolResult]] = []
    remark: str = ""


_decode_sealed = msgspec.json.Decoder(list[ToolCall] | _Sealed).decode


def is_chained(request: ModelRequest) -> bool:
    return bool(previous_id(request) or conversation_of(request))


def is_thread(request: ModelRequest) -> bool:
    return request.shape is MESSAGES and bool(request.get("thread"))


def locate(cursors: Cursors, request: ModelRequest, given_run: str | None) -> tuple[Cursor, list[Round]]:
    """Like `Cursors.locate`, for a chained request."""
    transcript = request.transcript
    has_rounds = bool(list(transcript.rounds()))
    results, answered = transcript.loose_results, _answered(request)
    key = _key(request, previous_id(request), answered)
    link = _find(cursors, key)
    if link is None or has_rounds or transcript.task or not answered:
        cursor, rounds = cursors.locate(transcript, request.agent, given_run)
        cursor.carried_tokens = link.carried_tokens if link else 0
        reply = (
            recaps.reply_speech(request.latest_first()) if link and link.trail and not has_rounds else None
        )
        cursor.set_trail([*link.speeches(), reply] if link and reply else [])
        return cursor, rounds
    cursors.all = [cursor for cursor in cursors.all if cursor.name != link.name or not cursor.marks]
    link.set_trail([])
    if (link.marks and not link.is_pending) or (sealed := _unseal(link, key)) is None:
        return link, []
    calls = [call for call, _ in sealed.approved]
    calls += (call for call in sealed.calls if call.id not in transcript.approvals)
    rounds = [Round(0, calls, [*(result for _, result in sealed.approved), *results])]
    rounds[0].remark = sealed.remark
    link.advance(rounds)
    return link, rounds if calls else []


def resolve_references(cursors: Cursors, latest: Round) -> None:
    """Give the calls that a request only refers to the arguments that they had in the response."""
    if not latest.has_references:
        return
    key = _reference_key(latest.calls)
    if (link := _find(cursors, key)) and (sealed := _unseal(link, key)):
        known = {call.id: call for call in sealed.calls}
        latest.calls = [known.get(call.id, call) if call.args is UNSEEN else call for call in latest.calls]


def links_to(request: ModelRequest, answer: Answer, cursor: Cursor, usage: Usage) -> list[Cursor]:
    """Where the next request will find the answer's calls, if it might leave them out."""
    if not answer.id or not answer.is_complete:
        return []
    may_be_kept = request.shape is RESPONSES and bool(answer.calls) and request.get("store") is not False
    is_opening = next(request.transcript.rounds(), None) is None
    keys = []
    if is_chained(request) or is_thread(request) or (may_be_kept and is_opening):
        keys.append(_key(request, answer.id, [call.id for call in answer.calls]))
    if may_be_kept and not is_chained(request) and _may_be_referred_to(request, answer):
        keys.append(_reference_key(answer.calls))
    if not keys:
        return []
    calls, approved = answer.calls[:_CALLS_KEPT], answer.approved[:_CALLS_KEPT]
    share = _ARGUMENT_CHARACTERS // (len(calls) + len(approved) or 1)
    sealed = _Sealed(
        [_clip(call, share) for call in calls],
        [
            (_clip(call, share), _clip_result(result, _RESULT_CHARACTERS // len(approved)))
            for call, result in approved
        ],
        answer.text.strip()[:_REMARK_CHARACTERS] if calls else "",
    )
    links = []
    for key in keys:
        nonce = os.urandom(_NONCE_BYTES)
        link = Cursor(cursor.name, cursor.given_run, cursor.agent, link=_link(key))
        link.carried_tokens = usage.input_tokens + usage.output_tokens
        link.sealed_calls = nonce + AESGCM(key).encrypt(
            nonce, encode(sealed if approved or sealed.remark else sealed.calls), None
        )
        links.append(link)
    if is_chained(request):
        links[0].set_trail([*cursor.speeches(), recaps.turn_speech(answer.text, answer.calls)])
    return links


def previous_id(request: ModelRequest) -> str:
    if request.shape is MESSAGES:
        return name_of(object_of(request.get("thread")).get("previous_message_id"))
    return name_of(request.get("previous_response_id")) if request.shape is RESPONSES else ""


def conversation_of(request: ModelRequest) -> str:
    conversation = request.get("conversation") if request.shape is RESPONSES else None
    return name_of(conversation) or name_of(object_of(conversation).get("id"))


def _answered(request: ModelRequest) -> list[str]:
    """The ids of the calls that a chained request answers."""
    transcript = request.transcript
    if transcript.task is None:
        return [*(result.id for result in transcript.loose_results), *transcript.approvals]
    messages = (shape.read_message(entry) for shape, entry in request.latest_first())
    return [result.id for message in messages if message for result in message.results]


def _may_be_referred_to(request: ModelRequest, answer: Answer) -> bool:
    """Clients send function calls back in full, unless they have shown otherwise."""
    is_built_in = any(call.name in CLIENT_TOOLS for call in answer.calls)
    latest = next(request.transcript.rounds(), None)
    return is_built_in or (latest is not None and latest.has_references)


def _find(cursors: Cursors, key: bytes) -> Cursor | None:
    link = _link(key)
    return next((cursor for cursor in cursors.all if cursor.link == link), None)


def _unseal(link: Cursor, key: bytes) -> _Sealed | None:
    nonce, sealed = link.sealed_calls[:_NONCE_BYTES], link.sealed_calls[_NONCE_BYTES:]
    try:
        found = _decode_sealed(AESGCM(key).decrypt(nonce, sealed, None))
    except (InvalidTag, ValueError):
        return None
    return found if isinstance(found, _Sealed) else _Sealed(found)


def _reference_key(calls: list[ToolCall]) -> bytes:
    return hashlib.sha256(f"referred:{min(call.id for call in calls)}".encode()).digest()


def _key(request: ModelRequest, response_id: str, call_ids: list[str]) -> bytes:
    """A conversation keeps one id throughout, so there the calls' ids tell its responses apart."""
    conversation = conversation_of(request)
    secret = f"{conversation}:{min(call_ids, default='')}" if conversation else response_id
    return hashlib.sha256(secret.encode()).digest()


def _link(key: bytes) -> int:
    return int.from_bytes(hashlib.sha256(key).digest()[:8])


def _clip(call: ToolCall, limit: int) -> ToolCall:
    """Arguments that are too long to keep can still be matched exactly."""
    text = as_text(parse_embedded(call.args))
    return call if len(text) <= limit else ToolCall(call.id, call.name, {"id": digest(text)})


def _clip_result(result: ToolResult, limit: int) -> ToolResult:
    if len(result.text) <= limit:
        return result
    return ToolResult(result.id, f"{result.text[:limit]}\n{spelled(digest(result.text))}", result.is_error)
