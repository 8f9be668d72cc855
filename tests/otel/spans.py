"""Spans for the reader's tests."""

import itertools
import json

from runguard.otel.decode import Span
from runguard.otel.spans import read_span

_ids = itertools.count(1)


def span(attributes, start=0, end=None, parent=None, name="span", scope="test", error=None):
    end = start + 0.5 if end is None else end
    parent_id = parent.span_id if parent else ""
    return read_span(
        Span("a" * 32, f"{next(_ids):016x}", parent_id, name, start, end, attributes, {}, scope, error)
    )


def model(start, end=None, tokens=(100, 20), proposes=0, more=None, **fields):
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "gpt-4o",
        "gen_ai.usage.input_tokens": tokens[0],
        "gen_ai.usage.output_tokens": tokens[1],
        "gen_ai.output.messages": json.dumps(
            [{"role": "assistant", "parts": [{"type": "tool_call"}] * proposes}]
        ),
    }
    return span(attributes | (more or {}), start, end, **fields)


def tool(start, end=None, tool="search", args='{"q": "x"}', result="nothing found", **fields):
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": tool,
        "gen_ai.tool.call.arguments": args,
        "gen_ai.tool.call.result": result,
    }
    return span(attributes, start, end, **fields)
