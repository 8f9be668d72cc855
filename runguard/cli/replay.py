"""`runguard replay`: what a policy would have done to recorded runs."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

from runguard.jsonish import JsonError, parse_json
from runguard.policy import Policy, PolicyError
from runguard.replay.files import Problem, files_in, read_runs
from runguard.replay.scoring import Played, by_source, play, scores


def replay(
    paths: Annotated[list[Path], typer.Argument(help="Files of runs or message logs, or folders of them.")],
    policy: Annotated[
        str | None, typer.Option(metavar="FILE|JSON", help="A policy. Default: the default policy.")
    ] = None,
    no_results: Annotated[bool, typer.Option("--no-results", help="Judge by arguments alone.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Show what a policy would have done to recorded runs, with no server."""
    chosen = _read_policy(policy)
    for path in paths:
        if not path.exists():
            _fail(f"{path}: no such file or folder")
    if not (files := files_in(paths)):
        _fail("No .json, .jsonl or .ndjson files there, gzipped or not.")
    runs, problems = _play_files(files, chosen, results=not no_results)
    for problem in problems:
        typer.echo(_printable(str(problem)), err=True)
    if as_json:
        typer.echo(json.dumps(_report(runs, problems), indent=2))
    else:
        _print_report(runs)
    if problems:
        raise typer.Exit(1)


def _read_policy(given: str | None) -> Policy:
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


def _play_files(files: list[Path], policy: Policy, *, results: bool) -> tuple[list[Played], list[Problem]]:
    runs, problems = [], []
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Replaying", total=sum(file.stat().st_size for file in files))
        for file in files:
            try:
                with file.open("rb") as stream:
                    done = 0
                    for found in read_runs(file, stream):
                        if isinstance(found, Problem):
                            problems.append(found)
                        else:
                            runs.append(play(found, policy, results=results))
                        if stream.seekable():
                            progress.advance(task, stream.tell() - done)
                            done = stream.tell()
            except OSError as error:
                problems.append(Problem(str(file), 1, f"cannot be read: {error.strerror}"))
    return runs, problems


def _report(runs: list[Played], problems: list[Problem]) -> dict[str, Any]:
    return {
        **_summary(runs),
        "sources": {source: _summary(group) for source, group in by_source(runs).items()},
        "stops": [
            {
                "id": run.id,
                "source": run.source,
                "outcome": run.outcome,
                "calls": run.calls,
                **asdict(run.stop),
            }
            for run in runs
            if run.stop
        ],
        "problems": [asdict(problem) for problem in problems],
    }


def _summary(runs: list[Played]) -> dict[str, float | None]:
    return {"runs": len(runs), "stopped": sum(run.stop is not None for run in runs), **scores(runs)}


def _print_report(runs: list[Played]) -> None:
    for run in runs:
        if stop := run.stop:
            name = f"{run.id} ({run.outcome})" if run.outcome else run.id
            why = "/".join(filter(None, [stop.reason, stop.evidence.get("pattern")]))
            typer.echo(
                _printable(f"{name}: stopped at call {stop.call} of {run.calls} by {why}. {stop.detail}")
            )

    table = Table(box=None, pad_edge=False)
    table.add_column("source", overflow="fold")
    for heading in ("runs", "stopped", "false\nstops", "long false\nstops", "caught", "calls\nsaved"):
        table.add_column(heading, justify="right", no_wrap=True)
    for source, group in [*by_source(runs).items(), ("all", runs)]:
        count, stopped, *shares = _summary(group).values()
        cells = ["-" if share is None else f"{share:.2f}%" for share in shares]
        table.add_row(Text(_printable(source)), str(count), str(stopped), *cells)
    Console().print("", table)


def _printable(text: str) -> str:
    """Recorded names must not be able to steer the terminal."""
    return "".join(char if char.isprintable() else " " for char in text)


def _fail(message: str) -> NoReturn:
    typer.echo(message, err=True)
    raise typer.Exit(2)
