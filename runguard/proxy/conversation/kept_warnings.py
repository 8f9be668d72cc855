"""Warnings that a model has read, which the client's own copy of the conversation lacks.

A prompt cache holds only while each request begins as the one before it did. So every later request gets the
warnings again, in the same places.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Raw, Struct
from xxhash import xxh3_64, xxh3_64_intdigest

from runguard.proxy.conversation.request import ModelRequest
from runguard.proxy.formats.base import decode
from runguard.wire import Notice

MEMO = "warnings"
_MOST_IN_SESSION = 48
_MOST_IN_CONVERSATION = 16
_LONGEST_WARNING = 1000
_SAID_ONCE = ("budget", "context")  # these come with every request, once a level is passed
_IDENTITIES_KEPT = 32_768


class _Warning(Struct, array_like=True):
    position: int  # of the message that it follows
    prefix: int  # a digest of the conversation up to there
    text: str
    checks: list[str]


_unpack = msgspec.msgpack.Decoder(list[_Warning]).decode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode
_identities: dict[int, bytes] = {}


def place(request: ModelRequest, notices: Sequence[Notice], memos: dict[str, bytes]) -> dict[int, str]:
    """The request's warnings by the message that each follows: the earlier ones, and `notices` if they can stay."""
    try:
        stored = _unpack(memos[MEMO])
    except (KeyError, msgspec.DecodeError, UnicodeError):
        stored = []
    if not (stored or notices) or not request.messages:
        return {}
    prefixes = _prefixes(request)
    own = [one for one in stored if one.position < len(prefixes) and prefixes[one.position] == one.prefix]
    others = [one for one in stored if one not in own]
    said = {check for one in own for check in one.checks if check in _SAID_ONCE}
    fresh = [notice for notice in notices if notice.check not in said]
    last = len(prefixes) - 1
    is_retry = any(one.position == last for one in own)
    # A session can be lost or reset, and its warnings with it. That may cost a cache, but must not break a run.
    if (
        fresh
        and not is_retry
        and len(own) < _MOST_IN_CONVERSATION
        and not request.shape.signs_prefix(request)
    ):
        own.append(_Warning(last, prefixes[last], text_of(fresh), [notice.check for notice in fresh]))
    if own:
        memos[MEMO] = msgspec.msgpack.encode([*own, *others][:_MOST_IN_SESSION])
    return {one.position: one.text for one in own}


def text_of(notices: Sequence[Notice]) -> str:
    return " ".join(notice.message for notice in notices)[:_LONGEST_WARNING]


def _prefixes(request: ModelRequest) -> list[int]:
    """The system prompt counts too, since the agents of one session may be given the same task."""
    running = xxh3_64(_encode_sorted(_plain(request.get(request.shape.system_field or ""))))
    prefixes = []
    for message in request.messages:
        running.update(_identity(message))
        prefixes.append(running.intdigest())
    return prefixes


def _identity(message: Raw) -> bytes:
    key = xxh3_64_intdigest(message)
    if (identity := _identities.get(key)) is None:
        if len(_identities) >= _IDENTITIES_KEPT:
            _identities.clear()
        identity = _identities[key] = xxh3_64(_encode_sorted(_plain(decode(message)))).digest()
    return identity


def _plain(value: Any, depth: int = 6) -> Any:
    """Clients move their cache breakpoints, and turn a text into a block to hold one. Neither changes a prompt."""
    if depth and type(value) is dict:
        if value.get("type") == "text" and "text" in value:
            return value["text"]
        return {key: _plain(item, depth - 1) for key, item in value.items() if key != "cache_control"}
    if depth and type(value) is list:
        items = [_plain(item, depth - 1) for item in value]
        return items[0] if len(items) == 1 and type(items[0]) is str else items
    return value
