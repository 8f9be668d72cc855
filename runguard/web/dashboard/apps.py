"""The account's apps, and each app's keys."""

from starlette.responses import Response

from runguard.accounts.key_cache import App
from runguard.store import accounts, audited
from runguard.store.activity import AppActivity, get_activity
from runguard.store.database import Connection
from runguard.web.dashboard.page import Page, Visit, redirect
from runguard.web.errors import not_found

_KEY_NAME_CHARACTERS = 100


async def list_apps(visit: Visit, problem: str | None = None) -> Response:
    apps = visit.apps
    await visit.services.setup_status.flush()
    activities = await visit.services.database.read(_activities, apps)
    return await visit.page(
        "apps", 422 if problem else 200, apps=apps, activities=activities, problem=problem
    )


async def create_app(visit: Visit) -> Response:
    app_id = visit.form.get("app_id", "").strip()
    if not accounts.is_name(app_id):
        return await list_apps(visit, f"{accounts.NAME_RULE.capitalize()}.")
    if not await visit.services.keys.change(audited.create_app, visit.actor, app_id):
        return await list_apps(visit, "This account has an app of that name already.")
    return redirect(f"/apps/{app_id}/keys", done="app")


async def open_app(visit: Visit) -> Response:
    return redirect(f"/apps/{visit.app().app_id}/setup")


async def list_keys(visit: Visit, new_key: str | None = None, problem: str | None = None) -> Response:
    app = visit.app()
    keys = await visit.services.database.read(accounts.list_keys, app.account_id, app.app_id)
    keys.sort(key=lambda key: (key.revoked_at is None, key.created_at), reverse=True)
    status = 422 if problem else 200
    return await visit.page(
        "keys", status, app=app, apps=visit.apps, keys=keys, new_key=new_key, problem=problem
    )


async def create_key(visit: Visit) -> Response:
    app, name = visit.app(), visit.form.get("name", "").strip()
    if len(name) > _KEY_NAME_CHARACTERS:
        return await list_keys(visit, problem=f"Use at most {_KEY_NAME_CHARACTERS} characters.")
    key, _ = await visit.services.keys.change(audited.create_key, visit.actor, app.app_id, name)
    # Shown in this answer, not after a redirect: the key must pass through no URL, cookie or table.
    return await list_keys(visit, new_key=key)


async def revoke_key(visit: Visit) -> Response:
    app = visit.app()
    if not await visit.services.keys.change(audited.revoke_key, visit.actor, visit.path["id"], app.app_id):
        raise not_found("This app has no such key.")
    return redirect(f"/apps/{app.app_id}/keys", done="revoked")


def _activities(connection: Connection, apps: list[App]) -> dict[str, AppActivity]:
    return {app.app_id: get_activity(connection, app.uid) for app in apps}


PAGES = [
    Page("GET", "/apps", list_apps),
    Page("POST", "/apps", create_app),
    Page("GET", "/apps/{app_id}", open_app),
    Page("GET", "/apps/{app_id}/keys", list_keys),
    Page("POST", "/apps/{app_id}/keys", create_key),
    Page("POST", "/apps/{app_id}/keys/{id}/revoke", revoke_key),
]
