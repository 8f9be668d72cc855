"""OpenAI and Anthropic message logs as steps for the engine."""

from typing import Any

from runguard.replay.recording import RecordError
from runguard.wire import Call, Result, Step

_ITEM_TYPES = ("function_call", "function_call_output", "reasoning")


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and ("role" in value or value.get("type") in _ITEM_TYPES)


def conversation_steps(messages: list[Any]) -> list[tuple[float, Step]]:
    """Each assistant turn with calls is one attempt, and each user message starts a new run."""
    steps: list[Step] = []
    results: list[Result] = []
    run, after_item = 0, False
    for position, message in enumerate(messages, 1):
        if not is_message(message):
            raise RecordError(f"message {position} is not an object with a role")
        try:
            calls, answers = _calls(message), _results(message)
        except (KeyError, TypeError, AttributeError):
            raise RecordError(f"message {position} has a malformed tool call or result") from None
        is_item = message.get("type") == "function_call"
        if is_item and after_item:  # the Responses API lists parallel calls as separate items
            steps[-1].calls = [*steps[-1].calls, *calls]
        elif calls:
            steps.append(Step(run_id=str(run), calls=calls, results=results))
            results = []
        elif answers:
            results += answers
        elif message.get("role") == "user":
            run, results = run + 1, []
        after_item = is_item
    return [(0, step) for step in steps]


def _calls(message: dict[str, Any]) -> list[Call]:
    if message.get("type") == "function_call":
        return [_call(message["name"], message.get("arguments"), message.get("call_id"))]
    functions = [(call["function"], call.get("id")) for call in message.get("tool_calls") or ()]
    if message.get("function_call"):
        functions.append((message["function_call"], None))
    return [
        *(_call(function["name"], function.get("arguments"), call_id) for function, call_id in functions),
        *(
            _call(block["name"], block.get("input"), block.get("id"))
            for block in _blocks(message, "tool_use")
        ),
    ]


def _call(name: Any, arguments: Any, call_id: Any) -> Call:
    if not isinstance(name, str):
        raise TypeError
    return Call.of(name, arguments or {}, _id(call_id))


def _results(message: dict[str, Any]) -> list[Result]:
    if message.get("type") == "function_call_output":
        return [Result.of(_text(message.get("output")), call_id=_id(message.get("call_id")))]
    if message.get("role") in ("tool", "function"):
        return [Result.of(_text(message.get("content")), call_id=_id(message.get("tool_call_id")))]
    return [
        Result.of(_text(block.get("content")), bool(block.get("is_error")), _id(block.get("tool_use_id")))
        for block in _blocks(message, "tool_result")
    ]


def _blocks(message: dict[str, Any], kind: str) -> list[dict[str, Any]]:
    content = message.get("content")
    blocks = content if isinstance(content, list) else []
    return [block for block in blocks if isinstance(block, dict) and block.get("type") == kind]


def _text(content: Any) -> Any:
    if isinstance(content, list) and content and all(isinstance(b, dict) and "text" in b for b in content):
        return "\n".join(block["text"] for block in content)
    return content


def _id(value: Any) -> str | None:
    return None if value is None else str(value)
