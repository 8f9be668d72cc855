"""Converts the live state of earlier releases, once, so that all other code knows one format."""

from runguard.runtime.services import Services


async def upgrade_state(services: Services) -> None:
    """Call this once the database is migrated. Raises StoreUnavailableError and DatabaseUnavailableError."""
    raise NotImplementedError
