"""`runguard replay`: what a policy would have done to recorded runs."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

if TYPE_CHECKING:
    from runguard.policy import Policy


def replay(
    paths: Annotated[list[Path], typer.Argument(help="Files of runs or message logs, or folders of them.")],
    policy: Annotated[
        str | None, typer.Option(metavar="FILE|JSON", help="A policy. Default: the default policy.")
    ] = None,
    no_results: Annotated[bool, typer.Option("--no-results", help="Judge by arguments alone.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Show what a policy would have done to recorded runs, with no server."""
    from runguard.replay.files import files_in
    from runguard.replay.report import as_report, play_files, print_report, printable

    chosen = _read_policy(policy)
    for path in paths:
        if not path.exists():
            _fail(f"{path}: no such file or folder")
    if not (files := files_in(paths)):
        _fail("No .json, .jsonl or .ndjson files there, gzipped or not.")
    runs, problems = play_files(files, chosen, results=not no_results)
    for problem in problems:
        typer.echo(printable(str(problem)), err=True)
    if as_json:
        typer.echo(json.dumps(as_report(runs, problems), indent=2))
    else:
        print_report(runs)
    if problems:
        raise typer.Exit(1)


def _read_policy(given: str | None) -> "Policy":
    from runguard.common.bodies.lenient_json import JsonError, parse_json
    from runguard.policy import Policy, PolicyError

    if given is None:
        return Policy()
    try:
        document = parse_json(given if given.lstrip().startswith("{") else Path(given).read_bytes())
        if not isinstance(document, dict):
            _fail('--policy: give a JSON object, such as {"spiral": {"sensitivity": "eager"}}')
        return Policy(document)
    except OSError as error:
        _fail(f"--policy: cannot read {given}: {error.strerror}")
    except JsonError as error:
        _fail(f"--policy: not JSON: {error}")
    except PolicyError as error:
        _fail(f"--policy: {error}")


def _fail(message: str) -> NoReturn:
    typer.echo(message, err=True)
    raise typer.Exit(2)
