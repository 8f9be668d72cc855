"""`runguard stop` and `runguard resume`. Like `runguard keys`, they work on the stores, with no server or key."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated

import typer

from runguard.cli.actor import command_line
from runguard.common.masking.stand_ins import with_stand_ins

if TYPE_CHECKING:
    from runguard.accounts.key_cache import App
    from runguard.services import Services

SessionId = Annotated[
    str | None,
    typer.Argument(
        metavar="[SESSION]",
        help="Without one, the whole app that --app names.",
        callback=lambda name: name and with_stand_ins(name),
    ),
]
AppId = Annotated[str | None, typer.Option("--app", help="Needed unless the session tells which app it is.")]
Account = Annotated[str, typer.Option(help="The account that owns the app.")]


def stop(session_id: SessionId = None, app_id: AppId = None, account: Account = "default") -> None:
    """Stop a session, or all of an app's agents, on every server until it is resumed."""

    async def run() -> None:
        async with _opened(account, app_id, session_id) as (services, app):
            await services.controls.stop(command_line(app.account_id), app, session_id)
        typer.echo(f"Stopped {_name(app, session_id)}.")

    asyncio.run(run())


def resume(
    session_id: SessionId = None,
    app_id: AppId = None,
    account: Account = "default",
    add_usd: Annotated[str, typer.Option(help="Raise the session's budget by so many dollars.")] = "0",
) -> None:
    """Let a stopped app, or a stopped or halted session, go on. Its spend is kept."""
    amount = _amount(add_usd)
    if amount and session_id is None:
        raise typer.BadParameter(
            "it raises one session's budget, so name the session", param_hint="--add-usd"
        )

    async def run() -> None:
        async with _opened(account, app_id, session_id) as (services, app):
            resumption = await services.controls.resume(command_line(app.account_id), app, session_id, amount)
        if resumption.has_changed:
            typer.echo(f"Resumed {_name(app, session_id)}.")
        elif session_id is None:
            typer.echo(f"The app {app.app_id} was not stopped.")
        else:
            raise typer.BadParameter(f"it is neither live nor stopped in {app.app_id}", param_hint="SESSION")
        for obstacle in resumption.obstacles:
            typer.echo(obstacle.message)

    asyncio.run(run())


def _name(app: "App", session_id: str | None) -> str:
    return f"the app {app.app_id}" if session_id is None else f"session {session_id} of the app {app.app_id}"


def _amount(text: str) -> Decimal:
    from pydantic import TypeAdapter, ValidationError

    from runguard.common.money import Money
    from runguard.common.numbers import ambiguity

    try:
        return TypeAdapter[Decimal](Money).validate_python(text)
    except ValidationError:
        raise typer.BadParameter(
            ambiguity(text) or "give an amount such as 2.50", param_hint="--add-usd"
        ) from None


@asynccontextmanager
async def _opened(
    account: str, app_id: str | None, session_id: str | None
) -> AsyncIterator[tuple["Services", "App"]]:
    from runguard.accounts import queries as accounts
    from runguard.common.bodies.lenient_json import without_surrogates
    from runguard.db.schema import migrate
    from runguard.services import Services
    from runguard.settings import load_settings
    from runguard.state.base import StoreBusyError, StoreUnavailableError
    from runguard.state.health import state_health
    from runguard.web.lenient import MAX_ID_CHARACTERS

    if session_id is None and app_id is None:
        raise typer.BadParameter("give a SESSION, or --app ID for a whole app")
    if session_id is not None and not (
        0 < len(session_id) <= MAX_ID_CHARACTERS and session_id == without_surrogates(session_id).strip()
    ):
        problem = f"give an id of 1 to {MAX_ID_CHARACTERS} characters, with no space around it"
        raise typer.BadParameter(problem, param_hint="SESSION")
    services = Services(load_settings())
    try:
        with services.database.transaction(write=True) as connection:
            migrate(connection, services.settings)
            account_id = accounts.id_of_account(connection, account)
        if account_id is None:
            problem = f"the stores that this environment names have no account {account}"
            raise typer.BadParameter(problem, param_hint="--account")
        if (await state_health(services.state)).works:  # a stop must work without it
            await services.upgrade_state()
        await services.keys.poll()
        await services.customer_caps.poll()
        yield services, await _find_app(services, account_id, app_id, session_id)
    except (StoreUnavailableError, StoreBusyError):
        sys.exit(
            "The state store does not answer. A stop, or lifting one, works without it if you give --app."
        )
    finally:
        await services.close()


async def _find_app(
    services: "Services", account_id: int, app_id: str | None, session_id: str | None
) -> "App":
    from runguard.accounts.reach import Reach

    every = services.keys.apps(Reach(account_id))
    apps = [app for app in every if app_id in (None, app.app_id)]
    if len(apps) > 1 and session_id is not None:
        apps = await services.controls.apps_with_session(apps, session_id)
    if len(apps) != 1:
        names = ", ".join(app.app_id for app in apps or every)
        raise typer.BadParameter(f"name one of these apps: {names}", param_hint="--app")
    return apps[0]
