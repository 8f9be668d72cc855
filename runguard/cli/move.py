"""`runguard move`."""

import sys
import time
from typing import TYPE_CHECKING

import typer

from runguard.cli.actor import command_line

if TYPE_CHECKING:
    from runguard.move.run import Outcome
    from runguard.settings import Settings

_SECONDS_BETWEEN_LINES = 5


def move() -> None:
    """Copy the data folder into the Postgres and Redis that the environment names. Stop the server first."""
    from runguard.move import run
    from runguard.move.base import MoveError
    from runguard.settings import load_settings

    settings = load_settings()
    try:
        outcome = run.move(settings, Display(), command_line)
    except MoveError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Interrupted. The data folder is unchanged, and `runguard move` can be run again.")
    for target in outcome.already_there:
        typer.echo(f"{target} has this data already, and was left as it is.")
    if outcome.has_changed_since:
        outcome.warnings.append(
            "The data folder has been written to since it was moved, and those changes are not in Postgres. "
            "To start over from this folder, move it into an empty database and an empty Redis."
        )
    has_moved = bool(outcome.database or outcome.state)
    typer.echo(_next_steps(settings, outcome) if has_moved else "Nothing was copied.")
    for warning in outcome.warnings:
        typer.echo(f"Warning: {warning}", err=True)
    if outcome.has_changed_since and not has_moved:
        raise typer.Exit(1)


class Display:
    def __init__(self) -> None:
        self._said_at = time.monotonic()

    def say(self, line: str) -> None:
        typer.echo(line)
        self._said_at = time.monotonic()

    def count(self, what: str, done: int) -> None:
        if time.monotonic() - self._said_at > _SECONDS_BETWEEN_LINES:
            self.say(f"  {what}: {done:,} so far")


def _next_steps(settings: "Settings", outcome: "Outcome") -> str:
    fields = ("database_url", "redis_url", "secret_key")
    variables = ", ".join(f"RUNGUARD_{name.upper()}" for name in fields if getattr(settings, name))
    if settings.database_url:
        folder = "Keep the data folder as a backup until you are sure, then delete it."
    else:
        folder = "Keep RUNGUARD_DATA_DIR as it is: the database, with what counts against each cap, is still there."
    return (
        "\nThe move is finished, and the data folder is unchanged. Next:\n"
        f"  1. Start `runguard serve` with the same {variables}.\n"
        "  2. If its address is new, point your agents at it. They keep their keys.\n"
        f"  3. {folder}"
    )
