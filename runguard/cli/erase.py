"""`runguard erase`. Like `runguard stop`, it works on the stores, with no server or key."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from runguard.cli.actor import command_line
from runguard.common.masking.stand_ins import with_stand_ins

if TYPE_CHECKING:
    from runguard.accounts.key_cache import App
    from runguard.history.erasure.eraser import Eraser
    from runguard.services import Services

app = typer.Typer(help="Erase a customer, a session or a whole app.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="ID", callback=with_stand_ins)]
Account = Annotated[str, typer.Option(help="The account that owns the app.")]
Yes = Annotated[bool, typer.Option("--yes", help="Do not ask first.")]


@app.command()
def customer(
    customer_id: Name,
    app_id: Annotated[str | None, typer.Option("--app", help="Erase them from this app alone.")] = None,
    all_apps: Annotated[
        bool, typer.Option("--all-apps", help="Erase them from all the account's apps.")
    ] = False,
    account: Account = "default",
    yes: Yes = False,
) -> None:
    """Erase a customer's sessions, runs, trips, alerts and caps. Their spend stays in the totals."""
    _check_id(customer_id)
    if all_apps == (app_id is not None):
        raise typer.BadParameter("give either --app APP or --all-apps", param_hint="--app")

    async def run() -> None:
        async with _opened() as (services, eraser):
            owners = await _apps(services, account, app_id)
            _confirm(yes, f"Erase this customer from {_names(owners)}?")
            by_app = await eraser.erase_customer_from(command_line(owners[0].account_id), owners, customer_id)
            for name, counts in by_app.items():
                _report(f"Erased from {name}", counts)
            if others := [each for each in await _apps(services, account, None) if each.app_id not in by_app]:
                typer.echo(f"Not covered: {_names(others)}. Give --all-apps to erase them from every app.")

    asyncio.run(run())


@app.command()
def session(
    session_id: Name,
    app_id: Annotated[str | None, typer.Option("--app", help="Needed if several apps have this id.")] = None,
    account: Account = "default",
    yes: Yes = False,
) -> None:
    """Erase a session's state, runs, trips and alerts, and lift its stop. Its spend stays in the totals."""
    _check_id(session_id)

    async def run() -> None:
        async with _opened() as (services, eraser):
            owners = await eraser.apps_with_session(await _apps(services, account, app_id), session_id)
            if not owners:
                raise typer.BadParameter("nothing is stored for this session", param_hint="ID")
            if len(owners) > 1:
                raise _name_one_of(owners)
            (owner,) = owners
            _confirm(yes, f"Erase this session from {owner.app_id}?")
            counts = await eraser.erase_session(command_line(owner.account_id), owner, session_id)
            _report(f"Erased from {owner.app_id}", counts)

    asyncio.run(run())


@app.command("app")
def whole_app(app_id: Name, account: Account = "default", yes: Yes = False) -> None:
    """Remove an app with its keys, policy, channels, sessions, history and spend."""

    async def run() -> None:
        async with _opened() as (services, eraser):
            (doomed,) = await _apps(services, account, app_id, "ID")
            _confirm(yes, f"Remove {app_id} and all that is stored for it? Its keys stop working.")
            _report("Removed the app", await eraser.remove_app(command_line(doomed.account_id), doomed))

    asyncio.run(run())


@app.command()
def traces() -> None:
    """Rewrite the SQLite files, so that nothing erased stays in their unused space."""

    async def run() -> None:
        async with _opened() as (services, eraser):
            await eraser.scrub(whatever_their_size=True)
            if services.settings.database_url and services.settings.redis_url:
                typer.echo("There are no SQLite files to rewrite.")
            else:
                typer.echo("Rewrote the SQLite files.")

    asyncio.run(run())


def _check_id(name: str) -> None:
    from runguard.common.bodies.lenient_json import without_surrogates
    from runguard.web.lenient import MAX_ID_CHARACTERS

    if not 0 < len(name) <= MAX_ID_CHARACTERS or name != without_surrogates(name).strip():
        problem = f"give an id of 1 to {MAX_ID_CHARACTERS} characters, with no space around it"
        raise typer.BadParameter(problem, param_hint="ID")


def _confirm(yes: bool, question: str) -> None:
    if not yes:
        typer.confirm(f"{question} This cannot be undone.", abort=True)


def _report(done: str, counts: dict[str, int]) -> None:
    typer.echo(f"{done} ({', '.join(f'{name}: {count:,}' for name, count in counts.items())}).")


@asynccontextmanager
async def _opened() -> AsyncIterator[tuple["Services", "Eraser"]]:
    from runguard.db.schema import migrate
    from runguard.history.erasure.eraser import Eraser
    from runguard.services import Services
    from runguard.settings import load_settings
    from runguard.state.base import StoreBusyError, StoreUnavailableError

    services = Services(load_settings())
    try:
        with services.database.transaction(write=True) as connection:
            migrate(connection, services.settings)
        await services.upgrade_state()
        await services.keys.poll()
        await services.customer_caps.poll()
        yield services, Eraser(services)
    except (StoreUnavailableError, StoreBusyError) as error:
        sys.exit(f"{str(error) or 'The state store is busy.'} This is not finished: run the command again.")
    finally:
        await services.close()


async def _apps(services: "Services", account: str, app_id: str | None, hint: str = "--app") -> list["App"]:
    from runguard.accounts.queries import id_of_account
    from runguard.accounts.reach import Reach

    if (account_id := await services.database.read(id_of_account, account)) is None:
        problem = f"the stores that this environment names have no account {account}"
        raise typer.BadParameter(problem, param_hint="--account")
    every = services.keys.apps(Reach(account_id))
    if not (named := [each for each in every if app_id in (None, each.app_id)]):
        raise _name_one_of(every, hint)
    return named


def _names(apps: list["App"]) -> str:
    return ", ".join(each.app_id for each in apps)


def _name_one_of(apps: list["App"], hint: str = "--app") -> typer.BadParameter:
    problem = f"name one of these apps: {_names(apps)}" if apps else "this account has no apps"
    return typer.BadParameter(problem, param_hint=hint)
