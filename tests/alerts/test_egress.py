"""The address guard. Every connection here is aimed at the test's own server on loopback."""

import socket

import pytest
from aiohttp.abc import AbstractResolver

from runguard.alerts.base import Message
from runguard.alerts.sending.transport import NoAnswerError, post
from runguard.common import egress
from runguard.common.egress import Egress, is_plainly_private, is_public

MESSAGE = Message(b"{}")


class FakeResolver(AbstractResolver):
    """Every name is loopback, except one that does not exist."""

    async def resolve(self, host, port=0, family=socket.AF_INET):
        if host == "missing.example":
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        answer = {"hostname": host, "host": "127.0.0.1", "port": port, "family": socket.AF_INET}
        return [answer | {"proto": 0, "flags": 0}] * (2 if host == "twice.example" else 1)

    async def close(self):
        pass


@pytest.fixture
async def guarded():
    pools = Egress(False, FakeResolver)
    yield pools
    await pools.close()


def test_which_addresses_are_public():
    private = """
        127.0.0.1 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 0.0.0.0 224.0.0.1 240.0.0.1 198.18.0.1
        255.255.255.255 192.0.2.1 :: ::1 fe80::1%eth0 fc00::1 fec0::1 ff02::1 ::ffff:10.0.0.1 ::10.0.0.1
        64:ff9b::a00:1 64:ff9b:1::1 2002:a00:1:: 2001::1 2130706433 0x7f.1 127.1 example.com
    """
    public = "93.184.216.34 172.32.0.1 2606:2800:220:1::1 ::ffff:93.184.216.34 64:ff9b::5db8:d822"
    assert [address for address in private.split() if is_public(address)] == []
    assert [address for address in public.split() if not is_public(address)] == []


def test_which_hosts_are_warned_about_early():
    hosts = ["localhost", "App.Localhost.", "10.0.0.1", "::1", "93.184.216.34", "example.com", "notlocalhost"]
    assert [host for host in hosts if is_plainly_private(host)] == hosts[:4]


@pytest.mark.parametrize("host", ["127.0.0.1", "[::ffff:127.0.0.1]", "hooks.example", "twice.example"])
async def test_loopback_is_refused_for_good_however_it_is_named(guarded, receivers, host):
    receiver = receivers()
    with pytest.raises(NoAnswerError, match="RUNGUARD_ALLOW_PRIVATE_URLS") as refusal:
        await post(guarded, f"http://{host}:{receiver.port}/", MESSAGE, 0)
    assert refusal.value.is_permanent
    assert receiver.requests == []


@pytest.mark.parametrize("host", ["2130706433", "127.1", "0x7f.0.0.1"])
async def test_old_spellings_of_loopback_do_not_connect(guarded, receivers, host):
    receiver = receivers()
    with pytest.raises(NoAnswerError) as refusal:
        await post(guarded, f"http://{host}:{receiver.port}/", MESSAGE, 0)
    assert refusal.value.is_permanent
    assert receiver.requests == []


async def test_every_new_connection_is_judged_again(guarded, receivers, monkeypatch):
    url = f"http://hooks.example:{receivers().port}/"
    with monkeypatch.context() as patch:
        patch.setattr(egress, "is_public", lambda address: address == "127.0.0.1")
        assert (await post(guarded, url, MESSAGE, 0)).status == 200
    with pytest.raises(NoAnswerError, match="private"):
        await post(guarded, url, MESSAGE, 0)


async def test_the_operators_own_urls_are_not_guarded_and_keep_no_cookies(guarded, receivers):
    receiver = receivers((200, {"Set-Cookie": "account=one"}))
    for _ in range(2):
        async with guarded.session(trusted=True).post(f"http://hooks.example:{receiver.port}/") as response:
            assert response.status == 200
    assert "cookie" not in receiver.requests[1].headers


async def test_an_unknown_name_is_retried(guarded):
    with pytest.raises(NoAnswerError, match="name was not found") as failure:
        await post(guarded, "http://missing.example/", MESSAGE, 0)
    assert not failure.value.is_permanent


async def test_a_private_channel_is_flagged_and_its_alerts_fail(rig, receivers):
    receiver, strict = receivers(), rig.server(allow_private_urls=False)
    channel = await rig.channel(receiver.url, server=strict)
    await rig.trip()
    await rig.send(server=strict)
    delivery = await rig.delivery(channel)
    assert (delivery.status, delivery.detail, receiver.requests) == ("failed", channel.problem, [])
    assert "RUNGUARD_ALLOW_PRIVATE_URLS" in channel.problem
