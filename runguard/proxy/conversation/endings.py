"""Digests of how a conversation ends, by which it is known again. Only its first and last few messages are read.

A client rebuilds the answers that it sends back, so their digests leave out white space, reasoning and the way in
which arguments are spelt.
"""

import re
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

from runguard.common.bodies.lenient_json import as_text, parse_embedded
from runguard.proxy.conversation import stored_responses
from runguard.proxy.conversation.exchanges import Exchange, exchanges
from runguard.proxy.conversation.request import ModelRequest
from runguard.proxy.formats.base import (
    ANSWER_START,
    ARGUMENTS_READ,
    STOPPED,
    Answer,
    ToolCall,
    decode,
    name_of,
    object_of,
    without_thoughts,
)
from runguard.wire import digest

_TURNS_READ = 3
_OPENING_WITHIN = 8  # messages
_CALLS_READ = 4  # of a turn, since a client may drop or reorder some
_TEXT_COMPARED = ANSWER_START // 2  # the rest may be white space
_ENDS_COMPARED = 16_384  # characters at each end of a long message
_TELLING_CHARACTERS = 16
_RANDOM_END = re.compile(r"[A-Za-z0-9]{8}\Z")  # unlike `call_0`


class Turn(NamedTuple):
    """What the model said once."""

    ids: list[str]  # that the provider gave it
    contents: list[int]  # its calls, and then its text
    whole: int
    is_telling: bool  # it says too much to be just any "Yes."


class Context(NamedTuple):
    """What came before a turn. 0 where the history shows nothing."""

    asked: int  # the results and user messages that it answered
    previous: int  # the turn before those


class PastTurn(NamedTuple):
    turn: Turn
    context: Context
    claim: int  # the turn, with what the client sent back


class Ending(NamedTuple):
    past: list[PastTurn]  # latest first; none where the provider keeps the history
    context: Context  # of the answer to come
    opening: int  # the first user message, which trimming often spares
    question: int  # the same if the request is sent again
    previous_id: str
    prefill: str  # the start of the answer, as the client has written it


def ending_of(request: ModelRequest, stop_message: str | None) -> Ending:
    """RunGuard's own replies are passed over."""
    stopped, own = _squeezed(STOPPED), _squeezed(stop_message or STOPPED)
    unread = (
        found
        for found in exchanges(request.latest_first(), with_opening=True)
        if (text := _squeezed(found.text)) != own and not text.startswith(stopped)
    )
    read = list(islice(unread, _TURNS_READ + 1))
    turns = [_turn(found.text, found.calls, _referred(found)) for found in read]
    contexts = [
        Context(_reply(found), 0 if found.is_opening else turn.whole)
        for found, turn in zip(read, turns, strict=True)
    ]
    contexts.append(Context(0, 0))
    past = [
        PastTurn(turns[age], contexts[age + 1], digest(f"{contexts[age]}"))
        for age, found in enumerate(read[:_TURNS_READ])
        if not found.is_opening
    ]
    previous_id, opening = stored_responses.previous_id(request), _opening(request)
    question = digest(f"{contexts}:{opening}:{previous_id}:{as_text(request.get('prompt'))}")
    is_prefilled = bool(read) and read[0].reply is None and not read[0].results
    prefill = read[0].text if is_prefilled else ""
    if is_prefilled and past:  # the client sends it back as one turn with the answer
        return Ending(past, contexts[1], opening, question, previous_id, prefill)
    return Ending(past, contexts[0], opening, question, previous_id, "")


def turn_of(answer: Answer, prefill: str) -> Turn:
    messages = (item for item in answer.items if item.get("type") == "message")
    referred = [] if answer.calls else [name_of(item.get("id")) for item in messages]
    turn = _turn(prefill + answer.text, answer.calls, referred)
    # A stream is not read closely after a long text, so its calls may be incomplete.
    return turn._replace(contents=turn.contents[-1:]) if answer.has_long_text else turn


def _turn(text: str, calls: Sequence[ToolCall], referred: Sequence[str]) -> Turn:
    calls = calls[:_CALLS_READ]
    said = [f"{call.name}:{_arguments(call.args)}" for call in calls]
    if words := _squeezed(without_thoughts(text)):
        said.append(words)
    ids = [call.id for call in calls if _RANDOM_END.search(call.id) and not call.id.endswith(call.name)]
    ids += filter(_RANDOM_END.search, referred)
    whole = digest(f"{[call.id for call in calls]}:{referred if not said else ''}:{said}")
    return Turn(ids, list(map(digest, said)), whole, sum(map(len, said)) >= _TELLING_CHARACTERS)


def _squeezed(text: str) -> str:
    return "".join(text[:ANSWER_START].split())[:_TEXT_COMPARED]


def _referred(found: Exchange) -> list[str]:
    """The ids by which a turn is known that the request only refers to. A result has its call's."""
    if not found.references:
        return []
    return [*(result.id for result in found.results[:_CALLS_READ]), *found.references[-_CALLS_READ:]]


def _arguments(args: Any) -> str:
    """Those too long to have been read from a stream are left out."""
    if isinstance(args, str) and len(args) > ARGUMENTS_READ:
        return ""
    text = as_text(parse_embedded(args) or {})
    return text.replace(".0", "") if len(text) <= ANSWER_START // 2 else ""  # JavaScript writes 1.0 as 1


def _reply(found: Exchange) -> int:
    """A message that is only sent twice changes nothing."""
    texts = [*(result.text for result in found.results), *found.messages]
    return digest(f"{list(dict.fromkeys(map(_digest_of_ends, texts)))}")


def _opening(request: ModelRequest) -> int:
    for raw in request.messages[:_OPENING_WITHIN]:
        entry = object_of(decode(raw))
        if request.shape.model_text(entry) is not None:
            break
        if (message := request.shape.read_message(entry)) and message.said is not None:
            return _digest_of_ends(message.said)
    return 0


def _digest_of_ends(text: str) -> int:
    if len(text) > 2 * _ENDS_COMPARED:
        text = f"{text[:_ENDS_COMPARED]}{len(text)}{text[-_ENDS_COMPARED:]}"
    return digest(text.strip())
