"""`runguard demo`."""

import uuid
from collections.abc import Callable, Iterator
from itertools import count, islice
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

if TYPE_CHECKING:
    from runguard.cli.demo_day import Server
    from runguard.client import Decision, Run

_MOST_STEPS = 15

# Each step's display text, and the fields of its request.
_Steps = Iterator[tuple[str, dict[str, Any]]]


def _healthy() -> _Steps:
    work = [
        ("find_order", "A-1042", "Order A-1042: one desk lamp, $49, delivered on 3 March"),
        ("search", "refund policy", "Damaged goods are refunded in full within 30 days of delivery"),
        ("issue_refund", "A-1042, $49", "Refund R-77 was sent to the original card"),
        ("send_email", "Your refund is on its way", None),
    ]
    results = None
    for number, (tool, argument, output) in enumerate(work, 1):
        fields = {
            "usage": {"model": "gpt-4o", "input_tokens": 900 * number, "output_tokens": 80},
            "context": {"tokens": 900 * number},
            "results": results,
        }
        yield f'{tool}("{argument}")', {"tool_name": tool, "tool_args": argument, **fields}
        results = {"output": output}


def _spiral() -> _Steps:
    call = {"tool_name": "search", "tool_args": "refund policy"}
    yield 'search("refund policy")', call
    while True:
        yield 'no results; search("refund policy")', {**call, "results": {"output": "No results."}}


def _delegation() -> _Steps:
    for draft in count(1):
        yield f"ask the writer for draft {draft}", {"worker": "writer", "tool_args": f"Write draft {draft}"}


def _budget() -> _Steps:
    usage = {"model": "claude-opus-4-1", "input_tokens": 36_000, "output_tokens": 30_000, "cost_usd": "2.80"}
    for chapter in count(1):
        fields = {"tool_name": "translate", "tool_args": {"chapter": chapter}, "usage": usage}
        yield f"$2.80 more spent; translate(chapter={chapter})", fields


def _context() -> _Steps:
    for part in count(1):
        fields = {"tool_name": "read_log", "tool_args": {"part": part}, "context": {"tokens": 21_000 * part}}
        yield f"{21_000 * part:,} tokens; read_log(part={part})", fields


def _http_failure() -> _Steps:
    yield "get_stock(item=1)", {"tool_name": "get_stock", "tool_args": {"item": 1}}
    for item in count(2):
        fields = {"tool_name": "get_stock", "tool_args": {"item": item}, "results": {"status_code": 503}}
        yield f"HTTP 503; get_stock(item={item})", fields


class _Scene(NamedTuple):
    check: str | None  # the one that should stop it
    title: str
    steps: Callable[[], _Steps]
    mark: tuple[str, str] | None = None  # a verdict on its trip, and a note

    def session_id(self, batch: str) -> str:
        return f"demo-{batch}-{self.check or 'healthy'}"


_SCENES = [
    _Scene(None, "A healthy run", _healthy),
    _Scene("spiral", "An agent that repeats itself", _spiral, ("right", "The search never found anything.")),
    _Scene(
        "delegation", "A supervisor that is never satisfied", _delegation, ("right", "No draft would do.")
    ),
    _Scene(
        "budget",
        "A run that keeps spending",
        _budget,
        ("wrong", "Each chapter was new work. A book costs more."),
    ),
    _Scene("context", "A context that keeps growing", _context),
    _Scene("http_failure", "An API that is down", _http_failure),
]


