"""Whether the state store works, for the readiness probe and the dashboard alike."""

from typing import NamedTuple

from runguard.state.base import StoreUnavailableError
from runguard.state.failover import Stores


class StateHealth(NamedTuple):
    works: bool
    eviction_policy: str = ""  # of a Redis that may evict keys


async def state_health(stores: Stores) -> StateHealth:
    try:
        return StateHealth(True, await stores.ping())
    except StoreUnavailableError:
        return StateHealth(False)
