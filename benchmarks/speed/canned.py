"""A provider and MCP server that answers with the file ANSWER_FILE when a request gives its type."""

import os
from pathlib import Path

from starlette.types import Receive, Scope, Send

# It has text, because asking again and again after an empty answer is refused as a loop.
_USUAL = (
    b'{"jsonrpc":"2.0","id":1,"result":{},"choices":[{"message":{"content":"Done."}}],'
    b'"usage":{"prompt_tokens":1,"completion_tokens":1}}'
)


async def app(scope: Scope, receive: Receive, send: Send) -> None:
    while (await receive()).get("more_body"):
        pass
    asked = dict(scope["headers"])
    answer = Path(os.environ["ANSWER_FILE"]).read_bytes() if b"x-answer-type" in asked else _USUAL
    headers = [(b"content-type", asked.get(b"x-answer-type", b"application/json"))]
    if answer.startswith(b"\x1f\x8b"):
        headers.append((b"content-encoding", b"gzip"))
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": answer})
