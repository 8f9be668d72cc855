"""The dashboard."""

from starlette.routing import BaseRoute

from runguard.services import Services


def routes(services: Services) -> list[BaseRoute]:
    return []
