"""Wires the routes and the background work into one ASGI application."""

import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from functools import cache
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from runguard.dashboard import routes as dashboard
from runguard.dashboard.frame.logins import Logins
from runguard.dashboard.wrong_addresses import WrongAddresses
from runguard.jobs import Jobs, Welcome
from runguard.proxy.billing import finish_settling
from runguard.services import Services
from runguard.web import doors
from runguard.web.api import (
    account_metrics,
    apps,
    channels,
    config,
    customers,
    events,
    health,
    provider_keys,
    runs,
    sessions,
    setup,
    usage,
)
from runguard.web.endpoint import ApiCall, Endpoint
from runguard.web.openapi import openapi_document
from runguard.web.prefix import ROOT, PathPrefix
from runguard.web.traced import traced
from runguard.web.wrong_routes import WrongRoutes


@cache
def _schema() -> dict[str, Any]:
    return openapi_document(ENDPOINTS)


async def _show_schema(call: ApiCall) -> dict[str, Any]:
    return _schema() | {"servers": [{"url": root}]} if (root := ROOT.get()) else _schema()


ENDPOINTS: list[Endpoint] = [
    *doors.ENDPOINTS,
    *events.ENDPOINTS,
    *usage.ENDPOINTS,
    *account_metrics.ENDPOINTS,
    *runs.ENDPOINTS,
    *sessions.ENDPOINTS,
    *apps.ENDPOINTS,
    *setup.ENDPOINTS,
    *customers.ENDPOINTS,
    *channels.ENDPOINTS,
    *config.ENDPOINTS,
    *provider_keys.ENDPOINTS,
    *health.ENDPOINTS,
    Endpoint("GET", "/openapi.json", _show_schema, "Read the OpenAPI schema", response={"type": "object"}),
]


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

    logins = Logins(services)
    for_programs = WrongRoutes(services, ENDPOINTS)
    for_people = WrongAddresses(services, logins, dashboard.PAGES, (one.path for one in ENDPOINTS))

    async def answer_stray(request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        if for_people.is_from_person(request):
            return await for_people.answer(request, error)
        return await for_programs.answer(request, error)

    router = Starlette(
        routes=routes(services, logins),
        lifespan=lifespan,
        exception_handlers=dict.fromkeys((404, 405), answer_stray),
    )
    find_door = _door_finder(services)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        """What agents wait for skips the router and its middleware."""
        await (find_door(scope) or prefixed)(scope, receive, send)

    prefixed = PathPrefix(services.settings.public_url, router, app)
    return app


def _door_finder(services: Services) -> Callable[[Scope], ASGIApp | None]:
    """A path with a parameter takes everything that begins like it. An exact path comes first."""
    exact: dict[tuple[str, str], ASGIApp] = {}
    by_prefix: defaultdict[str, list[tuple[str, ASGIApp]]] = defaultdict(list)
    for endpoint in doors.ENDPOINTS:
        assert endpoint.door
        if services.tracer is None:
            door = endpoint.door.as_asgi(services)
        else:
            door = traced(endpoint.door, endpoint.path, services, services.tracer)
        prefix, has_parameter, _ = endpoint.path.partition("{")
        if has_parameter:
            by_prefix[endpoint.method].append((prefix, door))
        else:  # the router would redirect a trailing slash, and many clients do not follow
            exact[endpoint.method, prefix] = exact[endpoint.method, f"{prefix}/"] = door

    def find(scope: Scope) -> ASGIApp | None:
        method, path = scope.get("method", ""), scope.get("path", "")
        return exact.get((method, path)) or next(
            (door for prefix, door in by_prefix.get(method, ()) if path.startswith(prefix)), None
        )

    return find


def routes(services: Services, logins: Logins) -> list[BaseRoute]:
    by_path: defaultdict[str, dict[str, Endpoint]] = defaultdict(dict)
    for endpoint in ENDPOINTS:
        by_path[endpoint.path][endpoint.method] = endpoint

    def route(path: str, by_method: dict[str, Endpoint]) -> Route:
        async def serve(request: Request) -> ASGIApp:
            return await (by_method.get(request.method) or by_method["GET"]).serve(request, services)

        return Route(path, serve, methods=list(by_method))

    return [
        *(route(path, by_method) for path, by_method in by_path.items()),
        *dashboard.routes(services, logins),
    ]
