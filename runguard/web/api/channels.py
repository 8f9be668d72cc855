"""The alert channels of an app, and those of the account, which every app inherits."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import msgspec
from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

from runguard.accounts.audit import Actor
from runguard.alerts.channel_queries import Channel, Health, OwnerKind
from runguard.alerts.channels import ChannelError
from runguard.alerts.deliveries import AlertType, Delivery, DeliveryFilter, Status
from runguard.alerts.kinds import KINDS
from runguard.alerts.owners import Account, Owner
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

_NO_DELIVERY = "There is no such channel here, or it has no such delivery. Deliveries are kept for 30 days."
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
    owner: OwnerKind
    old_secret_expires_at: datetime | None = Field(description="Set while a rotation lasts.")
    failed_alerts: int = Field(description="How many can be resent.")


class CreatedChannel(ChannelInfo):
    secret: str | None = Field(None, description="A webhook's signing secret. Shown only here.")


class ChannelList(BaseModel):
    channels: list[ChannelInfo]
    inherited: list[ChannelInfo] = Field(description="For an app, the account's channels, which hear it too.")


class DeliveryInfo(BaseModel):
    id: str = Field(description="For a webhook, also its webhook-id.")
    channel_id: str
    kind: KindName
    name: str
    host: str
    app_id: str | None = Field(description="Null if it is about the whole account.")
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


class Rotation(BaseModel):
    model_config = ConfigDict(extra="forbid")

    overlap_hours: float = Field(
        24, ge=0, le=720, description="How long the old secret signs beside the new. 0 ends it at once."
    )


async def add_channel(
    services: Services, owner: Owner, fields: dict[str, Any], actor: Actor
) -> tuple[Channel, str | None]:
    """Validate and create. Raises ApiError."""
    new = validate(NewChannel, fields)
    with _as_api_error():
        return await services.channels.create(owner, new.kind, new.url, new.routing_key, new.name, actor)


async def renew_secret(
    services: Services, owner: Owner, channel_id: str, fields: dict[str, Any], actor: Actor
) -> tuple[Channel, str]:
    """Validate and rotate. Raises ApiError."""
    overlap_hours = validate(Rotation, fields).overlap_hours
    with _as_api_error():
        rotated = await services.channels.rotate(owner, channel_id, overlap_hours, actor)
    if rotated is None:
        raise _no_channel(owner)
    return rotated


async def page_of_deliveries(
    services: Services, owner: Owner, channel_id: str, wanted: DeliveryFilter
) -> Page[Delivery]:
    """Newest first. Raises ApiError."""
    await services.history.catch_up(owner.account_id)
    found, cursor = await services.channels.deliveries(owner, channel_id, wanted)
    if not found and all(channel.id != channel_id for channel in await services.channels.of(owner)):
        raise _no_channel(owner)
    return found, cursor


async def list_channels(call: ApiCall) -> dict[str, Any]:
    owner, channels = _owner(call), call.services.channels
    failed = await channels.failed_alerts(owner)
    listed: dict[str, list[dict[str, Any]]] = {"channels": [], "inherited": []}
    for channel in await channels.of(owner):
        is_inherited = channel.owner == "account" and not isinstance(owner, Account)
        listed["inherited" if is_inherited else "channels"].append(_info(channel, failed.get(channel.id, 0)))
    return listed


async def create_channel(call: ApiCall) -> dict[str, Any]:
    channel, secret = await add_channel(call.services, _owner(call), await call.json(), call.actor)
    return _info(channel, 0) | ({"secret": secret} if secret else {})


async def rotate_secret(call: ApiCall) -> dict[str, Any]:
    owner = _owner(call)
    failed = await call.services.channels.failed_alerts(owner)
    channel, secret = await renew_secret(call.services, owner, call.path["id"], await call.json(), call.actor)
    return _info(channel, failed.get(channel.id, 0)) | {"secret": secret}


async def delete_channel(call: ApiCall) -> None:
    owner = _owner(call)
    if not await call.services.channels.delete(owner, call.path["id"], call.actor):
        raise _no_channel(owner)


async def send_test(call: ApiCall) -> Delivery:
    owner = _owner(call)
    if (delivery := await call.services.channels.test(owner, call.path["id"], call.actor)) is None:
        raise _no_channel(owner)
    return delivery


async def list_deliveries(call: ApiCall) -> dict[str, Any]:
    owner, wanted = _owner(call), call.query(DeliveryFilter)
    found, cursor = await page_of_deliveries(call.services, owner, call.path["id"], wanted)
    return {"deliveries": found, "next_cursor": cursor}


async def resend(call: ApiCall) -> dict[str, int]:
    owner, delivery_id = _owner(call), call.path.get("delivery_id")
    count = await call.services.channels.resend(owner, call.path["id"], delivery_id, call.actor)
    if count is None:
        raise _no_channel(owner) if delivery_id is None else not_found(_NO_DELIVERY)
    return {"resent": count}


def _owner(call: ApiCall) -> Owner:
    return call.app(call.path["app_id"]) if "app_id" in call.path else Account(call.caller.reach.account_id)


def _no_channel(owner: Owner) -> ApiError:
    if isinstance(owner, Account):
        return not_found("The account has no channel with that id. Use the id from the list of its channels.")
    return not_found(
        "This app has no channel with that id. Use the id from the list of its channels. "
        "An inherited channel is changed under /api/account/channels."
    )


@contextmanager
def _as_api_error() -> Iterator[None]:
    try:
        yield
    except ChannelError as error:
        raise ApiError(503 if error.code == "no_secret_key" else 422, error.code, str(error)) from None


def _info(channel: Channel, failed_alerts: int) -> dict[str, Any]:
    return msgspec.structs.asdict(channel) | {"failed_alerts": failed_alerts}


def _endpoints(channels: str, whose: str) -> list[Endpoint]:
    channel, one = channels + "/{id}", f"one of {whose} channels"
    return [
        Endpoint("GET", channels, list_channels, f"List {whose} alert channels", response=ChannelList),
        Endpoint(
            "POST",
            channels,
            create_channel,
            f"Add to {whose} alert channels",
            body=NewChannel,
            status=201,
            response=CreatedChannel,
        ),
        Endpoint("DELETE", channel, delete_channel, f"Delete {one}, with its deliveries", status=204),
        Endpoint("POST", channel + "/test", send_test, f"Send a test alert to {one}", response=DeliveryInfo),
        Endpoint(
            "POST",
            channel + "/rotate",
            rotate_secret,
            f"Rotate the signing secret of {one}",
            body=Rotation,
            response=CreatedChannel,
        ),
        Endpoint(
            "GET",
            channel + "/deliveries",
            list_deliveries,
            f"The deliveries of {one}, newest first",
            DeliveryFilter,
            response=DeliveryList,
        ),
        Endpoint("POST", channel + "/resend", resend, f"Resend all failed alerts of {one}", response=Resent),
        Endpoint(
            "POST",
            channel + "/deliveries/{delivery_id}/resend",
            resend,
            f"Retry a failed or waiting alert of {one} now",
            response=Resent,
        ),
    ]


ENDPOINTS = [
    *_endpoints("/api/apps/{app_id}/channels", "an app's"),
    *_endpoints("/api/account/channels", "the account's"),
]