def demo(
    url: Annotated[str, typer.Option(envvar="RUNGUARD_URL", help="The server.")] = "http://127.0.0.1:8000",
    key: Annotated[
        str, typer.Option(envvar="RUNGUARD_KEY", help="An admin key, or a guard key.", show_default=False)
    ] = "",
) -> None:
    """Play a healthy run, one runaway of each kind and a day's spend against a server.

    No model is called, but the trips, alerts and spend are real. With an admin key they go to three apps of the
    demo's own, with caps. With a guard key they go to the key's app: use one made for trying.
    """
    import asyncio

    from runguard.accounts.queries import ADMIN_KEY_PREFIX
    from runguard.cli.demo_day import DemoError
    from runguard.client import RunGuardError, Unavailable

    if not key:
        raise typer.BadParameter(
            "give a key, as in: runguard demo --key $(runguard keys create --admin)", param_hint="--key"
        )
    play = _in_own_apps if key.startswith(ADMIN_KEY_PREFIX) else _in_the_keys_app
    try:
        outcomes = asyncio.run(play(url, key, uuid.uuid4().hex[:6]))
    except (RunGuardError, DemoError) as error:
        typer.echo(error, err=True)
        if isinstance(error, Unavailable):
            typer.echo("Start it with `runguard serve`, or name another server with --url.", err=True)
        raise typer.Exit(1) from None
    healthy, *runaways = outcomes
    typer.echo(
        f"The healthy run {'finished' if healthy else 'was stopped'}, and {sum(runaways)} of {len(runaways)} "
        f"runaways were stopped by their checks. See the trips at {url.rstrip('/')}/ and the money at "
        f"{url.rstrip('/')}/spend"
    )
    if not all(outcomes):
        typer.echo("The demo expects the default policy. Check this app's modes and limits.", err=True)
        raise typer.Exit(1)


async def _in_the_keys_app(url: str, key: str, batch: str) -> list[bool]:
    from runguard.cli.demo_day import SUPPORT, connect, report_work

    outcomes = await _play_scenes(url, key, batch)
    async with connect(url, key) as guard:
        calls = await report_work(guard, SUPPORT, batch)
    typer.secho("A day of ordinary work", bold=True)
    typer.echo(f"{calls} model calls for {len(SUPPORT.customers)} customers.")
    typer.echo("With an admin key, the demo also makes several apps and gives them caps.\n")
    return outcomes


async def _in_own_apps(url: str, key: str, batch: str) -> list[bool]:
    from runguard.cli.demo_day import CODING, connect, own_apps, play_day

    async with connect(url, key) as admin, own_apps(admin) as guard_keys:
        outcomes = await _play_scenes(url, guard_keys[CODING.app_id], batch)
        calls = await play_day(admin, guard_keys, batch)
        await _mark_trips(admin, batch)
    typer.secho("A day of ordinary work", bold=True)
    typer.echo(f"{calls} model calls in {', '.join(guard_keys)}.")
    typer.echo("One app is near its daily cap, and one customer has spent theirs.")
    typer.echo("Some trips are marked right or wrong, as examples.\n")
    return outcomes


async def _mark_trips(admin: "Server", batch: str) -> None:
    for scene in _SCENES:
        if scene.mark is not None:
            verdict, note = scene.mark
            found = await admin.send("GET", f"/api/events?session_id={scene.session_id(batch)}")
            for event in found["events"]:
                body = {"verdict": verdict, "note": f"{note} (Marked by the demo.)"}
                await admin.send("PUT", f"/api/events/{event['id']}/verdict", body)


async def _play_scenes(url: str, key: str, batch: str) -> list[bool]:
    from runguard.client import RunGuard

    guard = RunGuard(url, key, deadline=10, fail_open=False)
    return [await _play(scene, guard.run(scene.session_id(batch))) for scene in _SCENES]


async def _play(scene: _Scene, run: "Run") -> bool:
    """Play one scene, and return whether it ended as expected."""
    from runguard.client import Tripped

    for number, (action, fields) in enumerate(islice(scene.steps(), _MOST_STEPS), 1):
        try:
            decision = await run.acheck(**fields)
        except Tripped as trip:
            decision = trip.decision
        if number == 1:  # not before the server has answered
            typer.secho(scene.title, bold=True)
        _show(number, action, decision)
        if not decision.allowed:
            break
    typer.echo()
    return decision.reason == scene.check


def _show(number: int, action: str, decision: "Decision") -> None:
    import shutil
    import textwrap

    if not decision.allowed:
        verdict, colour = f"{'HALTED' if decision.halt else 'REFUSED'} by {decision.reason}", "red"
    elif "shadow" in decision.checks.values():
        verdict, colour = "allowed in shadow mode", "yellow"
    else:
        verdict, colour = ("warned", "yellow") if decision.warnings else ("allowed", "green")
    typer.echo(f"{number:3}. {action:<44} {typer.style(verdict, fg=colour)}")
    width = max(min(shutil.get_terminal_size().columns, 110), 40)
    for message in [decision.message] if decision.message else [w.message for w in decision.warnings]:
        typer.secho(
            textwrap.fill(message, width, initial_indent=" " * 7, subsequent_indent=" " * 7), dim=True
        )
