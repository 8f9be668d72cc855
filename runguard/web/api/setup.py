"""What the Set-up page finds, for a monitor or a deployment's smoke test."""

from datetime import datetime

from msgspec import Struct

from runguard.accounts.key_cache import App
from runguard.accounts.setup.activity import AppActivity, Coverage, get_activity
from runguard.accounts.setup.finding import Finding
from runguard.accounts.setup.findings import findings
from runguard.services import Services
from runguard.web.endpoint import ApiCall, Endpoint


class SetupReport(Struct):
    ok: bool  # the app is guarded, and there are no findings
    last_call_at: datetime | None
    findings: list[Finding]
    coverage: Coverage | None  # `watched` if only spans arrive, so that nothing can be refused
    last_span_at: datetime | None  # of a model call or a tool call


async def examine(services: Services, app: App) -> tuple[AppActivity, list[Finding]]:
    """What the app has sent, and all that is wrong with it and with its alert channels."""
    await services.database.if_writable(services.setup_status.flush)
    activity = await services.database.read(get_activity, app.uid)
    now = services.clock()
    found = findings(activity, app, services.keys.guard_keys(app, now), now)
    for channel in (await services.channels.troubled([app])).get(app.app_id, ()):
        title = (
            f"An alert channel{' of the account' if channel.owner == 'account' else ''} is {channel.health}"
        )
        found.append(
            Finding(f"{channel.health}_channel", title, f"{channel.name or channel.host}: {channel.problem}")
        )
    return activity, found


async def show_setup(call: ApiCall) -> SetupReport:
    activity, found = await examine(call.services, call.app(call.path["app_id"]))
    is_ok = activity.coverage == "guarded" and not found
    return SetupReport(is_ok, activity.last_call_at, found, activity.coverage, activity.last_span_at)


ENDPOINTS = [
    Endpoint(
        "GET",
        "/api/apps/{app_id}/setup",
        show_setup,
        "Find what is wrong with an app's set-up",
        response=SetupReport,
    )
]
