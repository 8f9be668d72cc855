"""`runguard replay`: what a policy would have done to recorded runs."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

if TYPE_CHECKING:
    from runguard.policy import Policy
    from runguard.replay.scoring import Played


def replay(
    paths: Annotated[list[Path], typer.Argument(help="Files of runs or message logs, or folders of them.")],
    policy: Annotated[
        str | None, typer.Option(metavar="FILE|JSON", help="A policy. Default: the default policy.")
    ] = None,
    no_results: Annotated[bool, typer.Option("--no-results", help="Judge by arguments alone.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    html: Annotated[
        Path | None,
        typer.Option(metavar="FILE", dir_okay=False, help="Also write the report as one page, with plots."),
    ] = None,
) -> None:
    """Show what recorded runs cost, where they would have been stopped, and what that saves. Needs no server."""
    from runguard.replay.files import files_in
    from runguard.replay.report import as_report, play_files, print_report, printable

    chosen = _read_policy(policy)
    for path in paths:
        if not path.exists():
            _fail(f"{path}: no such file or folder")
    if html and not html.parent.is_dir():
        _fail(f"--html: there is no folder {html.parent}")
    if html and html.suffix.lower() not in (".html", ".htm") and html.is_file():
        # `--html logs/*.jsonl`, with the page's name forgotten, would overwrite the first log.
        _fail(f"--html: {html} exists and is not a page. Name the page to write, such as --html report.html")
    if not (files := files_in(paths)):
        _fail("No .json, .jsonl, .ndjson or .traj files there, gzipped or not.")
    runs, problems = play_files(files, chosen, results=not no_results)
    for problem in problems:
        typer.echo(printable(str(problem)), err=True)
    if as_json:
        typer.echo(json.dumps(as_report(runs, problems), indent=2))
    else:
        print_report(runs)
    if html:
        _write_page(html, runs, sum(not problem.is_note for problem in problems))
    if not all(problem.is_note for problem in problems):
        raise typer.Exit(1)


def _write_page(path: Path, runs: "list[Played]", problems: int) -> None:
    from runguard.dashboard.first_look import first_look
    from runguard.replay.summary import Summary

    try:
        path.write_text(first_look(Summary(runs), problems), "utf-8")
    except OSError as error:
        _fail(f"--html: cannot write {path}: {error.strerror}")
    typer.echo(f"Wrote {path}", err=True)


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
