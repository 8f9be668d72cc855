"""`runguard keys`."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from runguard.store.database import Connection

app = typer.Typer(help="Create, list and revoke keys.", no_args_is_help=True)


@app.command()
def create(
    app_id: Annotated[str | None, typer.Option("--app", help="Make a guard key for this app.")] = None,
    admin: Annotated[bool, typer.Option("--admin", help="Make an admin key for the account.")] = False,
    account: Annotated[str, typer.Option(help="The account that owns the key.")] = "default",
    name: Annotated[str, typer.Option(help="A note on where the key is used.")] = "",
) -> None:
    """Print a new key. The schema, the account and the app are created if they are missing."""
    from runguard.store import accounts

    if admin == (app_id is not None):
        raise typer.BadParameter("give either --app ID or --admin")
    for option, value in (("--app", app_id), ("--account", account)):
        if value is not None and not accounts.is_name(value):
            raise typer.BadParameter(accounts.NAME_RULE, param_hint=option)
    with _database() as connection:
        now = time.time()
        account_id = accounts.ensure_account(connection, account, now)
        if app_id is not None:
            accounts.create_app(connection, account_id, app_id, now)
        key, _ = accounts.create_key(connection, account_id, app_id, now, name)
    typer.echo(key)


@app.command("list")
def list_keys(
    account: Annotated[str | None, typer.Option(help="Only this account's keys.")] = None,
    app_id: Annotated[str | None, typer.Option("--app", help="Only this app's keys.")] = None,
) -> None:
    """List keys by their id and first characters."""
    from runguard.store import accounts

    with _database() as connection:
        keys = [
            key for key in accounts.list_keys(connection, app_id=app_id) if account in (None, key.account)
        ]
    rows = [("ID", "KEY", "ACCOUNT", "APP", "CREATED", "STATUS", "NAME")]
    for key in keys:
        status = "revoked" if key.revoked_at else "active"
        name = "".join(filter(str.isprintable, key.name))
        rows.append(
            (
                key.id,
                f"{key.prefix}…",
                key.account,
                key.app_id or "(admin)",
                f"{key.created_at:%F}",
                status,
                name,
            )
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        typer.echo("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


@app.command()
def revoke(key: Annotated[str, typer.Argument(help="The id from `keys list`, or the key itself.")]) -> None:
    """Revoke a key. Every server stops accepting it within 10 seconds."""
    from runguard.store import accounts

    with _database() as connection:
        key_id = accounts.id_of_key(connection, key) or key
        was_found = accounts.revoke_key(connection, key_id, time.time())
    if not was_found:
        raise typer.BadParameter("there is no such key; `runguard keys list` shows the ids", param_hint="KEY")
    typer.echo(f"Revoked {key_id}.")


@contextmanager
def _database() -> Iterator["Connection"]:
    from runguard.accounts.key_cache import KeyCache
    from runguard.infra.settings import load_settings
    from runguard.store.database import Database
    from runguard.store.schema import migrate
    from runguard.store.state import open_state_store

    settings = load_settings()
    database, store = Database(settings), open_state_store(settings, time.time)
    with database.transaction(write=True) as connection:
        migrate(connection)
        yield connection

    async def update_keys_in_state_store() -> None:
        """So that the change also holds for a server that starts while the database is down."""
        await KeyCache(database, store.key_copy).poll()
        await store.close()

    asyncio.run(update_keys_in_state_store())
