"""An app's alert channels, with their latest deliveries."""

from starlette.responses import Response

from runguard.alerts.wording import of_notification
from runguard.web.api.channels import add_channel
from runguard.web.dashboard.page import Page, Visit, redirect
from runguard.web.errors import ApiError, not_found

_DELIVERIES_SHOWN = 10
_NO_CHANNEL = "This app has no such channel."


async def list_channels(visit: Visit, secret: str | None = None, problem: ApiError | None = None) -> Response:
    app, services = visit.app(), visit.services
    await services.spend_writer.catch_up()
    await services.trip_writer.catch_up()
    channels = [
        (channel, await services.channels.deliveries(app, channel.id, _DELIVERIES_SHOWN) or [])
        for channel in await services.channels.of_app(app)
    ]
    return await visit.page(
        "alerts",
        problem.status if problem else 200,
        app=app,
        apps=visit.apps,
        channels=channels,
        wording=lambda delivery: of_notification(app.app_id, delivery.type, delivery.data),
        secret=secret,
        problem=problem and problem.detail,
    )


async def create_channel(visit: Visit) -> Response:
    app = visit.app()
    try:
        _, secret = await add_channel(visit.services, app, visit.form)
    except ApiError as problem:
        return await list_channels(visit, problem=problem)
    if secret is not None:
        return await list_channels(visit, secret)
    return redirect(f"/apps/{app.app_id}/alerts", done="channel")


async def send_test(visit: Visit) -> Response:
    app = visit.app()
    if (delivery := await visit.services.channels.test(app, visit.path["id"])) is None:
        raise not_found(_NO_CHANNEL)
    return redirect(f"/apps/{app.app_id}/alerts", tested=delivery.id)


async def remove_channel(visit: Visit) -> Response:
    app = visit.app()
    if not await visit.services.channels.delete(app, visit.path["id"]):
        raise not_found(_NO_CHANNEL)
    return redirect(f"/apps/{app.app_id}/alerts", done="removed")


PAGES = [
    Page("GET", "/apps/{app_id}/alerts", list_channels),
    Page("POST", "/apps/{app_id}/alerts", create_channel),
    Page("POST", "/apps/{app_id}/alerts/{id}/test", send_test),
    Page("POST", "/apps/{app_id}/alerts/{id}/remove", remove_channel),
]
