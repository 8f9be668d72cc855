"""An app's alert channels, with their health and their deliveries."""

from starlette.responses import Response

from runguard.alerts.deliveries import DeliveryFilter
from runguard.alerts.wording import of_notification
from runguard.dashboard.frame.cookies import delete_cookie, read_cookie, set_cookie
from runguard.dashboard.frame.page import Page
from runguard.dashboard.frame.visit import Visit, redirect
from runguard.web.api.channels import add_channel, page_of_deliveries
from runguard.web.errors import ApiError, not_found
from runguard.web.lenient import validate

_LATEST = DeliveryFilter(limit=10)
_NO_CHANNEL = "This app has no such channel."
# Names the test delivery whose result the next page shows. In the URL, it would show at every reload.
_TESTED_COOKIE = "runguard_tested"
_NOTICES = {
    "resent": "Queued again. Each alert's row shows how it fares.",
    "not_resent": "Nothing was queued: it has been resent already.",
}


async def list_channels(visit: Visit, secret: str | None = None, problem: ApiError | None = None) -> Response:
    app, services = visit.app(), visit.services
    await visit.catch_up()
    channels = [
        (channel, (await services.channels.deliveries(app, channel.id, _LATEST))[0])
        for channel in await services.channels.of_app(app)
    ]
    tested = read_cookie(visit.request, _TESTED_COOKIE)
    response = await visit.page(
        "alerts",
        problem.status if problem else 200,
        app=app,
        apps=visit.apps,
        channels=channels,
        failed=await services.channels.failed_alerts(app),
        tested=tested,
        wording=of_notification,
        secret=secret,
        problem=problem and problem.detail,
    )
    if tested:
        delete_cookie(response, _TESTED_COOKIE)
    return response


async def show_channel(visit: Visit) -> Response:
    app, services, channel_id = visit.app(), visit.services, visit.path["id"]
    wanted = validate(DeliveryFilter, visit.query)
    deliveries, cursor = await page_of_deliveries(services, app, channel_id, wanted)
    # Read the channel last, so that its health is never older than the deliveries shown.
    channel = next((one for one in await services.channels.of_app(app) if one.id == channel_id), None)
    if channel is None:
        raise not_found(_NO_CHANNEL)
    return await visit.page(
        "channel",
        app=app,
        apps=visit.apps,
        channel=channel,
        deliveries=deliveries,
        cursor=cursor,
        failed=await services.channels.failed_alerts(app),
        wording=of_notification,
        notices=_NOTICES,
    )


async def create_channel(visit: Visit) -> Response:
    app = visit.app()
    try:
        _, secret = await add_channel(visit.services, app, visit.form, visit.actor)
    except ApiError as problem:
        return await list_channels(visit, problem=problem)
    if secret is not None:
        return await list_channels(visit, secret)
    return redirect(f"/apps/{app.app_id}/alerts", done="channel")


async def send_test(visit: Visit) -> Response:
    app = visit.app()
    if (delivery := await visit.services.channels.test(app, visit.path["id"], visit.actor)) is None:
        raise not_found(_NO_CHANNEL)
    response = redirect(f"/apps/{app.app_id}/alerts")
    set_cookie(response, _TESTED_COOKIE, delivery.id, 60)
    return response


async def resend(visit: Visit) -> Response:
    app, channel_id = visit.app(), visit.path["id"]
    count = await visit.services.channels.resend(app, channel_id, visit.form.get("delivery_id"), visit.actor)
    if count is None:
        raise not_found("That channel or alert no longer exists.")
    return redirect(f"/apps/{app.app_id}/alerts/{channel_id}", done="resent" if count else "not_resent")


async def remove_channel(visit: Visit) -> Response:
    app = visit.app()
    if not await visit.services.channels.delete(app, visit.path["id"], visit.actor):
        raise not_found(_NO_CHANNEL)
    return redirect(f"/apps/{app.app_id}/alerts", done="removed")


PAGES = [
    Page("GET", "/apps/{app_id}/alerts", list_channels),
    Page("POST", "/apps/{app_id}/alerts", create_channel),
    Page("GET", "/apps/{app_id}/alerts/{id}", show_channel),
    Page("POST", "/apps/{app_id}/alerts/{id}/test", send_test),
    Page("POST", "/apps/{app_id}/alerts/{id}/resend", resend),
    Page("POST", "/apps/{app_id}/alerts/{id}/remove", remove_channel),
]
