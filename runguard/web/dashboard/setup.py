"""How to connect an app, and whether it is connected well."""

from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from starlette.responses import Response

from runguard.store.activity import AppActivity, get_activity
from runguard.web.dashboard.page import Page, Visit, redirect
from runguard.web.dashboard.wording import about

_LAPSE = timedelta(days=1)  # a check with no input for this long, while the app calls, has lapsed


class CheckStatus(NamedTuple):
    check: str
    mode: str
    state: Literal["off", "waiting", "skipped", "lapsed", "calls_only", "running"]
    ran_at: datetime | None
    needs: str


async def open_setup(visit: Visit) -> Response:
    newest = max(visit.apps, key=lambda app: app.created_at, default=None)
    return redirect(f"/apps/{newest.app_id}/setup" if newest else "/apps")


async def show_setup(visit: Visit) -> Response:
    app = visit.app()
    await visit.services.setup_status.flush()
    activity = await visit.services.database.read(get_activity, app.uid)
    statuses = [
        _check_status(name, settings.mode, activity) for name, settings in app.policy.settings.items()
    ]
    return await visit.page(
        "setup", app=app, apps=visit.apps, activity=activity, statuses=statuses, url=visit.server_url
    )


def _check_status(check: str, mode: str, activity: AppActivity) -> CheckStatus:
    status = CheckStatus(check, mode, "running", activity.check_ran_at.get(check), about(check).needs)
    if mode == "off":
        return status._replace(state="off")
    if activity.last_call_at is None:
        return status._replace(state="waiting")
    if status.ran_at is None:
        return status._replace(state="skipped")
    if activity.last_call_at - status.ran_at > _LAPSE:
        return status._replace(state="lapsed")
    if check == "budget" and "usage" not in activity.check_ran_at:
        return status._replace(state="calls_only")
    return status


PAGES = [Page("GET", "/setup", open_setup), Page("GET", "/apps/{app_id}/setup", show_setup)]
