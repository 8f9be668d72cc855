"""The Team page, and each app's Keys page."""

from typing import Any

from starlette.responses import Response

from runguard.dashboard.frame.page import Page
from runguard.dashboard.frame.visit import Visit, redirect
from runguard.web.api.keys import add_key, keys_of, revoke
from runguard.web.errors import ApiError


async def list_keys(
    visit: Visit, new_key: dict[str, Any] | None = None, problem: ApiError | None = None
) -> Response:
    app_id = _app_id(visit)
    keys = await keys_of(visit.services, visit.caller.reach, app_id)
    for key in keys:
        key["has_expired"] = key["expires_at"] is not None and key["expires_at"].timestamp() <= visit.now
        key["is_dead"] = key["has_expired"] or key["revoked_at"] is not None
    keys.sort(key=lambda key: (not key["is_dead"], key["created_at"]), reverse=True)
    field, _, advice = problem.detail.partition(": ") if problem else ("", "", "")
    return await visit.page(
        "team" if app_id is None else "keys",
        problem.status if problem else 200,
        app=app_id and visit.app(),
        apps=visit.apps,
        keys=keys,
        new_key=new_key,
        problem=problem and f"{field.partition('_')[0].capitalize()}: {advice}",
        wrong_field=field,
    )


async def create_key(visit: Visit) -> Response:
    app_id = _app_id(visit)
    fields = {name: visit.form.get(name, "") for name in ("name", "role")}
    fields |= {name: text for name in ("app_id", "expires_at") if (text := visit.form.get(name, "").strip())}
    try:
        new_key = await add_key(visit.services, visit.caller, app_id, fields)
    except ApiError as problem:
        return await list_keys(visit, problem=problem)
    # Shown in this answer, not after a redirect: the key must pass through no URL, cookie or table.
    return await list_keys(visit, new_key)


async def revoke_key(visit: Visit) -> Response:
    app_id = _app_id(visit)
    keys = await keys_of(visit.services, visit.caller.reach, app_id)
    was_revoked = any(key["id"] == visit.path["id"] and key["revoked_at"] for key in keys)
    await revoke(visit.services, visit.caller, app_id, visit.path["id"])
    if visit.path["id"] == visit.caller.key_id:
        return redirect("/sign-in", done="revoked")
    done = "revoked_already" if was_revoked else "revoked"
    return redirect("/team" if app_id is None else f"/apps/{app_id}/keys", done=done)


def _app_id(visit: Visit) -> str | None:
    return visit.app().app_id if "app_id" in visit.path else None


PAGES = [
    page
    for path in ("/team", "/apps/{app_id}/keys")
    for page in (
        Page("GET", path, list_keys),
        Page("POST", path, create_key),
        Page("POST", path + "/{id}/revoke", revoke_key),
    )
]
