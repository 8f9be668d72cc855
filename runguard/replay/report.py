"""Playing files with a progress bar, and reporting what happened."""

import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

from runguard.policy import Policy
from runguard.replay.files import read_files
from runguard.replay.problems import Problem, Problems
from runguard.replay.recording import RecordError, Recording
from runguard.replay.scoring import Played, Player, Stop, by_source, scores
from runguard.replay.steps import ExportedRecording
from runguard.replay.summary import Summary, amount, place_of, runs_in_words
from runguard.replay.verdicts import verdict_scores

_ROWS = 10  # of each list in the terminal
_PIPED_WIDTH = 200  # so that a name stays on one line in a file


def play_files(files: list[Path], policy: Policy, *, results: bool) -> tuple[list[Played], list[Problem]]:
    runs, problems, player = [], Problems(), Player(policy, results=results)
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Replaying", total=sum(file.stat().st_size for file in files))
        for file, found in read_files(files, partial(progress.advance, task)):
            played = found if isinstance(found, Problem) else _play(found, file, player)
            if isinstance(played, Problem):
                problems.append(played)
            else:
                runs.append(played)
    return runs, problems.listed()


def _play(recording: Recording, file: Path, player: Player) -> Played | Problem:
    try:
        return player.play(recording)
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
                **{
                    name: getattr(run.stop, name) for name in ("call", "tool", "reason", "detail", "evidence")
                },
            }
            for run in runs
            if run.stop
        ],
        "spend": Summary(runs).as_json(),
        "exports": [{"id": run.id, **asdict(run.comparison)} for run in runs if run.comparison],
        "verdicts": verdict_scores(run.retrial for run in runs if run.retrial),
        "problems": [asdict(problem) for problem in problems],
    }


def _summary(runs: list[Played]) -> dict[str, float | None]:
    return {"runs": len(runs), "stopped": sum(run.stop is not None for run in runs), **scores(runs)}


def print_report(runs: list[Played]) -> None:
    _print_exports([run for run in runs if run.comparison])
    if (logged := [run for run in runs if not run.comparison]) or not runs:
        _print_summary(Summary(logged))
    if any(run.outcome for run in runs):
        _print_scores(runs)
    if retrials := [run.retrial for run in runs if run.retrial]:
        _print_verdicts(verdict_scores(retrials))


def _print_summary(summary: Summary) -> None:
    spent = f", which cost {amount(summary.total.cost_usd)}" if summary.dearest else ""
    print(f"Replayed {runs_in_words(len(summary.runs))}{spent}.")
    if summary.dearest:
        if summary.has_tokens:
            _print_models(summary)
        rows = [[run.id, run.source, f"{run.calls:,}", amount(run.usd)] for run in summary.dearest[:_ROWS]]
        _print_table(["dearest runs", "source", "calls", "cost"], rows)
        _print_rest(len(summary.dearest))
    for title, runs in (("Loops", summary.loops), ("Limits", summary.limits)):
        if runs:
            print(f"\n{title}")
        for run in runs[:_ROWS]:
            if stop := run.loop if runs is summary.loops else run.limit:
                print(f"  {_stop_line(run, stop)}")
        _print_rest(len(runs))
    if summary.runs:
        print("", *summary.findings, "", *summary.notes, sep="\n")


def _print_models(summary: Summary) -> None:
    models = [
        (f"{model} (estimated)" if tally.estimated else model, tally)
        for model, tally in summary.models.items()
    ]
    rows = []
    for name, tally in models[:_ROWS] + [("all", summary.total)] * (len(models) > 1):
        tokens = tally.input_tokens, tally.cached_input_tokens, tally.cache_write_tokens, tally.output_tokens
        rows.append([name, *(f"{count:,}" for count in tokens), amount(tally.cost_usd)])
    _print_table(["model", "input", "of which\ncached", "of which\ncache write", "output", "cost"], rows)
    _print_rest(len(models))


def _print_rest(count: int) -> None:
    if count > _ROWS:
        print(f"  … and {count - _ROWS:,} more, which --json lists.")


def _stop_line(run: Played, stop: Stop) -> str:
    name = f"{run.id} ({run.outcome})" if run.outcome else run.id
    why = "/".join(filter(None, [stop.reason, stop.evidence.get("pattern")]))
    after = run.part("loop" if stop.is_loop else "limit")
    saved = f" Spent after that: {amount(after)}." if run.bill else ""
    return printable(f"{name}: stopped {place_of(stop, run)} by {why}.{saved} {stop.detail}")


def _print_exports(runs: list[Played]) -> None:
    for run in runs:
        if run.stop:
            print(_stop_line(run, run.stop))
        if comparison := run.comparison:
            found = comparison.difference
            verdict = (
                f"differs from what happened: {found}" if found else "every step is answered as it was live"
            )
            print(printable(f"{run.id}: {verdict}."))
            for caveat in comparison.caveats:
                print(printable(f"  Caveat: {caveat}"))


def _print_table(headings: list[str], rows: list[list[str]]) -> None:
    """A name, and then figures."""
    table = Table(box=None, pad_edge=False)
    table.add_column(headings[0], overflow="fold")
    for heading in headings[1:]:
        table.add_column(heading, justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else _PIPED_WIDTH).print("", table)


def _print_scores(runs: list[Played]) -> None:
    rows = []
    for source, group in [*by_source(runs).items(), ("all", runs)]:
        count, stopped, *shares = _summary(group).values()
        cells = ["-" if share is None else f"{share:.2f}%" for share in shares]
        rows.append([source, str(count), str(stopped), *cells])
    _print_table(
        ["source", "runs", "stopped", "false\nstops", "long false\nstops", "caught", "calls\nsaved"], rows
    )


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

    rows = [
        [check, *("{stopped} of {trips}".format_map(tally[verdict]) for verdict in ("wrong", "right"))]
        for check, tally in [*found["checks"].items(), ("all", found)]
    ]
    _print_table(["check", "wrong stops\nstill made", "right stops\nkept"], rows)


def printable(text: str) -> str:
    """Replace control characters, so that recorded names cannot inject terminal escapes."""
    return "".join(char if char.isprintable() else " " for char in text)
