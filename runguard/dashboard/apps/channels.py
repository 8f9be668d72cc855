"""The alert channels of an app or of the account, with their health and their deliveries."""

from typing import Any

from starlette.responses import Response

from runguard.alerts.channel_queries import Channel
from runguard.alerts.deliveries import DeliveryFilter
from runguard.alerts.owners import Account, Owner, app_of
from runguard.alerts.wording import of_notification
from runguard.common.times import iso
from runguard.dashboard.frame.cookies import delete_cookie, read_cookie, set_cookie
from runguard.dashboard.frame.page import Page
from runguard.dashboard.frame.visit import Visit, redirect
from runguard.web.api.channels import add_channel, page_of_deliveries, renew_secret
from runguard.web.errors import ApiError, not_found
from runguard.web.lenient import validate

_LATEST = DeliveryFilter(limit=10)
_OF_APP, _OF_ACCOUNT = "/apps/{app_id}/alerts", "/account/alerts"
_NO_CHANNEL = "There is no such channel here. Someone may have removed it."
# Names the delivery whose result the next page shows. In the URL, it would show at every reload.
_SENT_COOKIE = "runguard_sent"
_NOTICES = {"resent": "Queued again. Each alert's row shows how it fares."}


async def list_channels(
    visit: Visit, secret: str | None = None, problem: ApiError | None = None, rotated: Channel | None = None
) -> Response:
    owner, services = _owner(visit), visit.services
    await visit.catch_up()
    channels = [
        (channel, (await services.channels.deliveries(owner, channel.id, _LATEST))[0])
        for channel in await services.channels.of(owner)
    ]
    return await _page(
        visit,
        "alerts",
        problem.status if problem else 200,
        channels=channels,
        secret=secret,
        rotated=rotated,
        problem=problem and problem.detail,
    )


async def show_channel(visit: Visit) -> Response:
    owner, services, channel_id = _owner(visit), visit.services, visit.path["id"]
    wanted = validate(DeliveryFilter, visit.query)
    deliveries, cursor = await page_of_deliveries(services, owner, channel_id, wanted)
    # Read the channel last, so that its health is never older than the deliveries shown.
    channel = await _channel(visit, owner, channel_id)
    return await _page(
        visit, "channel", 200, channel=channel, deliveries=deliveries, cursor=cursor, notices=_NOTICES
    )


async def create_channel(visit: Visit) -> Response:
    owner = _owner(visit)
    try:
        _, secret = await add_channel(visit.services, owner, visit.form, visit.actor)
    except ApiError as problem:
        return await list_channels(visit, problem=problem)
    if secret is not None:
        return await list_channels(visit, secret)
    return redirect(_address(owner), done="channel")


async def rotate_secret(visit: Visit) -> Response:
    fields = {name: text for name, text in visit.form.items() if name == "overlap_hours"}
    owner, channel_id = _owner(visit), visit.path["id"]
    # A second rotation would end the secret that the receiver may still use.
    channel = await _channel(visit, owner, channel_id)
    if visit.edit(_rotation(channel)).is_stale:
        return await list_channels(visit)
    channel, secret = await renew_secret(visit.services, owner, channel_id, fields, visit.actor)
    return await list_channels(visit, secret, rotated=channel)


async def send_test(visit: Visit) -> Response:
    owner = _owner(visit)
    if (delivery := await visit.services.channels.test(owner, visit.path["id"], visit.actor)) is None:
        raise not_found(_NO_CHANNEL)
    return _with_result(redirect(_address(owner)), delivery.id)


async def resend(visit: Visit) -> Response:
    owner, channel_id, delivery_id = _owner(visit), visit.path["id"], visit.form.get("delivery_id")
    channels, address = visit.services.channels, f"{_address(owner)}/{channel_id}"
    if (count := await channels.resend(owner, channel_id, delivery_id, visit.actor)) is None:
        raise not_found("That channel or alert no longer exists.")
    if delivery_id is None:
        return redirect(address, done="resent" if count else "not_resent")
    await channels.await_attempt(owner, delivery_id)
    return _with_result(redirect(address), delivery_id)


async def remove_channel(visit: Visit) -> Response:
    owner = _owner(visit)
    if not await visit.services.channels.delete(owner, visit.path["id"], visit.actor):
        raise not_found(_NO_CHANNEL)
    return redirect(_address(owner), done="removed")


def _rotation(channel: Channel) -> dict[str, str]:
    until = channel.old_secret_expires_at
    return {"signing secret": f"rotated; the old one signs until {iso(until.timestamp())}" if until else ""}


async def _channel(visit: Visit, owner: Owner, channel_id: str) -> Channel:
    for channel in await visit.services.channels.of(owner):
        if channel.id == channel_id:
            return channel
    raise not_found(_NO_CHANNEL)


def _owner(visit: Visit) -> Owner:
    return visit.app() if "app_id" in visit.path else Account(visit.caller.reach.account_id)


def _address(owner: Owner) -> str:
    return _OF_ACCOUNT if isinstance(owner, Account) else _OF_APP.format(app_id=owner.app_id)


def _with_result(response: Response, delivery_id: str) -> Response:
    set_cookie(response, _SENT_COOKIE, delivery_id, 60)
    return response


async def _page(visit: Visit, template: str, status: int, **context: Any) -> Response:
    owner, channels, sent = _owner(visit), visit.services.channels, read_cookie(visit.request, _SENT_COOKIE)
    response = await visit.page(
        template,
        status,
        app=app_of(owner),
        apps=visit.apps,
        alerts_path=_address(owner),
        alerts_route=_OF_ACCOUNT if isinstance(owner, Account) else _OF_APP,
        failed=await channels.failed_alerts(owner),
        sent=await channels.delivery(owner, sent) if sent else None,
        wording=of_notification,
        rotation=_rotation,
        **context,
    )
    if sent:
        delete_cookie(response, _SENT_COOKIE)
    return response


PAGES = [
    page
    for alerts in (_OF_APP, _OF_ACCOUNT)
    for page in (
        Page("GET", alerts, list_channels),
        Page("POST", alerts, create_channel),
        Page("GET", alerts + "/{id}", show_channel),
        Page("POST", alerts + "/{id}/test", send_test),
        Page("POST", alerts + "/{id}/rotate", rotate_secret),
        Page("POST", alerts + "/{id}/resend", resend),
        Page("POST", alerts + "/{id}/remove", remove_channel),
    )
]
