"""`runguard move`."""

import contextlib
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

import typer

from runguard.cli.actor import command_line

if TYPE_CHECKING:
    from runguard.infra.settings import Settings
    from runguard.store.database import Connection
    from runguard.store.move.run import Outcome

_SECONDS_BETWEEN_LINES = 5

T = TypeVar("T")


def move() -> None:
    """Copy the data folder into the Postgres and Redis that the environment names. Stop the server first."""
    from runguard.infra.settings import load_settings
    from runguard.store.move import run
    from runguard.store.move.base import MoveError

    settings = load_settings()
    warnings: list[str] = []
    try:
        outcome = run.move(
            settings, Display(), command_line, lambda copy: warnings.extend(reseal(settings, copy))
        )
    except MoveError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Interrupted. The data folder is unchanged, and `runguard move` can be run again.")
    for target in outcome.already_there:
        typer.echo(f"{target} has this data already, and was left as it is.")
    for file in outcome.changed_since:
        warnings.append(
            f"{file} has been written to since it was moved, and those changes are not in the target. "
            "To start over from this folder, move it into an empty database and an empty Redis."
        )
    has_moved = bool(outcome.database or outcome.state)
    typer.echo(_next_steps(settings, outcome) if has_moved else "Nothing was copied.")
    for warning in warnings:
        typer.echo(f"Warning: {warning}", err=True)
    if outcome.changed_since and not has_moved:
        raise typer.Exit(1)


def reseal(settings: "Settings", copy: "Connection") -> list[str]:
    """Encrypts the channels with production's key. Returns warnings about those that it could not."""
    from cryptography.fernet import InvalidToken

    from runguard.alerts.keyring import KEY_FILE, Keyring
    from runguard.store import channels
    from runguard.store.move.postgres import count_channels

    keyring, opened = Keyring(settings), 0
    for channel_id, sealed in channels.sealed_with(copy, keyring.key_ids()).items():
        with contextlib.suppress(InvalidToken):
            channels.replace_sealed(copy, channel_id, keyring.seal(keyring.open(sealed)))
            opened += 1
    warnings = []
    if unopened := count_channels(copy) - opened:
        warnings.append(
            f"No key here opens {unopened} of the alert channels. If they were made under another "
            "RUNGUARD_SECRET_KEY, add it to the servers' after a comma. Otherwise create them again."
        )
    if opened and settings.secret_key is None:
        warnings.append(
            "RUNGUARD_SECRET_KEY is not set, so only a server with this data folder can send alerts. To change "
            f"that, set it on every server, and start one of them once with this folder's {KEY_FILE}."
        )
    return warnings


class Display:
    """A bar on a terminal, and plain lines elsewhere."""

    def say(self, line: str) -> None:
        typer.echo(line)

    def track(self, what: str, items: Iterable[T], total: int) -> Iterator[T]:
        if sys.stdout.isatty():
            from rich.progress import track

            yield from track(items, f"  {what}", total, transient=True)
        else:
            due = time.monotonic() + _SECONDS_BETWEEN_LINES
            for done, item in enumerate(items):
                if time.monotonic() > due:
                    typer.echo(f"  {what}: {done:,} of {total:,}")
                    due = time.monotonic() + _SECONDS_BETWEEN_LINES
                yield item
        typer.echo(f"  {what}: {total:,}")


def _next_steps(settings: "Settings", outcome: "Outcome") -> str:
    fields = ("database_url", "redis_url", "secret_key")
    variables = ", ".join(f"RUNGUARD_{name.upper()}" for name in fields if getattr(settings, name))
    if settings.database_url and settings.redis_url:
        folder = "Keep the data folder as a backup until you are sure, then delete it."
    else:
        store = "state" if outcome.database else "database"
        folder = f"Keep RUNGUARD_DATA_DIR as it is: the {store} has not been moved by this command."
    return (
        "\nThe move is finished, and the data folder is unchanged. Next:\n"
        f"  1. Start `runguard serve` with the same {variables}.\n"
        "  2. If its address is new, point your agents at it. They keep their keys.\n"
        f"  3. {folder}"
    )
