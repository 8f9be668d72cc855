"""The account's Provider keys page."""

from starlette.responses import Response

from runguard.dashboard.frame.held_form import SECRET_FIELD
from runguard.dashboard.frame.page import Page
from runguard.dashboard.frame.visit import Visit, redirect
from runguard.web.api.provider_keys import remove, store, stored_keys
from runguard.web.api.upstream_addresses import upstream_names
from runguard.web.errors import ApiError, invalid

_PATH = "/account/provider-keys"
_LABELS = {"key": "Key", "upstream": "Upstream", "url": "Address"}
_NOTICES = {
    "stored": "The key is stored. It holds on every server within seconds.",
    "removed": "The key is removed.",
}


async def list_provider_keys(visit: Visit, problem: ApiError | None = None) -> Response:
    field, _, advice = problem.detail.partition(": ") if problem else ("", "", "")
    return await visit.page(
        "provider_keys",
        problem.status if problem else 200,
        stored=stored_keys(visit.services, visit.caller.reach),
        seen=_described(visit),
        upstreams=upstream_names(visit.services, visit.caller.reach),
        problem=problem and (f"{_LABELS[field]}: {advice}" if field in _LABELS else problem.detail),
        wrong_field=field,
        url=visit.server_url,
        notices=_NOTICES,
    )


async def store_provider_key(visit: Visit) -> Response:
    fields = {"key": visit.form.get(SECRET_FIELD, ""), "url": visit.form.get("url", "").strip()}
    if _is_stale(visit, upstream := visit.form.get("upstream", "")):
        return await list_provider_keys(visit, invalid("key", "paste it again, since no page may hold a key"))
    try:
        await store(visit.services, visit.caller, upstream, fields)
    except ApiError as problem:
        return await list_provider_keys(visit, problem)
    return redirect(_PATH, done="stored")


async def remove_provider_key(visit: Visit) -> Response:
    if _is_stale(visit, visit.path["upstream"]):
        return await list_provider_keys(visit)
    await remove(visit.services, visit.caller, visit.path["upstream"])
    return redirect(_PATH, done="removed")


def _described(visit: Visit) -> dict[str, str]:
    rows = visit.services.keys.provider_keys(visit.caller.reach.account_id)
    return {
        name: f"a key for {row.origin}, stored {row.stored_at.isoformat(' ', 'milliseconds')}"
        for name, row in rows.items()
    }


def _is_stale(visit: Visit, upstream: str) -> bool:
    return visit.edit({upstream: _described(visit).get(upstream, "")}).is_stale


PAGES = [
    Page("GET", _PATH, list_provider_keys, needs_database=False),
    Page("POST", _PATH, store_provider_key),
    Page("POST", _PATH + "/{upstream}/remove", remove_provider_key),
]
