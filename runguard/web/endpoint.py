"""One declaration of a route serves both the router and /openapi.json, so the two cannot drift apart."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp

from runguard.accounts.audit import Actor
from runguard.accounts.key_cache import App, Caller
from runguard.services import Services
from runguard.web.auth import authenticate, presented_key
from runguard.web.body import Body, parse_body
from runguard.web.door import Door
from runguard.web.errors import json_response, not_found, reject
from runguard.web.lenient import ModelT, validate, with_ids_as_stored
from runguard.web.permissions import Access, access_to, refusal

_MOST_VALUES = 70_000  # settings are validated on the event loop; a small body cannot hold so many


class ApiCall:
    """A request, with its caller already checked."""

    caller: Caller  # on every route that is not public

    def __init__(self, request: Request, services: Services) -> None:
        self.request = request
        self.services = services
        self.body = Body(services, request.scope, request.receive)
        self.path = with_ids_as_stored(request.path_params)

    @property
    def actor(self) -> Actor:
        return self.caller.acting_at(self.services.clock())

    def require(self, access: Access) -> None:
        if (error := refusal(self.caller, access)) is not None:
            raise error

    async def catch_up(self) -> None:
        await self.services.history.catch_up(self.caller.reach.account_id)

    def query(self, model: type[ModelT]) -> ModelT:
        given = {
            name: value for name, value in with_ids_as_stored(self.request.query_params).items() if value
        }
        if self.request.method == "GET":
            given = {name: value.strip() for name, value in given.items()}
            given = self.services.keys.with_app_as_named(self.caller.reach, given)
        return validate(model, given)

    async def json(self, required: bool = False) -> dict[str, Any]:
        """The body; unless it is `required`, an empty one is an empty object."""
        headers = self.request.headers
        body = await self.body.read(headers.get("content-length"), most_values=_MOST_VALUES)
        return await parse_body(body, headers.get("content-type", "")) if body or required else {}

    @property
    def apps(self) -> list[App]:
        return self.services.keys.apps(self.caller.reach)

    def app(self, app_id: str) -> App:
        """One of the caller's apps."""
        app = self.services.keys.app(self.caller.reach, app_id)
        if app is None:
            raise not_found(f'This account has no app "{app_id[:80]}". GET /api/apps lists its apps.')
        return app


@dataclass(frozen=True)
class Endpoint:
    method: str
    path: str
    # A door, or a function that returns a Response or a value to send as JSON.
    handler: type[Door] | Callable[[ApiCall], Awaitable[Any]]
    summary: str
    query: type[BaseModel] | None = None
    body: Any = None  # a type, or a JSON Schema
    status: int = 200
    response: Any = None  # a type, a JSON Schema, or None for no content
    other_responses: Mapping[int, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)  # optional request headers, with what they do
    media_types: Sequence[str] = ("application/json",)
    in_schema: bool = True

    @property
    def door(self) -> type[Door] | None:
        return cast(type[Door], self.handler) if isinstance(self.handler, type) else None

    @property
    def access(self) -> Access:
        return "guard" if self.door else access_to(self.method, self.path)

    async def serve(self, request: Request, services: Services) -> ASGIApp:
        if self.door:
            return self.door.as_asgi(services)
        assert not isinstance(self.handler, type)
        call = ApiCall(request, services)
        try:
            key = presented_key(request.headers.get("x-runguard-key"), request.headers.get("authorization"))
            if self.access != "public":
                call.caller = await authenticate(services, key)
                call.require(self.access)
                await services.keys.poll()  # another server may have made the app, or revoked the key
                call.caller = await authenticate(services, key)
            result = await self.handler(call)
        except Exception as error:
            return reject(services, None, request.url.path, error).response()
        finally:
            call.body.release()
        if isinstance(result, Response):
            return result
        headers = {"Cache-Control": "no-store"}
        return Response(None, self.status) if result is None else json_response(result, self.status, headers)
