"""An MCP server that answers at once, so that only the gateway is measured."""

import json
import random

from starlette.types import Receive, Scope, Send

from benchmarks.speed.text import prose

_PAGES = [prose(random.Random(seed), 1000) for seed in range(101)]


async def app(scope: Scope, receive: Receive, send: Send) -> None:
    body, message = b"", {"more_body": True}
    while message.get("more_body"):
        message = await receive()
        body += message.get("body", b"")
    number = json.loads(body)["id"]
    result = {"content": [{"type": "text", "text": _PAGES[number % len(_PAGES)]}], "resultType": "complete"}
    answer = json.dumps({"jsonrpc": "2.0", "id": number, "result": result}).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(answer))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": answer})
