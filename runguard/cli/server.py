"""`runguard serve` and `runguard migrate`."""

import contextlib
from typing import Annotated

import typer


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free port.")] = 8000,
    workers: Annotated[int, typer.Option(min=1, max=256, help="Processes; one for each core is enough.")] = 1,
) -> None:
    """Migrate, then serve the API, the proxy and the dashboard."""
    from runguard.infra.settings import load_settings
    from runguard.web.server import run

    settings = load_settings()
    with contextlib.suppress(KeyboardInterrupt):
        run.serve(settings, host, port, workers)


def migrate() -> None:
    """Upgrade the database. Safe from several processes at once."""
    from runguard.infra.settings import load_settings
    from runguard.store import schema
    from runguard.store.database import Database

    database = Database(load_settings())
    with database.transaction(write=True) as connection:
        schema.migrate(connection)
    typer.echo(f"{database.name} is up to date.")
