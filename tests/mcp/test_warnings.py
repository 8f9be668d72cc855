"""Warnings reach a client that prefers structured content, and break no output schema."""

import json

import pytest

from tests.mcp.conftest import text_result
from tests.mcp.test_sdk import use

STOCK = {"type": "object", "properties": {"left": {"type": "integer"}}, "required": ["left"]}


@pytest.mark.parametrize("text", ['{"left": 12}', "See the data.", None])
@pytest.mark.parametrize(
    ("schema", "is_open"),
    [
        (STOCK, True),
        (STOCK | {"additionalProperties": False}, False),
        (STOCK | {"additionalProperties": {"type": "integer"}}, False),
        (STOCK | {"allOf": [{"maxProperties": 1}]}, False),
    ],
)
def test_the_sdk_accepts_the_result_and_the_warning_shows(app, mock, schema, is_open, text):
    results = {
        "initialize": {
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "shop", "version": "1"},
        },
        "tools/list": {
            "tools": [{"name": "stock", "inputSchema": {"type": "object"}, "outputSchema": schema}]
        },
        "tools/call": (text_result(text) if text else {"content": []}) | {"structuredContent": {"left": 12}},
    }

    def answer(request):
        result = results.get(json.loads(request.body or "{}").get("method"))
        request.reply(request.response(result)) if result else request.reply(b"", status=202)

    async def thrice(client):
        return [await client.call_tool("stock", {"item": "kettle"}) for _ in range(3)][-1]

    mock.answer = answer
    warned = use(app, mock.url, thrice, "legacy", "chat")
    # As Pydantic AI chooses.
    is_all_text = all(block.type == "text" for block in warned.content)
    shown = str(warned.structured_content if is_all_text else warned.content)
    assert "RunGuard: " in shown and "12" in shown
    assert ("runguard_warning" in warned.structured_content) == is_open
