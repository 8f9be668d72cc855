"""The account's apps."""

from starlette.responses import Response

from runguard.accounts import changes as audited
from runguard.accounts import queries as accounts
from runguard.accounts.key_cache import App
from runguard.accounts.setup.activity import AppActivity, get_activity
from runguard.accounts.setup.findings import findings
from runguard.dashboard.frame.page import Page
from runguard.dashboard.frame.visit import Visit, redirect
from runguard.db.database import Connection


async def list_apps(visit: Visit, problem: str | None = None) -> Response:
    apps = visit.apps
    await visit.services.database.if_writable(visit.services.setup_status.flush)
    activities = await visit.services.database.read(_activities, apps)
    return await visit.page(
        "apps",
        422 if problem else 200,
        apps=apps,
        activities=activities,
        findings={
            app.app_id: findings(
                activities[app.app_id], app, visit.services.keys.guard_keys(app, visit.now), visit.now
            )
            for app in apps
        },
        troubled=await visit.services.channels.troubled(apps),
        problem=problem,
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


def _activities(connection: Connection, apps: list[App]) -> dict[str, AppActivity]:
    return {app.app_id: get_activity(connection, app.uid) for app in apps}


PAGES = [
    Page("GET", "/apps", list_apps),
    Page("POST", "/apps", create_app),
    Page("GET", "/apps/{app_id}", open_app),
]
