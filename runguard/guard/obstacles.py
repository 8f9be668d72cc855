"""What refuses an agent now, in words for its operator."""

import contextlib
from collections.abc import Collection, Iterator

import msgspec
from msgspec import Struct

from runguard.accounts.key_cache import App
from runguard.accounts.stops import Stops
from runguard.common.limits import LIMITS
from runguard.common.money import dollars
from runguard.engine.session import run_key
from runguard.engine.timeline import Entry
from runguard.guard.dry_run import DryRun, PassedLimit, asked_again, prepare_dry_run
from runguard.guard.service import Guard
from runguard.guard.sessions import LiveSession

_MOST_RUNS_ASKED = 8


class Obstacle(Struct, omit_defaults=True):
    """`code` is a budget setting, another check's as `context.max_tokens`, or one of `app_stopped`,
    `session_stopped`, `sessions_stopped`, `halted`, `store_unavailable` and `not_live`."""

    code: str
    message: str
    customer_id: str | None = None  # whose cap it is
    event_id: str | None = None  # a halt's trip
    is_override: bool = False  # the request sets the limit, so the policy cannot raise it
    is_later: bool = False  # a resume lets the run's next action past it, and no more


def stops_in_the_way(stops: Stops, app: App, session_id: str | None) -> list[Obstacle]:
    found = []
    if stops.find(app.uid):
        found.append(Obstacle("app_stopped", f"The whole app {app.app_id} is stopped. Resume the app too."))
    elif session_id is None and (count := len(stops.of(app.uid))):
        message = f"Sessions that were stopped one by one ({count:,}) stay stopped until each is resumed."
        found.append(Obstacle("sessions_stopped", message))
    if session_id is not None and stops.find(app.uid, session_id):
        found.append(Obstacle("session_stopped", "The session is stopped until you resume it."))
    return found


def in_the_way_of(dry_run: DryRun) -> Iterator[Obstacle]:
    if (halt := dry_run.halt) is not None:
        ends = " It also ends when its limit starts afresh." if halt.until else ""
        message = f"The {halt.reason} check has halted a run. Resume the session, or ease that check.{ends}"
        yield Obstacle("halted", message, event_id=halt.event_id)
    for passed in sorted(dry_run.passed_limits(), key=lambda passed: passed.setting in LIMITS):
        yield _of_limit(passed, dry_run)


async def in_the_way_of_session(
    guard: Guard, app: App, session_id: str | None, run_keys: Collection[int] = ()
) -> list[Obstacle]:
    """For the session's latest run, its halted runs and `run_keys`. With no session, for any agent of the app.

    Raises StoreUnavailableError.
    """
    live = None if session_id is None else await guard.sessions.read(app, session_id, with_timeline=True)
    if live is None:
        dry_run = await prepare_dry_run(guard, app, None, asked_again(None, None), None, None)
        return [obstacle for obstacle in in_the_way_of(dry_run) if obstacle.code in LIMITS]
    session, entries = live.stored.session, _latest_actions(live)
    found: dict[tuple[str, str | None], Obstacle] = {}
    wanted = {*session.runs[-1:], *session.halted, *run_keys}
    for key in [key for key in reversed(session.runs) if key in wanted][:_MOST_RUNS_ASKED] or [0]:
        run, entry = live.stored.run(key), entries.get(key)
        step = asked_again(entry if entry and not entry.allowed else None, run.id if run else None)
        if entry and entry.replay_details:
            step.overrides = entry.replay_details.overrides
        customer_id = (run and run.customer_id) or session.customer_id
        dry_run = await prepare_dry_run(guard, app, live, step, customer_id, session.key_id)
        for obstacle in in_the_way_of(dry_run):
            found.setdefault((obstacle.code, obstacle.customer_id or obstacle.event_id), obstacle)
    return [*found.values()]


def _latest_actions(live: LiveSession) -> dict[int, Entry]:
    """By run. A report that came after a refusal does not hide it."""
    latest: dict[int, Entry] = {}
    for line in live.timeline:
        with contextlib.suppress(msgspec.DecodeError, UnicodeError):
            entry = msgspec.json.decode(line, type=Entry)
            key, asks = run_key(entry.run_id), entry.calls or entry.reserve_usd or "context" in entry.figures
            if asks or key not in latest or latest[key].allowed:
                latest[key] = entry
    return latest


def _of_limit(passed: PassedLimit, dry_run: DryRun) -> Obstacle:
    check, setting = passed.check, passed.setting
    obstacle = Obstacle(setting if check == "budget" else f"{check}.{setting}", "")
    in_force = dry_run.in_force(dry_run.rules).limit(check, setting)
    obstacle.is_override = in_force != dry_run.rules.limit(check, setting)
    advice = "Raise it in the policy."
    if setting.endswith("_usd"):
        spent, cap = dollars(passed.used), dollars(passed.limit + passed.added)
        is_short = passed.used < passed.limit + passed.added
        more = f", and the refused step needs {dollars(passed.wanted)} more, with holds" if is_short else ""
        if setting in LIMITS:
            scope, period = LIMITS[setting]
            seen = f"The {scope.name} has spent {spent} of the {period.adjective} cap of {cap}{more}."
            advice = f"Raise that cap, or wait for the next {period.name}."
            obstacle.customer_id = dry_run.customer_id if scope.name == "customer" else None
        else:
            seen = f"The session has spent {spent} of its {cap} budget{more}."
            advice = "Resume it and add budget."
    elif obstacle.code == "max_tokens":
        seen = f"The session has used {passed.used:,} of its {passed.limit:,} tokens (budget.max_tokens)."
    else:
        seen = f"The refused step comes to {passed.used:,} against {check}.{setting} of {passed.limit:,}."
    if obstacle.is_override and setting != "max_usd":
        advice = "The request sets that limit in its overrides, so raise it where the agent sends it."
    if check != "budget" and dry_run.run is not None and dry_run.run.is_pardoned:
        obstacle.is_later, seen = True, f"The resume lets only one action past this limit. {seen}"
    obstacle.message = f"{seen} {advice}"
    return obstacle
