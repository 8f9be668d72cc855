"""OpenAI and Anthropic message logs as steps for the engine, read as the proxy reads them."""

from typing import Any

from msgspec.structs import replace

from runguard.proxy.conversation import recaps
from runguard.proxy.formats import CHAT, MESSAGES, RESPONSES
from runguard.proxy.formats.base import Format, object_of, objects_of
from runguard.replay.recording import RecordError
from runguard.wire import Call, Result, Step


def is_message(value: Any) -> bool:
    """A message, or an item of the Responses API, which has a type in place of a role."""
    if not isinstance(value, dict) or "calls" in value or "messages" in value:
        return False
    return "role" in value or "call_id" in value or value.get("type") == "reasoning"


def is_conversation(value: Any) -> bool:
    return isinstance(value, list) and any(map(is_message, value))


def conversation_steps(messages: list[Any]) -> list[tuple[float, Step]]:
    """Each assistant turn with calls is one attempt, and each user message starts a new run.

    Turns that repeat across user messages are judged as the proxy judges them.
    """
    steps: list[Step] = []
    results: list[Result] = []
    run, batch_is_open, remark = 0, False, ""
    for position, entry in enumerate(messages, 1):
        if not isinstance(entry, dict) or not ("role" in entry or "type" in entry):
            raise RecordError(f"message {position} is not an object with a role")
        shape = _format_of(entry)
        remark = shape.model_text(entry) or remark
        if (message := shape.read_message(entry)) is None:
            continue
        if not all(call.name for call in message.calls):
            raise RecordError(f"message {position} has a tool call with no name")
        calls = [Call.of(call.name, call.args or {}, call.id or None) for call in message.calls]
        if message.is_reference or message.is_proposal or message.approves is not None:
            continue
        reported = [Result.of(result.text, result.is_error, result.id or None) for result in message.results]
        if calls and batch_is_open:  # the Responses API lists parallel calls as separate items
            steps[-1].calls = [*steps[-1].calls, *calls]
        elif calls:
            steps.append(Step(run_id=str(run), calls=calls, results=results, remark=remark))
            results = reported
        elif message.said is None:
            results += reported
        else:
            is_last_said = position == len(messages) or object_of(messages[position]).get("role") != "user"
            history = ((_format_of(messages[at]), messages[at]) for at in reversed(range(position)))
            if is_last_said and (recap := recaps.repeated_turns(history)):
                steps.append(replace(recap, run_id=str(run)))
            run, results = run + 1, []
        remark = ""
        batch_is_open = bool(calls) and not reported and shape is RESPONSES
    return [(0, step) for step in steps]


def _format_of(message: dict[str, Any]) -> Format:
    if "role" not in message:
        return RESPONSES
    blocks = objects_of(message.get("content"))
    return MESSAGES if any(block.get("type") in ("tool_use", "tool_result") for block in blocks) else CHAT
