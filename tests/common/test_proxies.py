"""HTTPS_PROXY, HTTP_PROXY and NO_PROXY. Every connection here ends at a server of the test's own, on loopback."""

import logging
import socket
import ssl
import subprocess

import aiohttp
import pytest

from runguard.alerts.base import Message
from runguard.alerts.sending.transport import NoAnswerError, post
from runguard.cli.as_code.remote import Remote
from runguard.common.egress import Egress
from runguard.common.proxies import Proxies, ProxySettingError
from runguard.mcp.remote_gate import RemoteGate
from runguard.mcp.requests import ToolCall
from tests.alerts.conftest import receivers  # noqa: F401
from tests.support.backends import require_program, wait_until
from tests.support.forward_proxy import PASSWORD, ForwardProxy
from tests.support.servers import DEAD_URL, ThreadServer, run_cli
from tests.support.upstream import Upstream

# ruff: noqa: F811
MESSAGE = Message(b"{}")
# Only judged, and never connected to: the proxy takes every name to loopback.
ADDRESSES = {"hooks.example": ["93.184.216.34"], "mixed.example": ["93.184.216.34", "10.0.0.5"]}


@pytest.fixture
def proxy(monkeypatch):
    """The proxy of both schemes. No name is really looked up meanwhile."""
    real = socket.getaddrinfo

    def look_up(host, port, *args, **kwargs):
        if host == "127.0.0.1":
            return real(host, port, *args, **kwargs)
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setattr(aiohttp.connector, "DefaultResolver", FakeResolver)
    with ForwardProxy() as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        monkeypatch.setenv("https_proxy", proxy.url)
        yield proxy


class FakeResolver(aiohttp.abc.AbstractResolver):
    def __init__(self, loop=None):
        pass

    async def resolve(self, host, port=0, family=socket.AF_INET):
        addresses = {"direct.example": ["127.0.0.1"]} if port else ADDRESSES  # a port means a connection
        if host not in addresses:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        rest = {"hostname": host, "port": port, "family": socket.AF_INET, "proto": 0, "flags": 0}
        return [{"host": address, **rest} for address in addresses[host]]

    async def close(self):
        pass


@pytest.fixture
def tls(tmp_path, monkeypatch):
    """A server's context for hooks.example and unlisted.example, which clients trust."""
    options = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key -out cert"
    )
    names = ["-addext", "subjectAltName=DNS:hooks.example,DNS:unlisted.example"]
    subprocess.run(
        [require_program("openssl"), *options.split(), *names], cwd=tmp_path, check=True, capture_output=True
    )
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
    monkeypatch.setattr(aiohttp.connector, "_SSL_CONTEXT_VERIFIED", ssl.create_default_context())
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    return context


async def send(url, allow_private=False):
    egress = Egress(allow_private)
    try:
        return (await post(egress, url, MESSAGE, 0)).status
    finally:
        await egress.close()


@pytest.mark.parametrize(
    "no_proxy, direct, proxied",
    [
        (
            "",
            "localhost a.LOCALHOST. 127.0.0.1 127.8.8.8 ::1 ::ffff:127.0.0.1",
            "a.example 10.0.0.1 notlocalhost",
        ),
        ("*", "a.example 10.0.0.1", ""),
        (
            " A.example, .b.example *.c.example,,",
            "a.example. x.a.example b.example x.c.example",
            "xa.example",
        ),
        ("a.example:443,b.example:8443", "a.example", "b.example"),
        (
            "10.0.0.0/8,192.168.1.1,fd00::/8,[fc00::1]:443,0.1",
            "10.2.3.4 192.168.1.1 fd00::5 fc00::1",
            "11.0.0.1",
        ),
    ],
)
@pytest.mark.parametrize("case", [str.lower, str.upper])
def test_which_hosts_go_direct(monkeypatch, case, no_proxy, direct, proxied):
    monkeypatch.setenv(case("https_proxy"), " proxy.example:3128 ")
    monkeypatch.setenv(case("no_proxy"), no_proxy)
    proxies = Proxies()
    assert [host for host in direct.split() if proxies.to("https", host, None)] == []
    assert all(proxies.to("https", host, None).url == "http://proxy.example:3128" for host in proxied.split())
    assert proxies.to("http", "z.example", None) is None


@pytest.mark.parametrize(
    "url", ["socks5://ann:s3cr3t@p:1", "http://ann:1/s3cr3t@p:1", "ann:s3cr3t@p:x", "http://"]
)
def test_a_wrong_proxy_url_is_named_and_not_quoted(monkeypatch, url):
    monkeypatch.setenv("https_proxy", url)
    with pytest.raises(ProxySettingError, match=r"^HTTPS_PROXY: it must be like") as refusal:
        Proxies().check()
    assert "s3cr3t" not in str(refusal.value)


def test_the_server_does_not_start_with_a_wrong_proxy_url(monkeypatch, tmp_path):
    monkeypatch.setenv("HTTP_PROXY", "socks5://127.0.0.1:9")
    done = run_cli("serve", "--port", "0", data_dir=tmp_path)
    assert (done.returncode, done.stderr[:11]) == (1, "HTTP_PROXY:")


