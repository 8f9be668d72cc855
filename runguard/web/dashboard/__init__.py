"""The dashboard: server-rendered pages for the people who run agents. See docs/dashboard.md."""

from functools import partial

from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from runguard.runtime.services import Services
from runguard.web.dashboard import (
    apps,
    audit,
    channels,
    controls,
    erasure,
    keys,
    overview,
    policies,
    replay_export,
    runs,
    search,
    sessions,
    setup,
    sign_in,
    spend,
    trip,
)
from runguard.web.dashboard.logins import Logins
from runguard.web.dashboard.rendering import STATIC

PAGES = [
    page
    for module in (
        sign_in,
        overview,
        runs,
        controls,
        spend,
        search,
        trip,
        sessions,
        replay_export,
        apps,
        keys,
        audit,
        erasure,
        policies,
        channels,
        setup,
    )
    for page in module.PAGES
]


def routes(services: Services) -> list[BaseRoute]:
    logins = Logins(services)
    pages = [
        Route(page.path, partial(page.serve, services=services, logins=logins), methods=[page.method])
        for page in PAGES
    ]
    return [*pages, Mount("/static", StaticFiles(directory=STATIC))]
