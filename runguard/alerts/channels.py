"""The channels of apps and accounts, and their deliveries, as the API and the dashboard manage them."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Mapping, Sequence

from cryptography.fernet import InvalidToken

from runguard.accounts.audit import Actor
from runguard.accounts.key_cache import App
from runguard.alerts import channel_changes, deliveries
from runguard.alerts import channel_queries as channels
from runguard.alerts.base import Target
from runguard.alerts.channel_queries import DAMAGED_MESSAGE, MAX_CHANNELS, UNKNOWN_KEY_MESSAGE, Channel
from runguard.alerts.deliveries import Delivery, DeliveryFilter
from runguard.alerts.kinds import KINDS
from runguard.alerts.owners import Account, Owner, app_of
from runguard.alerts.sending.sender import Sender
from runguard.alerts.sending.transport import PRIVATE_MESSAGE, TIMEOUT_SECONDS, parse_url
from runguard.common.egress import is_plainly_private
from runguard.common.times import utc
from runguard.db.database import Database
from runguard.db.paging import Page, Paging
from runguard.keyring import Keyring, NoKeyError, Sealed
from runguard.settings import Settings

_TEST_WAIT_SECONDS = TIMEOUT_SECONDS + 2
_PAUSE_WORTH_WAITING_SECONDS = 5
_DISABLED_MESSAGE = (
    "The receiver answered 410 Gone, so new alerts are not queued for it. "
    "A test or a resend that succeeds enables it again."
)


class ChannelError(Exception):
    """The channel cannot be created or changed. The message says what to do."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(detail)
        self.code = code


