"""`runguard serve` and `runguard migrate`."""

import asyncio
import contextlib
import sys
from typing import Annotated

import typer


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free port.")] = 8000,
    workers: Annotated[int, typer.Option(min=1, max=256, help="Processes; one for each core is enough.")] = 1,
) -> None:
    """Migrate, then serve the API, the proxy and the dashboard."""
    from runguard.common.proxies import Proxies, ProxySettingError
    from runguard.server import run
    from runguard.settings import load_settings

    settings = load_settings()
    try:
        Proxies().check()
    except ProxySettingError as error:
        sys.exit(str(error))
    with contextlib.suppress(KeyboardInterrupt):
        run.serve(settings, host, port, workers)


def migrate() -> None:
    """Upgrade the database and the live state. Safe from several processes at once."""
    from runguard.db import schema
    from runguard.services import Services
    from runguard.settings import load_settings
    from runguard.state.base import StoreBusyError, StoreUnavailableError

    async def run() -> None:
        services = Services(load_settings())
        try:
            with services.database.transaction(write=True) as connection:
                schema.migrate(connection, services.settings)
            await services.upgrade_state()
        except (StoreUnavailableError, StoreBusyError) as error:
            sys.exit(
                f"{str(error) or 'The state store is busy.'} This is not finished: run the command again."
            )
        finally:
            await services.close()
        typer.echo(f"{services.database.name} is up to date.")

    asyncio.run(run())
