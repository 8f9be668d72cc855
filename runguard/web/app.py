"""Wires the routes and the background work into one ASGI application."""

import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator
from functools import cache
from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from runguard.proxy.billing import finish_settling
from runguard.runtime.jobs import Jobs, Welcome
from runguard.runtime.services import Services
from runguard.web import dashboard, mcp, proxy
from runguard.web.api import apps, channels, customers, events, guard, health, runs, sessions, setup, usage
from runguard.web.endpoint import ApiCall, Endpoint
from runguard.web.hooks import claude_code, litellm
from runguard.web.hooks import mcp as mcp_hook
from runguard.web.openapi import openapi_document
from runguard.web.prefix import ROOT, PathPrefix
from runguard.web.proxy_paths import PREFIXES
from runguard.web.wrong_routes import WrongRoutes


@cache
def _schema() -> dict[str, Any]:
    return openapi_document(ENDPOINTS)


async def _show_schema(call: ApiCall) -> dict[str, Any]:
    return _schema() | {"servers": [{"url": root}]} if (root := ROOT.get()) else _schema()


ENDPOINTS: list[Endpoint] = [
    *guard.ENDPOINTS,
    *proxy.ENDPOINTS,
    *claude_code.ENDPOINTS,
    *litellm.ENDPOINTS,
    *mcp.ENDPOINTS,
    *mcp_hook.ENDPOINTS,
    *events.ENDPOINTS,
    *usage.ENDPOINTS,
    *runs.ENDPOINTS,
    *sessions.ENDPOINTS,
    *apps.ENDPOINTS,
    *setup.ENDPOINTS,
    *customers.ENDPOINTS,
    *channels.ENDPOINTS,
    *health.ENDPOINTS,
    Endpoint("GET", "/openapi.json", _show_schema, "This schema", response={"type": "object"}),
]
_DOORS_WITH_SLASH = {f"{door.path}/" for door in (*guard.ENDPOINTS, *claude_code.ENDPOINTS)}


def create_app(services: Services, welcome: Welcome | None = None) -> ASGIApp:
    """With `welcome`, an empty database gets its first account, whose keys are handed to it."""

    @contextlib.asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        try:
            async with Jobs(services, welcome).running():
                yield
                await finish_settling()
        finally:
            await services.close()

    router = Starlette(
        routes=[*_routes(services), *dashboard.routes(services)],
        lifespan=lifespan,
        exception_handlers=dict.fromkeys((404, 405), WrongRoutes(services, ENDPOINTS).answer),
    )
    guard_route, proxy_route = guard.GuardRoute(services), proxy.ProxyRoute(services)
    mcp_route = mcp.McpRoute(services)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        """What agents wait for skips the router and its middleware."""
        path = scope["path"] if scope.get("method") == "POST" else ""
        if path in _DOORS_WITH_SLASH:  # the router would redirect, and many clients do not follow
            scope["path"] = path = path[:-1]
        route: ASGIApp
        route = guard_route if path == guard.PATH else proxy_route if path.startswith(PREFIXES) else prefixed
        if scope.get("method") in mcp.METHODS and scope["path"].startswith(mcp.PREFIX):
            route = mcp_route
        await route(scope, receive, send)

    prefixed = PathPrefix(services.settings.public_url, router, app)
    return app


def _routes(services: Services) -> list[BaseRoute]:
    by_path: defaultdict[str, dict[str, Endpoint]] = defaultdict(dict)
    for endpoint in ENDPOINTS:
        by_path[endpoint.path][endpoint.method] = endpoint

    def route(path: str, by_method: dict[str, Endpoint]) -> Route:
        async def serve(request: Request) -> Response:
            return await (by_method.get(request.method) or by_method["GET"]).serve(request, services)

        return Route(path, serve, methods=list(by_method))

    return [route(path, by_method) for path, by_method in by_path.items()]
