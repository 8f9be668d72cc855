"""Presents turns that user messages keep apart as calls and results, for the engine to judge together.

A user message may come from a person or from a program. So turns are presented only while they repeat,
and a message that says something new always passes.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, islice

from msgspec.structs import replace

from runguard.checks.spiral.fingerprint.speech import is_plainly_new, read_speech
from runguard.checks.spiral.rules import chat, watching
from runguard.common.attachments import without_attachments
from runguard.common.bodies.lenient_json import as_text, parse_embedded
from runguard.proxy.conversation.exchanges import Exchange, exchanges
from runguard.proxy.conversation.rounds import Round
from runguard.proxy.conversation.written_actions import find_action, is_tool_output
from runguard.proxy.formats.base import STOPPED, Format, Json, ToolCall
from runguard.wire import Call, ChatTurn, Recap, Result, Speech, Step, digest

_EXCHANGES_READ = 24  # where they repeat, as many more as one call may be repeated
_USUAL_MOST_REPEATS = 40
_LONGEST_TEMPLATE = 8000
_NUMBER_OR_ID = re.compile(r"\b[^\W\d]*+\d\w*+")

_SPIRAL = frozenset({"spiral"})

_Attempt = tuple[list[Call], list[Result]]


def repeated_turns(
    latest_first: Iterable[tuple[Format, Json]],
    most_repeats: int = _USUAL_MOST_REPEATS,
    stop_message: str | None = None,
) -> Step | None:
    """For a conversation that ends with a user message."""

    def is_refusal(turn: Exchange) -> bool:
        return turn.text.startswith(STOPPED) or (bool(stop_message) and turn.text == stop_message)

    unread = exchanges(latest_first)
    turns = list(islice(unread, _EXCHANGES_READ))
    if not turns or turns[0].reply is None:
        return None
    is_new = not is_refusal(turns[0]) and _is_plainly_new(turns)
    has_picture = without_attachments(turns[0].reply) is not None
    is_agent = turns[0].calls or is_tool_output(turns[0].reply)
    if is_agent or (has_picture and find_action(turns[0].text)) or not is_new:
        turns += islice(unread, most_repeats)
    if is_refusal(turns[0]):
        # A program answers RunGuard's reply as it would any other. That must not set its loop going again.
        if not any(turn.reply == turns[0].reply for turn in turns[1:]):
            return None
        turns = [turn for turn in turns if not is_refusal(turn)]
    if len(turns) < 2:
        return None
    attempts = _nudged_calls(turns) if turns[0].calls else _written_actions(turns)
    if len(attempts) > 1:
        return _step(attempts[::-1])
    watched = _watched_screens(chain(turns, unread), most_repeats) if has_picture else None
    return watched or (None if is_new else _chat_step(_as_chat(turns)))


def turn_speech(text: str, calls: Sequence[ToolCall]) -> Speech:
    """For a trail, which stands in for a history that the provider keeps."""
    if calls:
        return Speech(digest(as_text([(call.name, parse_embedded(call.args)) for call in calls])))
    action = find_action(text)
    return Speech(digest(as_text(action[:2]))) if action and action.names_tool else read_speech(text)


def reply_speech(latest_first: Iterable[tuple[Format, Json]]) -> Speech | None:
    """Of a chained request's results and user messages. None if it has no user message."""
    messages = [message for shape, entry in latest_first if (message := shape.read_message(entry))]
    said = "\n".join(message.said for message in messages if message.said is not None)
    if not said:
        return None
    results = [result.text for message in messages for result in message.results]
    return Speech(digest(as_text([results, _template(said)]))) if results else read_speech(said)


def repeated_trail(trail: Sequence[Speech]) -> Step | None:
    """`trail` holds a turn and then its reply, oldest first."""
    return _chat_step([*map(ChatTurn, trail[::2], trail[1::2])])


def _nudged_calls(turns: Sequence[Exchange]) -> list[_Attempt]:
    """Native calls whose results are each followed by a stock message."""
    nudges = [_template(turn.reply) if turn.calls and turn.reply is not None else None for turn in turns]
    uses = Counter(nudges)
    attempts = []
    for turn, nudge in zip(turns, nudges, strict=True):
        if nudge is None or uses[nudge] < 2:
            break
        found = Round(0, turn.calls, turn.results)
        attempts.append((found.proposed(), found.reported()))
    return attempts


