"""The floor: Starlette, a pydantic parse and one plain Redis round trip."""

import os
from typing import Any

import redis.asyncio
from pydantic import BaseModel
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

store = redis.asyncio.from_url(os.environ["FLOOR_REDIS_URL"])


class Body(BaseModel):
    session_id: str
    run_id: str | None = None
    tool_name: str | None = None
    tool_args: Any = None
    call_id: str | None = None
    call_count: int | None = None
    worker: str | None = None
    results: list[dict[str, Any]] = []
    usage: dict[str, Any] | None = None
    context: dict[str, Any] | None = None


async def guard(request: Request) -> JSONResponse:
    body = Body.model_validate_json(await request.body())
    return JSONResponse({"allowed": True, "calls": await store.incr(body.session_id)})


app = Starlette(routes=[Route("/api/guard", guard, methods=["POST"])])
