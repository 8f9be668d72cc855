"""Every page of the dashboard. A new module of pages is named here."""

from functools import partial

from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from runguard.dashboard import overview
from runguard.dashboard.apps import audit, channels, erasure, keys, provider_keys, setup
from runguard.dashboard.apps import pages as apps
from runguard.dashboard.frame import sign_in, sign_on
from runguard.dashboard.frame.logins import Logins
from runguard.dashboard.policy import pages as policies
from runguard.dashboard.rendering import STATIC
from runguard.dashboard.runs import controls, sessions
from runguard.dashboard.runs import pages as runs
from runguard.dashboard.spend import pages as spend
from runguard.dashboard.trips import replay_export, search, trip
from runguard.services import Services

PAGES = [
    page
    for module in (
        sign_in,
        sign_on,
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
        provider_keys,
        audit,
        erasure,
        policies,
        channels,
        setup,
    )
    for page in module.PAGES
]


def routes(services: Services, logins: Logins) -> list[BaseRoute]:
    pages = [
        Route(page.path, partial(page.serve, services=services, logins=logins), methods=[page.method])
        for page in PAGES
    ]
    return [*pages, Mount("/static", StaticFiles(directory=STATIC))]
