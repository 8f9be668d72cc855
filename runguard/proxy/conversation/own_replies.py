"""RunGuard's own replies in a conversation that the provider keeps.

The provider has seen neither them nor the results that they answered, so later requests must make up for that.
"""

import base64
import binascii
from typing import Any

import msgspec

from runguard.proxy.conversation.request import ModelRequest
from runguard.proxy.conversation.stored_responses import conversation_of, is_chained, is_thread, previous_id
from runguard.proxy.formats import MESSAGES, RESPONSES
from runguard.proxy.formats.base import Json, decode, encode, name_of, object_of, objects_of
from runguard.proxy.formats.messages import CUT_SIGNATURE, without_cut_thinking
from runguard.wire import digest

REPLY_PREFIX = "runguard"
STOPPED_CALL = "Stopped by RunGuard."
_TEXT_OUTPUTS = ("function_call_output", "custom_tool_call_output")
_OWED_MEMO = "owed_results"
_CONVERSATIONS_OWED = 16
_RESULTS_OWED = 128

_decode_unanswered = msgspec.json.Decoder(tuple[str | None, list[tuple[str, str]]]).decode
_decode_owed = msgspec.msgpack.Decoder(dict[int, list[tuple[str, str]]]).decode


def reply_id_for(request: ModelRequest, decision_id: str) -> str | None:
    """The id of RunGuard's own response, if a later request may name it. It holds what `resume` needs."""
    if request.shape is not RESPONSES and not is_thread(request):
        return None
    items = [object_of(decode(raw)) for raw in request.messages] if is_chained(request) else []
    if request.shape is MESSAGES:
        blocks = [block for item in items for block in objects_of(item.get("content"))]
        outputs = [
            ("tool_result", name_of(block.get("tool_use_id")))
            for block in blocks
            if block.get("type") == "tool_result"
        ]
    else:
        outputs = [
            (item["type"], name_of(item.get("call_id")))
            for item in items
            if item.get("type") in _TEXT_OUTPUTS
        ]
    unanswered = encode((previous_id(request) or None, outputs))
    prefix = "msg" if request.shape is MESSAGES else "resp"
    return f"{prefix}_{REPLY_PREFIX}{decision_id}_{base64.urlsafe_b64encode(unanswered).decode().rstrip('=')}"


def note_owed(memos: dict[str, bytes], conversation: str, results: list[Json] | None) -> None:
    """Keep the ids of results that a conversation still waits for. None: it waits for nothing."""
    owed = _owed(memos)
    earlier = owed.pop(digest(conversation), [])
    if results is not None:
        ids = [
            (item["type"], name_of(item.get("call_id"))) for item in results if item["type"] in _TEXT_OUTPUTS
        ]
        owed[digest(conversation)] = list(dict.fromkeys([*earlier, *ids]))[:_RESULTS_OWED]
    memos[_OWED_MEMO] = msgspec.msgpack.encode(dict(list(owed.items())[-_CONVERSATIONS_OWED:]))


def owed_results(memos: dict[str, bytes], request: ModelRequest) -> list[Json]:
    """Stand-ins, since a result may hold secrets and is not stored."""
    if _OWED_MEMO not in memos or not (conversation := conversation_of(request)):
        return []
    owed = _owed(memos).get(digest(conversation), [])
    return [{"type": kind, "call_id": call, "output": STOPPED_CALL} for kind, call in owed]


def _owed(memos: dict[str, bytes]) -> dict[int, list[tuple[str, str]]]:
    try:
        return _decode_owed(memos[_OWED_MEMO])
    except (KeyError, msgspec.DecodeError, UnicodeError):
        return {}


def resume(request: ModelRequest) -> None:
    """Take out references to RunGuard's own replies, which the provider has never seen."""
    if request.shape is MESSAGES:
        _resume_messages(request)
    elif request.shape is RESPONSES:
        _resume_responses(request)


def _resume_messages(request: ModelRequest) -> None:
    if request.mentions(CUT_SIGNATURE.encode()):
        request.set_messages([without_cut_thinking(decode(raw)) for raw in request.messages])
    thread = object_of(request.get("thread"))
    if (stop := _read_reply_id(thread.get("previous_message_id"), "msg")) is None:
        return
    earlier, outputs = stop
    request.set("thread", thread | {"previous_message_id": earlier} if earlier else {"type": "create"})
    if stopped := [{"type": kind, "tool_use_id": call, "content": STOPPED_CALL} for kind, call in outputs]:
        request.set_messages([{"role": "user", "content": stopped}, *request.messages])


def _resume_responses(request: ModelRequest) -> None:
    if request.mentions(b'"msg_' + REPLY_PREFIX.encode()):
        request.set_messages([_without_own_id(decode(raw)) for raw in request.messages])
    if (stop := _read_reply_id(request.get("previous_response_id"), "resp")) is None:
        return
    earlier, outputs = stop
    request.set("previous_response_id", earlier)
    stopped = [{"type": kind, "call_id": call, "output": STOPPED_CALL} for kind, call in outputs]
    request.set_messages([*stopped, *request.messages])


def _read_reply_id(reply_id: Any, prefix: str) -> tuple[str | None, list[tuple[str, str]]] | None:
    """The response before RunGuard's own, and the results that the provider still waits for."""
    if not isinstance(reply_id, str) or not reply_id.startswith(f"{prefix}_{REPLY_PREFIX}"):
        return None
    try:
        return _decode_unanswered(base64.urlsafe_b64decode(reply_id.split("_", 2)[-1] + "=="))
    except (binascii.Error, ValueError):
        return None


def _without_own_id(item: Any) -> Any:
    if name_of(object_of(item).get("id")).startswith(f"msg_{REPLY_PREFIX}"):
        del item["id"]
    return item
