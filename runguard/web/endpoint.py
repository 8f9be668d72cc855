"""One declaration of a route serves both the router and /openapi.json, so the two cannot drift apart."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import Response

from runguard.accounts.key_cache import App, Caller
from runguard.runtime.services import Services
from runguard.web.auth import authenticate, authorize_agent, presented_key, wrong_app
from runguard.web.body import parse_body, read_body
from runguard.web.errors import ApiError, json_response, not_found, reject
from runguard.web.lenient import ModelT, validate


class ApiCall:
    """A request, with its caller already checked."""

    caller: Caller  # on `read` and `admin` routes
    guarded_app: App  # on `guard` routes

    def __init__(self, request: Request, services: Services) -> None:
        self.request = request
        self.services = services
        self.path: dict[str, str] = request.path_params

    def query(self, model: type[ModelT]) -> ModelT:
        return validate(model, {name: value for name, value in self.request.query_params.items() if value})

    async def json(self, required: bool = False) -> dict[str, Any]:
        """The body; unless it is `required`, an empty one is an empty object."""
        headers = self.request.headers
        body = await read_body(self.request.receive, headers.get("content-length"))
        return await parse_body(body, headers.get("content-type", "")) if body or required else {}

    def app(self, app_id: str) -> App:
        """One of the caller's apps."""
        own = self.caller.app
        if own is not None and own.app_id != app_id:
            raise wrong_app(own)
        app = self.services.keys.app(self.caller.account_id, app_id)
        if app is None:
            raise not_found(f'This account has no app "{app_id[:80]}". GET /api/apps lists its apps.')
        return app


@dataclass(frozen=True)
class Endpoint:
    method: str
    path: str
    handler: Callable[[ApiCall], Awaitable[Any]]  # returns a Response, or a value to send as JSON
    # public: no key. guard: a guard key, rate-limited. read: either key. admin: an admin key.
    # own: a guard key, which the handler checks and reports on in its own protocol.
    access: Literal["public", "guard", "read", "admin", "own"]
    summary: str
    query: type[BaseModel] | None = None
    body: Any = None  # a type, or a JSON Schema
    status: int = 200
    response: Any = None  # a type, a JSON Schema, or None for no content
    other_responses: Mapping[int, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)  # optional request headers, with what they do
    media_types: Sequence[str] = ("application/json",)
    in_schema: bool = True

    async def serve(self, request: Request, services: Services) -> Response:
        call = ApiCall(request, services)
        app = None
        try:
            key = presented_key(request.headers.get("x-runguard-key"), request.headers.get("authorization"))
            if self.access == "guard":
                app = call.guarded_app = await authorize_agent(services, key)
            elif self.access in ("read", "admin"):
                call.caller = await authenticate(services, key)
            if self.access == "admin":
                if call.caller.app is not None:
                    detail = "This route needs an admin key: run `runguard keys create --admin`."
                    raise ApiError(403, "admin_key_required", detail)
                await services.keys.poll()  # another server may have made the app a moment ago
            result = await self.handler(call)
        except Exception as error:
            return reject(services, app, request.url.path, error).response()
        if isinstance(result, Response):
            return result
        headers = {"Cache-Control": "no-store"}
        return Response(None, self.status) if result is None else json_response(result, self.status, headers)