async def test_only_the_proxy_gets_its_login_and_netrc_is_not_read(
    proxy, receivers, tls, tmp_path, monkeypatch
):
    (tmp_path / "netrc").write_text("default login bob password s3cr3t\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    plain, secure = receivers(), receivers(tls=tls)
    assert await send(f"http://hooks.example:{plain.port}/a?b=%2F") == 200
    assert await send(f"https://hooks.example:{secure.port}/a") == 200
    assert proxy.asked == [
        ("POST", f"http://hooks.example:{plain.port}/a?b=%2F"),
        ("CONNECT", f"hooks.example:{secure.port}"),
    ]
    for [request] in (plain.requests, secure.requests):
        assert not [name for name in request.headers if "authorization" in name]


async def test_loopback_and_exempt_hosts_go_direct_and_stay_guarded(proxy, receivers, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "direct.example")
    receiver = receivers()
    for url in (receiver.url, f"http://direct.example:{receiver.port}/"):
        assert await send(url, allow_private=True) == 200
        with pytest.raises(NoAnswerError, match="private or reserved"):
            await send(url)
    assert (proxy.asked, len(receiver.requests)) == ([], 2)


@pytest.mark.parametrize(
    "host", ["10.0.0.5", "[fd00::1]", "127.1", "0x7f000001", "mixed.example", "wiki", "db.Internal."]
)
async def test_the_proxy_is_not_asked_for_a_private_host(proxy, receivers, host):
    receiver = receivers()
    for scheme in ("http", "https"):
        with pytest.raises(NoAnswerError, match="private or reserved") as refusal:
            await send(f"{scheme}://{host}:{receiver.port}/")
        assert refusal.value.is_permanent
    assert proxy.asked == []
    assert await send(f"http://{host}:{receiver.port}/", allow_private=True) == 200


async def test_a_name_that_only_the_proxy_resolves_must_prove_itself(proxy, receivers, tls):
    plain, secure = receivers(), receivers(tls=tls)
    with pytest.raises(NoAnswerError, match="Use an https URL"):
        await send(f"http://unlisted.example:{plain.port}/")
    with pytest.raises(NoAnswerError, match="certificate"):
        await send(f"https://impostor.example:{secure.port}/")
    assert plain.requests == secure.requests == []
    assert await send(f"https://unlisted.example:{secure.port}/") == 200


def test_providers_mcp_servers_alerts_and_prices_go_through_it(proxy, receivers, tls, new_stores):
    pong = (
        b'HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n\r\n{"jsonrpc": "2.0", "id": 1, "result": {}}'
    )
    mcp, hook, prices = receivers(pong), receivers(tls=tls), receivers(404)
    with Upstream() as upstream:
        urls = {
            "openai_upstream": upstream.url.replace("127.0.0.1", "provider.example"),
            "prices_url": f"http://prices.example:{prices.port}/",
        }
        with ThreadServer(**new_stores(), **urls, allow_private_urls=True) as server:
            app = server.new_app(mcp_servers={"tools": {"url": f"http://mcp.example:{mcp.port}/"}})
            assert chat(app).json()["choices"]
            assert app.http.post("/mcp/tools", json={"jsonrpc": "2.0", "id": 1, "method": "ping"}).is_success
            channel = {"kind": "webhook", "url": f"https://hooks.example:{hook.port}/"}
            app.admin.post("/api/account/channels", json=channel).raise_for_status()
            app.trip()
            wait_until(lambda: hook.requests and prices.requests)
    hosts = {target.removeprefix("http://").partition(".")[0] for _, target in proxy.asked}
    assert hosts == {"provider", "mcp", "hooks", "prices"}


@pytest.mark.parametrize("fault, told", [("login", "answered HTTP 407"), ("down", "cannot be reached")])
def test_a_proxy_that_fails_is_named_and_costs_nothing(
    proxy, receivers, new_stores, monkeypatch, caplog, fault, told
):
    caplog.set_level(logging.DEBUG)
    login = proxy.url.rpartition("@")[0]
    wrong = (
        proxy.url.replace("ann:", "bob:") if fault == "login" else DEAD_URL.replace("http://", f"{login}@")
    )
    monkeypatch.setenv("https_proxy", wrong)
    url = f"https://hooks.example:{receivers().port}"
    with ThreadServer(**new_stores(), openai_upstream=url) as server:
        app = server.new_app(mcp_servers={"tools": {"url": url}})
        channel = app.admin.post("/api/account/channels", json={"kind": "webhook", "url": url}).json()
        answers = [
            chat(app),
            app.http.post("/mcp/tools", json={"jsonrpc": "2.0", "id": 1, "method": "ping"}),
            app.admin.post(f"/api/account/channels/{channel['id']}/test"),
        ]
        assert sum(float(row["cost_usd"]) for row in app.admin.get("/api/usage").json()["rows"]) == 0
    for answer in answers:
        assert f"The proxy in HTTPS_PROXY {told}" in answer.text
    assert PASSWORD[:5] not in caplog.text + "".join(answer.text for answer in answers)


def test_runguard_mcp_goes_through_it(app, proxy, receivers, tls):
    url, call = app.url.replace("127.0.0.1", "guard.example"), ToolCall("search", {})
    assert "ticket" in RemoteGate(url, app.key, "tools", {"X-RunGuard-Session": "s"}).check(call)
    secure = receivers(503, tls=tls)
    RemoteGate(f"https://hooks.example:{secure.port}/guard/", app.key, "tools", {}).check(call)
    assert proxy.asked == [("POST", f"{url}/api/hooks/mcp"), ("CONNECT", f"hooks.example:{secure.port}")]
    [request] = secure.requests
    assert (request.path, "proxy-authorization" in request.headers) == ("/guard/api/hooks/mcp", False)


def test_runguard_export_goes_through_it_unless_the_server_is_on_loopback(app, proxy):
    url = app.url.replace("127.0.0.1", "guard.example")
    for address in (url, app.url):
        assert "shop" in Remote({"RUNGUARD_URL": address, "RUNGUARD_KEY": app.admin_key}).export()["apps"]
    assert proxy.asked == [("GET", f"{url}/api/config")]


def chat(app):
    body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}]}
    return app.http.post("/v1/chat/completions", json=body, headers={"Authorization": "Bearer sk-test"})
