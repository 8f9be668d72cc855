"""Lists what still blocks a trip's session, so that the page does not promise too much from a remedy or reset."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from runguard.accounts.key_cache import App
from runguard.dashboard.frame.visit import Visit
from runguard.dashboard.rendering import link, money
from runguard.dashboard.spend.cap_gauges import Gauge, read_gauges
from runguard.dashboard.wording import check_title
from runguard.guard.session_view import SpentLimit, spent_limits


class Obstacle(NamedTuple):
    text: str
    action: str = ""
    link: str = ""


def halted_runs(session: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [run for run in session["runs"] if run["halt"]]


async def obstacles(
    visit: Visit, app: App, trip: Mapping[str, Any], session: Mapping[str, Any] | None
) -> list[Obstacle]:
    found = []
    if visit.services.keys.stops.find(app.uid):
        found.append(Obstacle("The whole app is stopped.", "Resume the app", link("/stops")))
    if visit.services.keys.stops.find(app.uid, trip["session_id"]):
        found.append(Obstacle("The session is stopped until you resume it."))
    if session is not None:
        found += _halts(session, trip)
    if app.policy.budget.mode == "enforce":
        if session is not None:
            found += [_spent_limit(app, spent) for spent in spent_limits(app, session["checks"]["budget"])]
        customer_ids = [trip["customer_id"]] if trip["customer_id"] else []
        key_id = trip["evidence"].get("key_id") or (session and session["key_id"])
        key_ids = [key_id] if key_id else []
        gauges = (
            await read_gauges(
                visit, [app], {app.app_id: customer_ids}, {app.app_id: key_ids}, only_if_spent=True
            )
            or []
        )
        found += [_spent_cap(visit, gauge) for gauge in gauges]
    return found


def _halts(session: Mapping[str, Any], trip: Mapping[str, Any]) -> Iterator[Obstacle]:
    halts = {run["halt"]["reason"]: run["halt"] for run in halted_runs(session)}
    for check, halt in halts.items():
        text = f"The {check_title(check)} check has halted a run, until you resume the session"
        text += " or its limit starts afresh." if "until" in halt else "."
        event_id = halt["event_id"]
        yield (
            Obstacle(text)
            if event_id == trip["id"]
            else Obstacle(text, "See why", link(f"/trips/{event_id}"))
        )


def _spent_limit(app: App, spent: SpentLimit) -> Obstacle:
    if spent.setting == "max_usd":
        amounts = f"{money(spent.used)} of its {money(spent.limit)}"
        return Obstacle(f"The session has spent {amounts}. Add budget as you resume it.")
    text = f"The session has used {spent.used:,} of its {spent.limit:,} tokens."
    return Obstacle(text, "Raise the limit", link(f"/apps/{app.app_id}/policy#budget"))


def _spent_cap(visit: Visit, gauge: Gauge) -> Obstacle:
    use = gauge.use
    text = (
        f"The {use.scope.name} has spent {money(use.spent_usd)} {gauge.period}, and the cap is {money(use.cap_usd)}. "
        f"No resume or reset changes that: it starts afresh on {gauge.resets_at:%d %b at %H:%M} UTC."
    )
    if use.scope.name == "account" and visit.caller.reach.app is not None:
        return Obstacle(text)
    return Obstacle(text, "Raise the cap", gauge.set_at)
