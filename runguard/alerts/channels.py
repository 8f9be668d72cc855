"""An app's channels and their deliveries, as the API and the dashboard manage them."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable

from cryptography.fernet import InvalidToken

from runguard.accounts.key_cache import App
from runguard.alerts import pagerduty, webhook
from runguard.alerts.base import Target
from runguard.alerts.keyring import UNKNOWN_KEY_MESSAGE, Keyring
from runguard.alerts.sender import Sender
from runguard.alerts.transport import PRIVATE_MESSAGE, TIMEOUT_SECONDS, parse_url
from runguard.infra.egress import is_plainly_private
from runguard.infra.settings import Settings, SettingsError
from runguard.store import channels, deliveries
from runguard.store.channels import MAX_CHANNELS, Channel
from runguard.store.database import Database
from runguard.store.deliveries import Delivery, Status

_TEST_WAIT_SECONDS = TIMEOUT_SECONDS + 2
_DISABLED_MESSAGE = (
    "The receiver answered 410 Gone, so nothing is sent. A test that succeeds enables it again."
)

log = logging.getLogger(__name__)


class ChannelError(Exception):
    """The channel cannot be created. The message says what to do."""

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

    async def of_app(self, app: App) -> list[Channel]:
        found = await self._database.read(channels.list_channels, app.uid)
        return [self._diagnosed(channel, key_id) for channel, key_id in found]

    async def create(
        self, app: App, kind: str, url: str | None, routing_key: str | None = None, name: str = ""
    ) -> tuple[Channel, str | None]:
        """The channel, and for a webhook its signing secret, which is never shown again."""
        secret = webhook.new_secret() if kind == "webhook" else None
        target = Target(url or pagerduty.EVENTS_URL, secret or routing_key or "")
        try:
            sealed = self._keyring.seal(target)
        except (SettingsError, OSError):
            detail = (
                "This server has no key to encrypt the channel with, and cannot save one in its data folder. "
                "Set RUNGUARD_SECRET_KEY."
            )
            raise ChannelError("no_secret_key", detail) from None
        host = parse_url(target.url).raw_host or ""
        channel = await self._database.write(
            channels.create_channel, app.uid, kind, name, host, sealed, self._clock()
        )
        if channel is None:
            raise ChannelError(
                "too_many_channels", f"An app may have {MAX_CHANNELS} channels. Delete one first."
            )
        return self._diagnosed(channel, sealed.key_id), secret

    async def delete(self, app: App, channel_id: str) -> bool:
        return await self._database.write(channels.delete_channel, app.uid, channel_id)

    async def test(self, app: App, channel_id: str) -> Delivery | None:
        """Queue a test, so that it keeps to the channel's rate, and wait for its one attempt."""
        delivery_id = await self._database.write(deliveries.queue_test, app.uid, channel_id, self._clock())
        if delivery_id is None:
            return None
        self._sender.wake()
        deadline, pause = time.monotonic() + _TEST_WAIT_SECONDS, 0.02
        while found := await self._find(app, 1, id=delivery_id):
            if found[0].status != "pending" or found[0].detail or time.monotonic() > deadline:
                return found[0]
            await asyncio.sleep(pause := min(pause * 1.5, 0.5))
        return None

    async def deliveries(
        self, app: App, channel_id: str, limit: int = 50, status: Status | None = None
    ) -> list[Delivery] | None:
        """Newest first. None if the app has no such channel."""
        found = await self._find(app, limit, channel_id=channel_id, **({"status": status} if status else {}))
        return found if found or any(channel.id == channel_id for channel in await self.of_app(app)) else None

    async def deliveries_of_event(self, app: App, event_id: str) -> list[Delivery]:
        """For each channel, the trip's own alert, or else the one that it was folded into."""
        found = await self._find(app, MAX_CHANNELS, event_id=event_id)
        if (folded_into := await self._database.read(deliveries.folded_into, event_id)) is None:
            return found
        told = {delivery.channel_id for delivery in found}
        shared = await self._find(app, MAX_CHANNELS, notification_id=folded_into)
        return found + [delivery for delivery in shared if delivery.channel_id not in told]

    async def reseal(self) -> None:
        """Encrypt every channel again with the newest secret key, so that the older keys can be dropped."""
        if not (older := self._keyring.key_ids()[1:]):
            return
        for channel_id, sealed in (await self._database.read(channels.sealed_with, older)).items():
            with contextlib.suppress(InvalidToken):  # its deliveries will say so
                resealed = self._keyring.seal(self._keyring.open(sealed))
                await self._database.write(channels.replace_sealed, channel_id, resealed)
                log.info(
                    "A channel is now encrypted with the first secret key.", extra={"channel_id": channel_id}
                )

    async def _find(self, app: App, limit: int, **wanted: str) -> list[Delivery]:
        found = await self._database.read(deliveries.find_deliveries, app.uid, limit, **wanted)
        key_ids = self._keyring.key_ids()
        for delivery, key_id in found:
            if delivery.status == "pending" and key_id not in key_ids:
                delivery.detail = UNKNOWN_KEY_MESSAGE
        return [delivery for delivery, _ in found]

    def _diagnosed(self, channel: Channel, key_id: str) -> Channel:
        if key_id not in self._keyring.key_ids():
            channel.problem = UNKNOWN_KEY_MESSAGE
        elif channel.disabled_at is not None:
            channel.problem = _DISABLED_MESSAGE
        elif not self._settings.allow_private_urls and is_plainly_private(channel.host):
            channel.problem = PRIVATE_MESSAGE
        return channel
