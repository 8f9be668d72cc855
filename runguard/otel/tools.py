"""A tool call's span as the call and its result."""

from typing import Any

from runguard.common.bodies.lenient_json import parse_embedded
from runguard.otel import names
from runguard.otel.attributes import as_name, content, name
from runguard.otel.decode import Span
from runguard.wire import Call, Result


def read_tool(span: Span) -> tuple[Call, Result]:
    """A result that is not recorded is empty. It must still count, or failures far apart would form a streak."""
    attributes = span.attributes
    if all(attributes.get(key) == blank for key, blank in names.BLANKED.items()):
        attributes = {key: value for key, value in attributes.items() if key not in names.BLANKED}
    tool = name(attributes, names.TOOL_NAME) or as_name(span.name.removeprefix("execute_tool ")) or "tool"
    call_id = name(attributes, names.TOOL_CALL_ID) or span.span_id
    output, has_failed = _output(content(attributes, names.TOOL_RESULT))
    error = span.error or name(attributes, names.ERROR_TYPE) or span.error is not None or has_failed
    result = Result.of(output, error, call_id, tool)
    return Call.of(tool, _arguments(content(attributes, names.TOOL_ARGUMENTS)), call_id), result


def switch_for(span: Span) -> str:
    """The setting that would have recorded the call's arguments."""
    for start, switch in names.SWITCHES.items():
        if span.scope.startswith(start) or any(key.startswith(start) for key in span.attributes):
            return switch
    return names.STANDARD_SWITCH


def _arguments(recorded: Any) -> Any:
    """Without the framework's wrapping, whose ids and counters would make every call look new."""
    arguments = parse_embedded(recorded)
    match arguments:
        case {"input_str": text, "kwargs": _}:  # OpenLLMetry, of LangChain
            return arguments.get("inputs") or text
    return arguments


def _output(recorded: Any) -> tuple[Any, bool]:
    """Without the framework's wrapping, and whether that says that the call has failed."""
    match parse_embedded(recorded):
        case (
            {"type": "tool", "data": {"tool_call_id": _} as message}
            | {"output": {"kwargs": {"tool_call_id": _} as message}}
            | ({"type": "tool", "tool_call_id": _} as message)
        ):  # LangChain's ToolMessage
            return message.get("content"), message.get("status") == "error"
        case {"id": _, "name": _, "response": response} as whole if (
            len(whole) == 3
        ):  # Gemini's FunctionResponse
            return response, False
    return recorded, False
