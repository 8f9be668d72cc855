"""The account's Provider keys page."""

from starlette.responses import Response

from runguard.dashboard.frame.held_form import SECRET_FIELD
from runguard.dashboard.frame.page import Page
from runguard.dashboard.frame.visit import Visit, redirect
from runguard.web.api.provider_keys import remove, store, stored_keys
from runguard.web.api.upstream_addresses import upstream_names
from runguard.web.errors import ApiError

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
        upstreams=upstream_names(visit.services, visit.caller.reach),
        problem=problem and (f"{_LABELS[field]}: {advice}" if field in _LABELS else problem.detail),
        wrong_field=field,
        url=visit.server_url,
        notices=_NOTICES,
    )


async def store_provider_key(visit: Visit) -> Response:
    fields = {"key": visit.form.get(SECRET_FIELD, ""), "url": visit.form.get("url", "").strip()}
    try:
        await store(visit.services, visit.caller, visit.form.get("upstream", ""), fields)
    except ApiError as problem:
        return await list_provider_keys(visit, problem)
    return redirect(_PATH, done="stored")


async def remove_provider_key(visit: Visit) -> Response:
    await remove(visit.services, visit.caller, visit.path["upstream"])
    return redirect(_PATH, done="removed")


PAGES = [
    Page("GET", _PATH, list_provider_keys, needs_database=False),
    Page("POST", _PATH, store_provider_key),
    Page("POST", _PATH + "/{upstream}/remove", remove_provider_key),
]
