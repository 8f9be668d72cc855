"""What is wrong with how an app is wired up, judged by what it has been sending. See docs/incidents.md."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from runguard.accounts.key_cache import App, Caller
from runguard.accounts.setup.activity import (
    ACCEPTED,
    AGENT_SPANS,
    CACHE_READ,
    CACHE_REWRITE,
    FALLBACK_PRICE,
    LONG_WAIT,
    MISSPELT_FIELD,
    NO_AGENT_SPANS,
    NO_ARGUMENTS,
    OF_KEY,
    RESULTS,
    SPAN_ARGUMENTS,
    SPANS,
    TOOL_CALLS,
    UNFILLED_TEMPLATE,
    UNMETERED_ROUTE,
    USAGE,
    AppActivity,
)
from runguard.accounts.setup.finding import Finding
from runguard.accounts.setup.protection import gaps_in_protection
from runguard.accounts.setup.rejections import DEAD_KEYS, EXPIRED_KEY, REVOKED_KEY
from runguard.common.tally import Tally
from runguard.common.times import utc
from runguard.wire import Usage

_QUIET_SECONDS = 3600
_EXPORT_PATH = "/v1/traces"
_REJECTION_TITLES = {
    REVOKED_KEY: "A revoked key is still in use",
    EXPIRED_KEY: "An expired key is still in use",
    "not_found": "Requests go to a wrong path",
    "method_not_allowed": "Requests use a wrong method",
}


class _Input(NamedTuple):
    check: str | None
    loss: str
    subject: str = ACCEPTED  # that shows the field to be arriving


_CALLS = _Input("spiral", "The spiral check cannot compare these calls.", TOOL_CALLS)
_WORKERS = _Input("delegation", "The delegation check misses these delegations.", "delegation")
_HOLDS = _Input("budget", "The budget check cannot hold or release this money.")
_RUNS = _Input("spiral", "The spiral check cannot tell one task from the next.")
_CUSTOMERS = _Input("budget", "The budget check cannot apply this customer's caps.")
_INPUTS = {
    **dict.fromkeys(("tool_name", "tool_args", "tool_args_hash", "tool_calls", "call_id"), _CALLS),
    **dict.fromkeys(("worker", "delegation_data"), _WORKERS),
    "reserve_usd": _HOLDS,
    **dict.fromkeys(("run_id", "X-Run-ID"), _RUNS),
    **dict.fromkeys(("customer_id", "X-Customer-ID"), _CUSTOMERS),
    **dict.fromkeys(
        ("results.status_code", "results.http_error"),
        _Input("http_failure", "The HTTP failure check misses these failures.", RESULTS),
    ),
    "results": _Input("spiral", "The spiral and HTTP failure checks miss what the tools returned.", RESULTS),
    "usage": _Input("budget", "The budget check does not count this spend as it should.", USAGE),
    "call_count": _Input("budget", "The budget check misses your count of calls."),
    "context": _Input("context", "The context check misses the context's size.", "context"),
    "X-Session-ID": _Input(
        "budget", "The budget check caps each conversation, and not the session that you meant."
    ),
}


def findings(activity: AppActivity, app: App, keys: Sequence[Caller], now: float) -> list[Finding]:
    """Empty if nothing is wrong, and for an app that has never called. `keys` are its live guard keys."""
    if activity.last_call_at is None:
        return []
    faults = [
        *_rejections(activity),
        *_fields(activity),
        *_spans(activity),
        *_fallback_prices(activity, app, now),
        *_waits(activity),
        *_unread_caches(activity),
    ]
    accepted_at = activity.seen_at(ACCEPTED, SPANS)
    standing = []
    for finding, tally, mended_at in faults:
        # Another agent of the app may have sent the good request, so the fault must also stay away.
        clears_at = tally.last_at + max(_QUIET_SECONDS, 1.5 * tally.longest_pause)
        finding.last_at, finding.count = utc(tally.last_at), tally.times
        if mended_at > tally.last_at:
            finding.clears_at = utc(clears_at)
        if (now if finding.clears_at else accepted_at) < clears_at:
            standing.append(finding)
    if _has_no_live_key(activity, keys) and not any(finding.code in DEAD_KEYS for finding in standing):
        detail = "Every key that has called is revoked or has expired. Give the agent a live key, and run it."
        standing.append(Finding("no_live_key", "No live key has called", detail))
    return [*standing, *gaps_in_protection(activity, app, keys, now)]


def _has_no_live_key(activity: AppActivity, keys: Sequence[Caller]) -> bool:
    has_called = any(activity.of_key(key.key_id).seen for key in keys)
    return not keys or (bool(activity.gaps(OF_KEY)) and not has_called)


def still_unpriced(activity: AppActivity, app: App, now: float) -> dict[str, Tally]:
    """The policy or a newer price list may have given a model its price since."""
    routes = activity.gaps(UNMETERED_ROUTE)  # whose fee is charged under the route's name
    return {
        model: tally
        for model, tally in activity.gaps(FALLBACK_PRICE).items()
        if model not in routes
        and app.policy.budget.price(Usage(model=model, input_tokens=1), now).price_is_fallback
    }


class _Fault(NamedTuple):
    finding: Finding
    tally: Tally
    mended_at: float  # when a request last had right what this one had wrong


def _rejections(activity: AppActivity) -> Iterator[_Fault]:
    for item in activity.rejections:
        is_export = item.path == _EXPORT_PATH or _EXPORT_PATH in item.detail  # or it was meant to go there
        title = _REJECTION_TITLES.get(item.code, "Rejected spans" if is_export else "Rejected requests")
        if item.code in DEAD_KEYS:
            finding = Finding(item.code, title, item.detail)
        else:
            code = "wrong_route" if item.code in _REJECTION_TITLES else "rejected"
            finding = Finding(code, title, f"`{item.path}` answered {item.status}. {item.detail}")
        yield _Fault(finding, item.tally, activity.seen_at(SPANS if is_export else ACCEPTED))


def _fields(activity: AppActivity) -> Iterator[_Fault]:
    for gap, tally in activity.gaps(MISSPELT_FIELD).items():
        meant, _, name = gap.partition(" ")
        needed = _INPUTS.get(meant) or _INPUTS.get(meant.partition(".")[0], _Input(None, ""))
        detail = f"`{name}` is ignored. Did you mean `{meant}`? {needed.loss}".strip()
        finding = Finding("misspelt_field", "A field is misspelt", detail, check=needed.check)
        yield _Fault(finding, tally, activity.seen_at(needed.subject))
    for gap, tally in activity.gaps(UNFILLED_TEMPLATE).items():
        field, _, template = gap.partition(" ")
        detail = (
            f"`{field}` holds `{template}` in place of a value, so different calls look alike to the spiral "
            "check. Use a variable that exists at this point of the flow."
        )
        finding = Finding("unfilled_template", "A template is not filled in", detail, check="spiral")
        yield _Fault(finding, tally, activity.seen_at(TOOL_CALLS))


def _spans(activity: AppActivity) -> Iterator[_Fault]:
    if AGENT_SPANS not in activity.seen and (tally := activity.seen.get(NO_AGENT_SPANS)):
        detail = (
            "Spans arrive, but none has been a model call or a tool call, so all were dropped. Switch on your "
            "framework's instrumentation, or add OpenInference's or OpenLLMetry's for it, and run the agent."
        )
        yield _Fault(Finding("no_agent_spans", "No span is about an agent", detail), tally, 0)
    for switch, tally in activity.gaps(NO_ARGUMENTS).items():
        detail = (
            f"Tool spans arrive without their arguments. {_CALLS.loss} Set `{switch}` where the agent runs. "
            "Whoever else receives these spans will then get their content too."
        )
        finding = Finding("no_tool_arguments", "Tool arguments are not recorded", detail, check="spiral")
        yield _Fault(finding, tally, activity.seen_at(SPAN_ARGUMENTS))


def _fallback_prices(activity: AppActivity, app: App, now: float) -> Iterator[_Fault]:
    if not (unpriced := still_unpriced(activity, app, now)):
        return
    model, tally = next(iter(unpriced.items()))
    remedy = f"Set a price for “{model}”." if model else "Send `model` or `cost_usd` with each usage."
    detail = f"Spend is charged at the fallback price, and may differ from your bill. {remedy}"
    title = (
        f"{len(unpriced)} models have no known price" if len(unpriced) > 1 else "A model has no known price"
    )
    yield _Fault(Finding("unpriced_model", title, detail, check="budget"), tally, 0)


def _waits(activity: AppActivity) -> Iterator[_Fault]:
    for model, tally in activity.gaps(LONG_WAIT).items():
        detail = (
            f"Requests{f' for `{model}`' if model else ''} have waited long, because those under way held the "
            "rest of a budget. Each holds the price of its longest possible answer. Give them a lower output "
            "limit, such as `max_tokens`, or raise the budget."
        )
        yield _Fault(Finding("long_waits", "Requests wait for held money", detail, check="budget"), tally, 0)


def _unread_caches(activity: AppActivity) -> Iterator[_Fault]:
    for model, tally in activity.gaps(CACHE_REWRITE).items():
        detail = (
            f"Requests{f' for `{model}`' if model else ''} keep writing one prompt to the provider's cache, and none "
            "reads it. A write costs more than no caching, and many times as much as a read. Look for a "
            "time or an id near the prompt's start, tools in a changing order, or requests that come further apart "
            "than the cache lasts."
        )
        finding = Finding("unread_cache", "A prompt cache is never read", detail)
        yield _Fault(finding, tally, activity.seen_at(CACHE_READ))
