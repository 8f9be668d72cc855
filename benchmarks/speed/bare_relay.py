"""The least that a proxy can do: Starlette and aiohttp forward the body and the chunks, and parse nothing."""

import contextlib
import os
from collections.abc import AsyncIterator

import aiohttp
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

_UPSTREAM = os.environ["RELAY_UPSTREAM"]


class _Relay:
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        url, body = _UPSTREAM + scope["path"], await request.body()
        async with request.state.session.post(url, data=body) as response:
            headers = [(b"content-type", response.content_type.encode())]
            await send({"type": "http.response.start", "status": response.status, "headers": headers})
            async for chunk in response.content.iter_any():
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
            await send({"type": "http.response.body"})


@contextlib.asynccontextmanager
async def _lifespan(app: Starlette) -> AsyncIterator[dict[str, aiohttp.ClientSession]]:
    async with aiohttp.ClientSession() as session:
        yield {"session": session}


app = Starlette(routes=[Route("/{path:path}", _Relay(), methods=["POST"])], lifespan=_lifespan)
