"""An app's alert channels."""

import re
from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import msgspec
from pydantic import BaseModel, Field, ValidationInfo, field_validator

from runguard.accounts.audit import Actor
from runguard.accounts.key_cache import App
from runguard.alerts.channel_queries import Channel, Health
from runguard.alerts.channels import ChannelError
from runguard.alerts.deliveries import AlertType, Delivery, DeliveryFilter, Status
from runguard.alerts.kinds import KINDS
from runguard.alerts.sending.transport import may_hide_password, parse_url
from runguard.common.choices import tidy_choices
from runguard.db.paging import Page
from runguard.services import Services
from runguard.web.endpoint import ApiCall, Endpoint
from runguard.web.errors import ApiError, not_found
from runguard.web.lenient import Lenient, validate

if TYPE_CHECKING:
    KindName = str
else:
    KindName = Literal[*KINDS]

_NO_CHANNEL = "This app has no channel with that id. Use the id from the list of its channels."
_NO_DELIVERY = (
    "This app has no such channel, or the channel no such delivery. Deliveries are kept for 30 days."
)
_HOST = re.compile(r"(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?|[\da-fA-F.]*:[\da-fA-F:.]+", re.ASCII)

_WITH_DEFAULT_URL = ", ".join(kind.title for kind in KINDS.values() if kind.default_url)
_WITH_ROUTING_KEY = ", ".join(kind.title for kind in KINDS.values() if kind.routing_key)


class NewChannel(Lenient):
    """No error quotes the URL or the routing key, since both are secrets."""

    synonyms: ClassVar = {"type": "kind", "webhook_url": "url", "integration_key": "routing_key"}

    kind: KindName
    url: str | None = Field(
        None, max_length=4000, validate_default=True, description=f"Optional for {_WITH_DEFAULT_URL}."
    )
    routing_key: str | None = Field(
        None, max_length=255, validate_default=True, description=f"For {_WITH_ROUTING_KEY}."
    )
    name: str = Field("", max_length=100, description="Tells channels apart, since only their host is shown.")

    @field_validator("kind", mode="before")
    @classmethod
    def _any_case(cls, kind: Any) -> Any:
        return tidy_choices(KindName, kind)

    @field_validator("url")
    @classmethod
    def _usable_url(cls, url: str | None, info: ValidationInfo) -> str | None:
        if not (url := (url or "").strip()):
            if (kind := KINDS.get(info.data.get("kind", ""))) and not kind.default_url:
                raise ValueError(f"it is required for a {kind.title} channel")
            return None
        if may_hide_password(url):
            raise ValueError(
                "it is unclear where the password ends and the host begins. In a password, write / as %2F, "
                "? as %3F and # as %23. After the host, write @ as %40"
            )
        try:
            is_valid = url.isprintable() and " " not in url and _HOST.fullmatch(parse_url(url).raw_host or "")
        except ValueError:
            is_valid = False
        if not is_valid:
            raise ValueError("give a full URL with no spaces, such as https://example.com/hook")
        return url

    @field_validator("routing_key")
    @classmethod
    def _usable_key(cls, key: str | None, info: ValidationInfo) -> str | None:
        kind = KINDS.get(info.data.get("kind", ""))
        if kind is None or kind.routing_key is None:
            return None
        if not re.fullmatch(kind.routing_key.pattern, key := (key or "").strip(), re.ASCII):
            raise ValueError(kind.routing_key.rule)
        return key


class ChannelInfo(BaseModel):
    id: str
    kind: KindName
    name: str
    host: str
    created_at: datetime
    disabled_at: datetime | None
    problem: str | None = Field(description="Why it is failing or dead.")
    health: Health = Field(description="A failing channel may recover by itself. A dead one needs mending.")
    failing_since: datetime | None = Field(description="The first failed attempt since the last success.")
    paused_until: datetime | None = Field(description="The end of a pause that the receiver asked for.")
    failed_alerts: int = Field(description="How many can be resent.")


class CreatedChannel(ChannelInfo):
    secret: str | None = Field(None, description="A webhook's signing secret. Shown only here.")


class ChannelList(BaseModel):
    channels: list[ChannelInfo]


class DeliveryInfo(BaseModel):
    id: str = Field(description="For a webhook, also its webhook-id.")
    channel_id: str
    kind: KindName
    name: str
    host: str
    event_id: str | None = Field(description="Null unless the type is trip.created.")
    status: Status
    attempts: int
    created_at: datetime
    last_attempt_at: datetime | None
    next_attempt_at: datetime | None
    status_code: int | None
    detail: str | None = Field(description="What went wrong.")
    type: AlertType
    data: dict[str, Any] | None = Field(description="The figures of a summary or of a cap's alert.")
    resent_at: datetime | None
    paused_until: datetime | None = Field(description="Set while it waits for its channel's pause to end.")


