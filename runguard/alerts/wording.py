"""What each type of alert says, whichever channel carries it."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any, Literal, NamedTuple
from urllib.parse import urlencode

from runguard.alerts.deliveries import AlertType
from runguard.common.ids import key_label
from runguard.common.limits import PERIODS
from runguard.common.masking.redact import mask
from runguard.common.money import dollars

_CUSTOMERS_NAMED = 10
_ONLY_OBSERVED = "RunGuard saw this in the agent's spans and cannot intervene, so it may still be running."
_FACTS = {
    "Check": "reason",
    "Limit": "limit",
    "Tool": "tool_name",
    "Host": "host",
    "Worker": "worker",
    "Key": "key_id",
    "Customer": "customer_id",
    "Model": "model",
    "Session": "session_id",
    "Run": "run_id",
}


class Wording(NamedTuple):
    title: str
    detail: str
    severity: Literal["info", "warning", "error"]
    path: str  # in the dashboard
    link_text: str


def facts_of(data: Mapping[str, Any]) -> dict[str, str]:
    return {label: data[name] for label, name in _FACTS.items() if data.get(name)}


def of_test(app_id: str | None) -> Wording:
    whose = "this app's" if app_id else "every app's"
    detail = f"This channel works. Alerts about {whose} trips and caps will arrive here."
    return Wording(f"RunGuard test alert for {app_id or 'all apps'}", detail, "info", "/", "Open RunGuard")


def of_trip(app_id: str, event: Mapping[str, Any]) -> Wording:
    deed, detail = "halted a run" if event["halt"] else "stopped an action", mask(event["detail"])
    if event.get("observed"):
        deed, detail = (
            "observed a runaway run",
            f"{_ONLY_OBSERVED} A guarded agent would have been told: {detail}",
        )
    return Wording(
        f"RunGuard {deed} in {app_id}",
        detail,
        "error" if event["halt"] else "warning",
        f"/trips/{event['id']}",
        "Open the trip",
    )


def of_notification(app_id: str | None, type: AlertType, data: Mapping[str, Any]) -> Wording:
    """With no `app_id`, it is about the whole account."""
    if app_id and type == "trip.summary":
        return _of_trips(app_id, data)
    if app_id and type == "spend.spike":
        return _of_spike(app_id, data)
    if app_id and type == "cap.summary":
        return _of_customers(app_id, data)
    return _of_cap(app_id, data, is_spent=type == "cap.spent")


def _of_trips(app_id: str, data: Mapping[str, Any]) -> Wording:
    count, limit = data["count"], data["limit"] or ""
    verb, noun = ("halted", "run") if data["halt"] else ("stopped", "action")
    wanted = {"app_id": app_id, "reason": data["reason"], "tool_name": data["tool_name"]}
    if data.get("observed"):
        verb, noun, wanted["observed"] = "observed", "runaway run", "true"
    return Wording(
        f"RunGuard {verb} {_more(count, noun)} in {app_id}",
        f"{_more(count, 'trip')} had the same cause as an earlier alert, which makes {data['total']:,} so far. "
        f"The latest was at {_minute(data['last_at'])}.{_named(data['customer_ids'])}",
        "error" if data["halt"] and not limit.startswith("customer_") else "warning",
        _path("/trips", wanted),
        "Open the trips",
    )


def _of_cap(app_id: str | None, data: Mapping[str, Any], is_spent: bool) -> Wording:
    customer_id, cap = data["customer_id"], f"{PERIODS[data['period']].adjective} cap"
    spent_usd, cap_usd = Decimal(data["spent_usd"]), Decimal(data["cap_usd"])
    owner, its, spender = app_id or "The account", "its", "The app" if app_id else "The account"
    if customer_id is not None:
        owner, its, spender = f"A customer of {app_id}", "their", f"The customer {customer_id}"
    elif key_id := data.get("key_id"):
        owner, spender = f"A key of {app_id}", f"The key {key_label(data['key_name'], key_id)}"
    detail = f"{spender} has spent {dollars(spent_usd)} of {dollars(cap_usd)}. "
    resets_at = _minute(data["resets_at"])
    path = _path("/spend", {"app_id": app_id, "customer_id": customer_id})
    if not is_spent:
        title = f"{owner} has used {int(spent_usd * 100 / cap_usd)}% of {its} {cap}"
        return Wording(title, f"{detail}The cap resets at {resets_at}.", "info", path, "Open the spend")
    return Wording(
        f"{owner} has spent {its} {cap}",
        f"{detail}While the cap is enforced, {its} agents are refused until {resets_at} or until you raise it.",
        "error" if customer_id is None else "warning",
        path,
        "Open the spend",
    )


def _of_customers(app_id: str, data: Mapping[str, Any]) -> Wording:
    is_spent = data["of"] == "cap.spent"
    reached = f"{'spent' if is_spent else 'used 80% of'} their {PERIODS[data['period']].adjective} cap"
    return Wording(
        f"{_more(data['count'], 'customer')} of {app_id} {reached}",
        f"That makes {data['total']:,} so far. The caps reset at {_minute(data['resets_at'])}."
        + _named(data["customer_ids"]),
        "warning" if is_spent else "info",
        _path("/spend", {"app_id": app_id}),
        "Open the spend",
    )


def _of_spike(app_id: str, data: Mapping[str, Any]) -> Wording:
    def usd(name: str) -> str:
        return dollars(Decimal(data[name]))

    detail = f"It spent {usd('spent_usd')} in {data['minutes']} minutes"
    if data["usual_usd"] is None:
        detail += ", and is too new to have usual hours."
    else:
        detail += f", where its usual high at this time of day is {usd('usual_usd')}."
    names = {
        "key": data["key_id"] and key_label(data["key_name"], data["key_id"]),
        "model": data["model"],
        "customer": data["customer_id"],
    }
    if risen := [f"{noun} {name} ({usd(f'{noun}_usd')})" for noun, name in names.items() if name]:
        detail += f" What rose most: {', '.join(risen)}."
    path = _path("/spend", {"app_id": app_id, "from": data["since"][:10], "to": data["until"][:10]})
    return Wording(f"{app_id} is spending far faster than usual", detail, "warning", path, "Open the spend")


def _more(count: int, noun: str) -> str:
    return f"{count:,} more {noun}{'' if count == 1 else 's'}"


def _named(customer_ids: list[str]) -> str:
    if not customer_ids:
        return ""
    others = " and others" if len(customer_ids) > _CUSTOMERS_NAMED else ""
    return f" Customers: {', '.join(customer_ids[:_CUSTOMERS_NAMED])}{others}."


def _minute(moment: str) -> str:
    return f"{moment[:10]} {moment[11:16]} UTC"


def _path(page: str, query: Mapping[str, str | None]) -> str:
    given = {name: value for name, value in query.items() if value is not None}
    return f"{page}?{urlencode(given)}" if given else page
