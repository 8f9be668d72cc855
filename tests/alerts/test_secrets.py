"""Channel secrets at rest, and the keys that encrypt them."""

import stat
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from runguard.accounts.key_rotation import rotate_secrets
from runguard.alerts.base import Target
from runguard.alerts.channel_queries import list_channels
from runguard.alerts.channels import ChannelError
from runguard.alerts.tables import channels
from runguard.keyring import KEY_FILE, Keyring
from runguard.settings import Settings
from tests.support.files import bytes_of
from tests.support.servers import DEAD_URL, ThreadServer

OLD, NEW = "o" * 32, "n" * 32


async def test_no_file_holds_a_secret_in_the_clear(rig, receivers):
    _, secret = await rig.main.channels.create(rig.app, "webhook", receivers(500).url)
    await rig.channel(receivers().url, "pagerduty")
    await rig.trip()
    await rig.send()
    folder = rig.settings["data_dir"]
    stored = bytes_of(*folder.iterdir())
    assert b"pagerduty" in stored
    assert not [text for text in ("s3cr3t", secret[6:], "R" * 32) if text.encode() in stored]
    assert stat.S_IMODE((folder / KEY_FILE).stat().st_mode) == 0o600


def test_workers_that_race_agree_on_one_generated_key(tmp_path):
    start = threading.Barrier(8)

    def seal(folder):
        keyring = Keyring(Settings(data_dir=folder, secret_key=None))
        start.wait()
        return keyring.seal(Target(DEAD_URL)).key_id

    with ThreadPoolExecutor(8) as pool:
        ids = [set(pool.map(seal, [tmp_path / str(n)] * 8)) for n in range(10)]
    assert [len(found) for found in ids] == [1] * 10
    assert len(set.union(*ids)) == 10


async def test_a_server_without_the_key_says_so_and_leaves_the_alert_to_another(any_rig, receivers, caplog):
    rig, receiver = any_rig, receivers()
    right, wrong = rig.server(secret_key=OLD), rig.server(secret_key=NEW)
    channel = await rig.channel(receiver.url, server=right)
    await rig.trip()
    await rig.send(after=2 * 86400, server=wrong)
    waiting = await rig.delivery(channel, wrong)
    assert (waiting.status, waiting.attempts, receiver.requests) == ("pending", 0, [])
    for told in (waiting.detail, (await wrong.channels.of(rig.app))[0].problem, caplog.text):
        assert "RUNGUARD_SECRET_KEY" in told
    await rig.send(server=right)
    sent = await rig.delivery(channel, wrong)
    assert (sent.status, sent.detail) == ("delivered", None)


@pytest.mark.parametrize(
    ("before", "during"), [(OLD, f"{NEW}, {OLD}"), (None, NEW)], ids=["set", "generated"]
)
async def test_rotation(rig, receivers, tmp_path, before, during):
    channel = await rig.channel(receivers().url, server=rig.server(secret_key=before))
    rotating = rig.server(secret_key=during)
    await rotate_secrets(rotating.database, rotating.keyring)
    await rig.trip()
    await rig.send(server=rig.server(secret_key=NEW))
    assert (await rig.delivery(channel)).status == "delivered"
    only_new = Keyring(Settings(data_dir=tmp_path, secret_key=NEW)).key_ids()
    assert [sealed.key_id for _, sealed in await rig.main.database.read(list_channels, rig.app)] == only_new


def test_a_comma_inside_a_key_does_not_split_it(tmp_path):
    assert len(Keyring(Settings(data_dir=tmp_path, secret_key=f"a,{OLD}")).key_ids()) == 1


async def test_a_damaged_secret_fails_clearly(rig):
    channel = await rig.channel(DEAD_URL)
    await rig.main.database.write(lambda sql: sql.execute(channels.update().values(sealed="garbage")))
    await rig.trip()
    await rig.send()
    delivery = await rig.delivery(channel)
    assert delivery.status == "failed"
    assert "damaged" in delivery.detail


async def test_a_key_that_cannot_be_saved_is_reported(rig):
    (rig.settings["data_dir"] / KEY_FILE).mkdir()
    with pytest.raises(ChannelError, match="Set RUNGUARD_SECRET_KEY"):
        await rig.channel(DEAD_URL)


def test_only_postgres_without_a_key_is_warned_about(new_stores, caplog):
    postgres = new_stores("redis+postgres")
    for settings, is_warned in (
        (new_stores(), False),
        (postgres | {"secret_key": NEW}, False),
        (postgres, True),
    ):
        with ThreadServer(**settings):
            assert ("RUNGUARD_SECRET_KEY is not set" in caplog.text) == is_warned