class DeliveryList(BaseModel):
    deliveries: list[DeliveryInfo]
    next_cursor: str | None


class Resent(BaseModel):
    resent: int = Field(description="How many failed alerts are pending again.")


async def add_channel(
    services: Services, app: App, fields: dict[str, Any], actor: Actor
) -> tuple[Channel, str | None]:
    """Validate and create. Raises ApiError."""
    new = validate(NewChannel, fields)
    try:
        return await services.channels.create(app, new.kind, new.url, new.routing_key, new.name, actor)
    except ChannelError as error:
        raise ApiError(422 if error.code == "too_many_channels" else 503, error.code, str(error)) from None


async def page_of_deliveries(
    services: Services, app: App, channel_id: str, wanted: DeliveryFilter
) -> Page[Delivery]:
    """Newest first. Raises ApiError."""
    await services.history.catch_up(app.account_id)
    found, cursor = await services.channels.deliveries(app, channel_id, wanted)
    if not found and all(channel.id != channel_id for channel in await services.channels.of_app(app)):
        raise not_found(_NO_CHANNEL)
    return found, cursor


async def list_channels(call: ApiCall) -> dict[str, Any]:
    app, channels = call.app(call.path["app_id"]), call.services.channels
    failed = await channels.failed_alerts(app)
    return {"channels": [_info(channel, failed.get(channel.id, 0)) for channel in await channels.of_app(app)]}


async def create_channel(call: ApiCall) -> dict[str, Any]:
    app = call.app(call.path["app_id"])
    channel, secret = await add_channel(call.services, app, await call.json(), call.actor)
    return _info(channel, 0) | ({"secret": secret} if secret else {})


async def delete_channel(call: ApiCall) -> None:
    if not await call.services.channels.delete(call.app(call.path["app_id"]), call.path["id"], call.actor):
        raise not_found(_NO_CHANNEL)


async def send_test(call: ApiCall) -> Delivery:
    delivery = await call.services.channels.test(call.app(call.path["app_id"]), call.path["id"], call.actor)
    if delivery is None:
        raise not_found(_NO_CHANNEL)
    return delivery


async def list_deliveries(call: ApiCall) -> dict[str, Any]:
    app, wanted = call.app(call.path["app_id"]), call.query(DeliveryFilter)
    found, cursor = await page_of_deliveries(call.services, app, call.path["id"], wanted)
    return {"deliveries": found, "next_cursor": cursor}


async def resend(call: ApiCall) -> dict[str, int]:
    app, delivery_id = call.app(call.path["app_id"]), call.path.get("delivery_id")
    count = await call.services.channels.resend(app, call.path["id"], delivery_id, call.actor)
    if count is None:
        raise not_found(_NO_CHANNEL if delivery_id is None else _NO_DELIVERY)
    return {"resent": count}


def _info(channel: Channel, failed_alerts: int) -> dict[str, Any]:
    return msgspec.structs.asdict(channel) | {"failed_alerts": failed_alerts}


_CHANNELS = "/api/apps/{app_id}/channels"
_CHANNEL = _CHANNELS + "/{id}"
ENDPOINTS = [
    Endpoint("GET", _CHANNELS, list_channels, "List an app's alert channels", response=ChannelList),
    Endpoint(
        "POST",
        _CHANNELS,
        create_channel,
        "Create an alert channel",
        body=NewChannel,
        status=201,
        response=CreatedChannel,
    ),
    Endpoint("DELETE", _CHANNEL, delete_channel, "Delete a channel and its deliveries", status=204),
    Endpoint("POST", _CHANNEL + "/test", send_test, "Send a test alert", response=DeliveryInfo),
    Endpoint(
        "GET",
        _CHANNEL + "/deliveries",
        list_deliveries,
        "A channel's deliveries, newest first",
        DeliveryFilter,
        response=DeliveryList,
    ),
    Endpoint(
        "POST", _CHANNEL + "/resend", resend, "Resend all of a channel's failed alerts", response=Resent
    ),
    Endpoint(
        "POST",
        _CHANNEL + "/deliveries/{delivery_id}/resend",
        resend,
        "Resend one failed alert",
        response=Resent,
    ),
]
