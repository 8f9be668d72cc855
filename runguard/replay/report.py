"""Playing files with a progress bar, and reporting what happened."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

from runguard.policy import Policy
from runguard.replay.files import Problem, read_runs
from runguard.replay.recording import RecordError, Recording
from runguard.replay.scoring import Played, by_source, play, scores
from runguard.replay.steps import ExportedRecording
from runguard.replay.verdicts import verdict_scores


def play_files(files: list[Path], policy: Policy, *, results: bool) -> tuple[list[Played], list[Problem]]:
    runs, problems = [], []
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Replaying", total=sum(file.stat().st_size for file in files))
        for file in files:
            try:
                with file.open("rb") as stream:
                    done = 0
                    for found in read_runs(file, stream):
                        played = found if isinstance(found, Problem) else _play(found, file, policy, results)
                        if isinstance(played, Problem):
                            problems.append(played)
                        else:
                            runs.append(played)
                        if stream.seekable():
                            progress.advance(task, stream.tell() - done)
                            done = stream.tell()
            except OSError as error:
                problems.append(Problem(str(file), 1, f"cannot be read: {error.strerror}"))
    return runs, problems


def _play(recording: Recording, file: Path, policy: Policy, results: bool) -> Played | Problem:
    try:
        return play(recording, policy, results=results)
    except RecordError as error:
        return Problem(
            str(file), recording.line if isinstance(recording, ExportedRecording) else 1, str(error)
        )


def as_report(runs: list[Played], problems: list[Problem]) -> dict[str, Any]:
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
        "exports": [{"id": run.id, **asdict(run.comparison)} for run in runs if run.comparison],
        "verdicts": verdict_scores(run.retrial for run in runs if run.retrial),
        "problems": [asdict(problem) for problem in problems],
    }


def _summary(runs: list[Played]) -> dict[str, float | None]:
    return {"runs": len(runs), "stopped": sum(run.stop is not None for run in runs), **scores(runs)}


def print_report(runs: list[Played]) -> None:
    retrials = [run.retrial for run in runs if run.retrial]
    _print_runs(runs)
    if len(retrials) < len(runs) or not runs:
        _print_scores(runs)
    if retrials:
        _print_verdicts(verdict_scores(retrials))


def _print_runs(runs: list[Played]) -> None:
    for run in runs:
        if stop := run.stop:
            name = f"{run.id} ({run.outcome})" if run.outcome else run.id
            where = f"at call {stop.call} of {run.calls}" if stop.tool else "after its last call"
            why = "/".join(filter(None, [stop.reason, stop.evidence.get("pattern")]))
            print(printable(f"{name}: stopped {where} by {why}. {stop.detail}"))
        if comparison := run.comparison:
            found = comparison.difference
            verdict = (
                f"differs from what happened: {found}" if found else "every step is answered as it was live"
            )
            print(printable(f"{run.id}: {verdict}."))
            for caveat in comparison.caveats:
                print(printable(f"  Caveat: {caveat}"))


def _print_scores(runs: list[Played]) -> None:
    table = Table(box=None, pad_edge=False)
    table.add_column("source", overflow="fold")
    for heading in ("runs", "stopped", "false\nstops", "long false\nstops", "caught", "calls\nsaved"):
        table.add_column(heading, justify="right", no_wrap=True)
    for source, group in [*by_source(runs).items(), ("all", runs)]:
        count, stopped, *shares = _summary(group).values()
        cells = ["-" if share is None else f"{share:.2f}%" for share in shares]
        table.add_row(Text(printable(source)), str(count), str(stopped), *cells)
    Console().print("", table)


def _print_verdicts(found: dict[str, Any]) -> None:
    for heading, trips, field in (
        ("Left out of the score", found["left_out"], "why"),
        ("Changed by this policy", found["changed"], "change"),
    ):
        print(f"\n{heading}: {len(trips)}")
        for trip in trips:
            print(printable(f"  {trip['id']} ({trip['check']}, marked {trip['verdict']}): {trip[field]}"))
            if trip["note"]:
                print(printable(f"    Note: {trip['note']}"))
    if not all(trip["stopped"] for trip in found["changed"]):
        print("An export ends at its trip, so this policy may still have stopped such a run later.")

    table = Table(box=None, pad_edge=False)
    table.add_column("check", overflow="fold")
    for heading in ("wrong stops\nstill made", "right stops\nkept"):
        table.add_column(heading, justify="right", no_wrap=True)
    for check, tally in [*found["checks"].items(), ("all", found)]:
        cells = ["{stopped} of {trips}".format_map(tally[verdict]) for verdict in ("wrong", "right")]
        table.add_row(Text(printable(check)), *cells)
    Console().print("", table)


def printable(text: str) -> str:
    """Replace control characters, so that recorded names cannot inject terminal escapes."""
    return "".join(char if char.isprintable() else " " for char in text)
