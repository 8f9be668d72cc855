"""`runguard keys`."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from runguard.cli.actor import command_line
from runguard.common.roles import ROLES

if TYPE_CHECKING:
    from runguard.db.database import Connection

app = typer.Typer(help="Create, list and revoke keys.", no_args_is_help=True)


@app.command()
def create(
    app_id: Annotated[
        str | None,
        typer.Option(
            "--app", help="Make a guard key for this app, or with a role, limit the team key to it."
        ),
    ] = None,
    admin: Annotated[bool, typer.Option("--admin", help="The same as --role admin.")] = False,
    role: Annotated[str | None, typer.Option(help="Make a team key: viewer, operator or admin.")] = None,
    account: Annotated[str, typer.Option(help="The account that owns the key.")] = "default",
    name: Annotated[str, typer.Option(help="Whose key it is, or where it is used.")] = "",
    expires_at: Annotated[
        str | None, typer.Option(help="When it stops working: a time, a day (UTC), or a span such as 30d.")
    ] = None,
) -> None:
    """Print a new guard key for `--app`, or a team key for `--role`.

    The schema, the account and a guard key's app are created if they are missing.
    """
    from runguard.accounts import changes as audited
    from runguard.accounts import queries as accounts
    from runguard.accounts.key_expiry import read_expiry

    wanted = ("admin" if admin else None) if role is None else role.strip().lower()
    if wanted is None and app_id is None:
        raise typer.BadParameter("give --app ID for a guard key, or --role ROLE for a team key")
    if admin and wanted != "admin":
        raise typer.BadParameter("give one of --role ROLE and --admin")
    team_role = next((known for known in ROLES if known == wanted), None)
    if wanted is not None and team_role is None:
        raise typer.BadParameter("use viewer, operator or admin", param_hint="--role")
    for option, value in (("--app", app_id), ("--account", account)):
        if value is not None and not accounts.is_name(value):
            raise typer.BadParameter(accounts.NAME_RULE, param_hint=option)
    try:
        expiry = None if expires_at is None else read_expiry(expires_at, time.time())
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--expires-at") from None
    with _database() as connection:
        actor = command_line(accounts.ensure_account(connection, account, time.time()))
        if app_id is not None and team_role is None:
            audited.create_app(connection, actor, app_id)
        elif app_id is not None and accounts.find_app(connection, actor.account_id, app_id) is None:
            raise typer.BadParameter(f"the account {account} has no app {app_id}", param_hint="--app")
        key, _ = audited.create_key(connection, actor, app_id, name.strip(), team_role, expiry)
    typer.echo(key)


@app.command("list")
def list_keys(
    account: Annotated[str | None, typer.Option(help="Only this account's keys.")] = None,
    app_id: Annotated[str | None, typer.Option("--app", help="Only this app's keys.")] = None,
) -> None:
    """List keys by their id and first characters."""
    from runguard.accounts import queries as accounts
    from runguard.accounts.key_uses import last_used

    with _database() as connection:
        used = last_used(connection)
        keys = accounts.list_keys(connection, account, app_id)
    rows = [("ID", "KEY", "ACCOUNT", "APP", "CREATED", "LAST USED", "EXPIRES", "STATUS", "NAME")]
    for key in keys:
        status = "revoked" if key.revoked_at else "expired" if key.has_expired(time.time()) else "active"
        name = "".join(filter(str.isprintable, key.name))
        rows.append(
            (
                key.id,
                f"{key.prefix}…",
                key.account,
                " ".join(filter(None, (key.app_id, key.role and f"({key.role})"))),
                f"{key.created_at:%F}",
                f"{used[key.id]:%F}" if key.id in used else "never",
                f"{key.expires_at:%FT%RZ}" if key.expires_at else "never",
                status,
                name,
            )
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        typer.echo("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


@app.command()
def revoke(key: Annotated[str, typer.Argument(help="The id from `keys list`, or the key itself.")]) -> None:
    """Revoke a key, even an account's last admin key. Every server stops accepting it within 10 seconds."""
    from runguard.accounts import changes as audited
    from runguard.accounts import queries as accounts
    from runguard.accounts.reach import Reach

    with _database() as connection:
        row = accounts.find_key(connection, key)
        if row is not None:
            actor = command_line(accounts.ensure_account(connection, row.account, time.time()))
            guarded = None if row.role else row.app_id
            audited.revoke_key(
                connection, actor, Reach(actor.account_id), row.id, guarded, keep_an_admin=False
            )
    if row is None:
        raise typer.BadParameter("there is no such key; `runguard keys list` shows the ids", param_hint="KEY")
    typer.echo(f"Revoked {row.id}.")


@contextmanager
def _database() -> Iterator["Connection"]:
    from runguard.accounts.key_cache import KeyCache
    from runguard.db.database import Database
    from runguard.db.schema import migrate
    from runguard.settings import load_settings
    from runguard.state.failover import Stores

    settings = load_settings()
    database, store = Database(settings), Stores(settings, time.time)
    with database.transaction(write=True) as connection:
        migrate(connection, settings)
        yield connection

    async def update_keys_in_state_store() -> None:
        """So that the change also holds for a server that starts while the database is down."""
        await KeyCache(database, store.copies).poll()
        await store.close()

    asyncio.run(update_keys_in_state_store())