class Channels:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        keyring: Keyring,
        sender: Sender,
        clock: Callable[[], float],
    ) -> None:
        self._settings = settings
        self._database = database
        self._keyring = keyring
        self._sender = sender
        self._clock = clock

    async def of(self, owner: Owner) -> list[Channel]:
        """Its own, then those that it inherits."""
        found = await self._database.read(channels.list_channels, owner, self._clock())
        return [self._diagnosed(*stored) for stored in found]

    async def troubled(self, apps: Sequence[App]) -> dict[str, list[Channel]]:
        """The dead and the failing channels of one account's apps, inherited ones too, by app_id. One query."""
        found = await self._database.read(channels.channels_of_apps, apps, self._clock())
        by_uid = {
            uid: [channel for channel, sealed in stored if self._diagnosed(channel, sealed).health != "ok"]
            for uid, stored in found.items()
        }
        by_app = {app.app_id: by_uid.get(app.uid, []) + by_uid.get(None, []) for app in apps}
        return {app_id: troubled for app_id, troubled in by_app.items() if troubled}

    async def failed_alerts(self, owner: Owner) -> dict[str, int]:
        """How many can be resent, by channel id."""
        return await self._database.read(deliveries.count_failed, owner)

    async def create(
        self,
        owner: Owner,
        kind: str,
        url: str | None,
        routing_key: str | None = None,
        name: str = "",
        actor: Actor | None = None,
    ) -> tuple[Channel, str | None]:
        """The channel, and its signing secret if its kind has one. That is never shown again."""
        new_secret = KINDS[kind].new_secret
        secret = new_secret() if new_secret else None
        target = Target(url or KINDS[kind].default_url or "", secret or routing_key or "")
        try:
            sealed = self._keyring.seal(target)
        except NoKeyError as error:
            raise ChannelError("no_secret_key", str(error)) from None
        host = parse_url(target.url).raw_host or ""
        channel = await self._database.write(
            channel_changes.create_channel, actor, owner, kind, name, host, sealed, self._clock()
        )
        if channel is None:
            whose = "An app" if app_of(owner) else "An account"
            raise ChannelError(
                "too_many_channels", f"{whose} may have {MAX_CHANNELS} channels. Delete one first."
            )
        return self._diagnosed(channel, sealed), secret

    async def rotate(
        self, owner: Owner, channel_id: str, overlap_hours: float, actor: Actor
    ) -> tuple[Channel, str] | None:
        """The channel and its new signing secret. The old one signs beside it for `overlap_hours`."""

        def rotated(channel: Channel, sealed: Sealed) -> Sealed:
            kind = KINDS[channel.kind]
            if kind.new_secret is None:
                raise ChannelError("no_signing_secret", f"A {kind.title} channel has no signing secret.")
            if sealed.key_id not in self._keyring.key_ids():
                raise ChannelError("no_secret_key", UNKNOWN_KEY_MESSAGE)
            try:
                target = self._keyring.open(sealed, Target)
            except InvalidToken:
                raise ChannelError("damaged_secret", DAMAGED_MESSAGE) from None
            return self._keyring.seal(target.rotated(kind.new_secret(), self._clock(), overlap_hours * 3600))

        found = await self._database.write(
            channel_changes.rotate_secret, actor, owner, channel_id, overlap_hours, rotated
        )
        if found is None:
            return None
        return self._diagnosed(*found), self._keyring.open(found[1], Target).secret

    async def delete(self, owner: Owner, channel_id: str, actor: Actor | None = None) -> bool:
        return await self._database.write(channel_changes.delete_channel, actor, owner, channel_id)

    async def test(self, owner: Owner, channel_id: str, actor: Actor | None = None) -> Delivery | None:
        """Queue a test, so that it keeps to the channel's rate, and wait for its one attempt."""
        queued = await self._database.write(deliveries.queue_test, owner, channel_id, self._clock())
        if queued is None:
            return None
        self._sender.wake()
        delivery = await self.await_attempt(owner, queued.delivery_id)
        if actor and queued.may_enable and delivery and delivery.status == "delivered":
            await self._database.write(channel_changes.note_enabled_by_test, actor, owner, channel_id)
        return delivery

    async def resend(
        self, owner: Owner, channel_id: str, delivery_id: str | None, actor: Actor
    ) -> int | None:
        """See `deliveries.queue_again`."""
        if count := await self._database.write(channel_changes.resend, actor, owner, channel_id, delivery_id):
            self._sender.wake()
        return count

    async def deliveries(self, owner: Owner, channel_id: str, wanted: DeliveryFilter) -> Page[Delivery]:
        """Newest first."""
        status = {"status": wanted.status} if wanted.status else {}
        return await self._page(owner, wanted, {"channel_id": channel_id, **status})

    async def delivery(self, owner: Owner, delivery_id: str) -> Delivery | None:
        return next(iter(await self._find(owner, id=delivery_id)), None)

    async def deliveries_of_event(self, app: App, event_id: str) -> list[Delivery]:
        """For each channel, the trip's own alert, or else the one that it was folded into."""
        found = await self._find(app, event_id=event_id)
        if (folded_into := await self._database.read(deliveries.folded_into, event_id)) is None:
            return found
        told = {delivery.channel_id for delivery in found}
        shared = await self._find(app, notification_id=folded_into)
        if not shared:  # it may have been folded into an alert about the whole account
            of_account = await self._find(Account(app.account_id), notification_id=folded_into)
            shared = [delivery for delivery in of_account if delivery.app_id is None]
        return found + [delivery for delivery in shared if delivery.channel_id not in told]

    async def await_attempt(self, owner: Owner, delivery_id: str) -> Delivery | None:
        """It returns at once if no attempt can be made soon."""
        deadline, pause = time.monotonic() + _TEST_WAIT_SECONDS, 0.02
        while delivery := await self.delivery(owner, delivery_id):
            if (until := delivery.paused_until) is not None:
                is_settled = until.timestamp() - self._clock() > _PAUSE_WORTH_WAITING_SECONDS
            else:
                is_settled = delivery.status != "pending" or delivery.detail is not None
            if is_settled or time.monotonic() > deadline:
                return delivery
            await asyncio.sleep(pause := min(pause * 1.5, 0.5))
        return None

    async def _find(self, owner: Owner, **wanted: str) -> list[Delivery]:
        """For conditions that at most one delivery of each channel meets."""
        found, _ = await self._page(owner, Paging(limit=2 * MAX_CHANNELS), wanted)
        return found

    async def _page(self, owner: Owner, paging: Paging, wanted: Mapping[str, str]) -> Page[Delivery]:
        found, cursor = await self._database.read(
            deliveries.find_deliveries, owner, wanted, paging, self._clock()
        )
        key_ids = self._keyring.key_ids()
        for delivery, key_id in found:
            if delivery.status == "pending" and key_id not in key_ids:
                delivery.detail = UNKNOWN_KEY_MESSAGE
            elif delivery.paused_until is not None and delivery.detail is None:
                until = f"{delivery.paused_until:%H:%M:%S} UTC"
                delivery.detail = (
                    f"The channel is paused until {until}, as its receiver asked (Retry-After or 429)."
                )
        return [delivery for delivery, _ in found], cursor

    def _diagnosed(self, channel: Channel, sealed: Sealed) -> Channel:
        """Adds what is known without an attempt."""
        if sealed.key_id not in self._keyring.key_ids():
            channel.health, channel.problem = "dead", UNKNOWN_KEY_MESSAGE
            return channel
        with contextlib.suppress(InvalidToken):  # the next attempt will say so
            if olds := self._keyring.open(sealed, Target).still_signing(self._clock()):
                channel.old_secret_expires_at = utc(max(old.expires_at for old in olds))
        if channel.disabled_at is not None:
            channel.health, channel.problem = "dead", _DISABLED_MESSAGE
        elif not self._settings.allow_private_urls and is_plainly_private(channel.host):
            channel.health, channel.problem = "dead", PRIVATE_MESSAGE
        return channel