def _written_actions(turns: Sequence[Exchange]) -> list[_Attempt]:
    latest = turns[0].reply or ""
    if (action := find_action(turns[0].text)) is None:
        return []
    # A program's report may differ in its counters and ids. A person's question may not.
    is_same = _differs_only_in_numbers if action.names_tool or is_tool_output(latest) else str.__eq__
    if not any(turn.reply is not None and is_same(latest, turn.reply) for turn in turns[1:]):
        return []
    written = []
    for turn in turns:
        if turn.calls or turn.reply is None or (action := find_action(turn.text)) is None:
            break
        if not action.names_tool and not is_tool_output(turn.reply) and len(turn.reply.split(maxsplit=2)) < 3:
            break  # "next" asks for the prose as much as for the code in it
        written.append((action, Call.of(action.tool, action.args, "0"), turn.reply))
    uses = Counter((call.tool, call.text) for _, call, _ in written)
    attempts = []
    for action, call, reply in written:
        is_agent = action.names_tool and is_tool_output(reply)
        if not is_agent and uses[call.tool, call.text] < 2:
            break
        if not (is_tool_output(reply) or is_same(latest, reply)):
            break
        attempts.append(([call], [Result(reply, call_id="0")]))
    return attempts


def _watched_screens(turns: Iterable[Exchange], most: int) -> Step | None:
    """A few calls whose pictures come in user messages, since not every format lets a result hold one."""
    attempts: list[_Attempt] = []
    remarks: list[str] = []
    different: set[tuple[tuple[str, str], ...]] = set()
    pictures = 0
    for turn in islice(turns, watching.MOST_CALLS * (most + 2)):
        if turn.calls:
            found = Round(0, turn.calls, turn.results)
            calls, results = found.proposed(), found.reported()
        elif (action := find_action(turn.text)) and action.names_tool:
            calls, results = [Call.of(action.tool, action.args, "0")], [Result(call_id="0")]
        else:
            break
        different.add(tuple((call.tool, call.text) for call in calls))
        if len(different) > watching.MOST_CALLS or not results or pictures > most + 1:
            break
        if turn.reply is not None:
            results[-1] = replace(results[-1], text=f"{results[-1].text}\n{turn.reply}")
            pictures += 1
        attempts.append((calls, results))
        remarks.append(turn.text)
    return _step(attempts[::-1], remarks=remarks[::-1]) if 2 * pictures > most else None


def _is_plainly_new(turns: Sequence[Exchange]) -> bool:
    texts = [text for turn in turns for text in ("" if turn.calls else turn.text, turn.reply or "")]
    return is_plainly_new(texts[:2], texts[2:])


def _as_chat(turns: Sequence[Exchange]) -> list[ChatTurn]:
    """Oldest first. The calls that lead up to a user message belong to its turn."""
    found, work = [], 0
    for turn in reversed(turns):
        if turn.calls:
            calls = [(call.name, call.args) for call in turn.calls]
            work = digest(as_text([work, calls, [result.text for result in turn.results]]))
        if turn.reply is not None:
            found.append(
                ChatTurn(read_speech("" if turn.calls else turn.text), read_speech(turn.reply), work)
            )
            work = 0
    return found


def _chat_step(turns: Sequence[ChatTurn]) -> Step | None:
    if not turns or not chat.is_worth_judging(turns):
        return None
    return Step(calls=[Call.of(chat.CHAT_TURN)], chat=turns, only=_SPIRAL, recap=Recap(()))


def _differs_only_in_numbers(one: str, other: str) -> bool:
    is_close = abs(len(one) - len(other)) <= 16 and one.count(" ") == other.count(" ")
    return one == other or (is_close and _template(one) == _template(other))


def _template(text: str) -> str:
    """The text without its numbers and ids. A long one is taken as it is, which is far quicker."""
    return _NUMBER_OR_ID.sub("0", text) if len(text) <= _LONGEST_TEMPLATE else text


def _step(attempts: Sequence[_Attempt], remarks: Sequence[str] = ()) -> Step:
    """`attempts` come oldest first."""
    steps: list[Step] = []
    for calls, own_results in attempts:
        results = steps[-1].own_results if steps else ()
        steps.append(Step(calls=calls, results=results, own_results=own_results, judged=False))
    for step, remark in zip(steps, remarks, strict=False):
        step.remark = remark
    latest = steps.pop()
    latest.judged, latest.only, latest.recap = True, _SPIRAL, Recap(steps)
    return latest
