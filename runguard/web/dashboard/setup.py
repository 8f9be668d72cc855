"""How to connect an app, and whether it is connected well."""

from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from starlette.responses import Response

from runguard.store.activity import AppActivity, get_activity
from runguard.web.dashboard.page import Page, Visit, redirect
from runguard.web.dashboard.wording import about

_LAPSE = timedelta(days=1)  # of calls that bring a check no input


class Wiring(NamedTuple):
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
    wirings = [_wiring(name, settings.mode, activity) for name, settings in app.policy.settings.items()]
    return await visit.page(
        "setup", app=app, apps=visit.apps, activity=activity, wirings=wirings, url=visit.server_url
    )


def _wiring(check: str, mode: str, activity: AppActivity) -> Wiring:
    wiring = Wiring(check, mode, "running", activity.check_ran_at.get(check), about(check).needs)
    if mode == "off":
        return wiring._replace(state="off")
    if activity.last_call_at is None:
        return wiring._replace(state="waiting")
    if wiring.ran_at is None:
        return wiring._replace(state="skipped")
    if activity.last_call_at - wiring.ran_at > _LAPSE:
        return wiring._replace(state="lapsed")
    if check == "budget" and "usage" not in activity.check_ran_at:
        return wiring._replace(state="calls_only")
    return wiring


PAGES = [Page("GET", "/setup", open_setup), Page("GET", "/apps/{app_id}/setup", show_setup)]
