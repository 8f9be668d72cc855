"""Whether the state store works, for the readiness probe and the dashboard alike."""

from runguard.runtime.services import Services
from runguard.store.state.base import StoreBusyError, StoreUnavailableError
from runguard.store.state.sqlite.file import NoRoomError


async def state_store_works(services: Services) -> bool:
    try:
        await services.state.ping()
    except NoRoomError:
        return False  # not logged as an outage, which each decision that still fits would end
    except StoreUnavailableError as error:
        services.guard.outage.failed(error)
        return False
    except StoreBusyError:
        return True
    services.guard.outage.recovered()
    return True
