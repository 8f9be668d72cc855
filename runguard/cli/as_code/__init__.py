"""`runguard apply` and `runguard export`: an account's settings as a YAML file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from runguard.cli.as_code.remote import Remote


def apply(
    file: Annotated[typer.FileBinaryRead, typer.Argument(help="A YAML file, or - for standard input.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the changes, and make none.")] = False,
    if_match: Annotated[
        str | None,
        typer.Option(metavar="TAG", help="Apply only if the server is as the dry run with this tag saw it."),
    ] = None,
) -> None:
    """Create and change what the file names, through RUNGUARD_URL and the admin key in RUNGUARD_KEY."""
    from runguard.cli.as_code.diff import diff_lines
    from runguard.cli.as_code.document import Document
    from runguard.cli.as_code.yaml_tree import MAX_BYTES

    with _remote(getattr(file, "name", "<stdin>")) as remote:
        document = Document(file.read(MAX_BYTES + 1), os.environ)
        plan = remote.apply(document, dry_run=True, if_match=if_match)
        if plan["changes"] and not dry_run:
            plan = remote.apply(document, dry_run=False, if_match=plan["etag"])
    for line in diff_lines(plan, document):
        typer.secho(_printable(line), fg={"  +": "green", "  -": "red", "  ~": "yellow"}.get(line[:3]))
    count = len(plan["changes"])
    changes = f"{count} change{'' if count == 1 else 's'}"
    if not count:
        typer.echo("No changes.")
    elif dry_run:
        typer.echo(
            f"Dry run: {changes} to make. To be sure that nobody else has changed these settings by then, "
            f"apply with --if-match {plan['etag']}"
        )
    else:
        typer.echo(f"Applied {changes}.")


def export() -> None:
    """Print the settings of the server in RUNGUARD_URL, without secrets, as a file for `runguard apply`."""
    from runguard.cli.as_code.exporting import as_yaml

    with _remote("") as remote:
        typer.echo(as_yaml(remote.export()).encode(), nl=False)


@contextmanager
def _remote(file_name: str) -> Iterator["Remote"]:
    from runguard.cli.as_code.remote import Remote, RemoteError
    from runguard.cli.as_code.yaml_tree import FileError

    try:
        yield Remote(os.environ)
    except FileError as error:
        for line, problem in error.mistakes:
            typer.echo(_printable(f"{file_name}, line {line}: {problem}"), err=True)
        typer.echo("Nothing was changed.", err=True)
        raise typer.Exit(1) from None
    except RemoteError as error:
        typer.echo(_printable(str(error)), err=True)
        raise typer.Exit(1) from None


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
