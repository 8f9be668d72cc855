"""Whether the state store works, for the readiness probe and the dashboard alike."""

from typing import NamedTuple

from runguard.runtime.services import Services
from runguard.state.base import StoreUnavailableError


class StateHealth(NamedTuple):
    works: bool
    eviction_policy: str = ""  # of a Redis that may evict keys


async def state_health(services: Services) -> StateHealth:
    try:
        return StateHealth(True, await services.state.ping())
    except StoreUnavailableError:
        return StateHealth(False)
