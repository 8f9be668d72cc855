"""Single sign-on, against a small provider that is strict about PKCE and can send bad answers."""

import base64
import contextlib
import json
import select
import socket
import socketserver
import ssl
import subprocess
import sys
import threading

import httpx
import pytest
from joserfc import jwt
from joserfc.jwk import OctKey

from runguard.accounts.logins import PERSON_LOGIN_SECONDS
from runguard.settings import DISCOVERY_PATH
from tests.dashboard.reverse_proxy import ReverseProxy
from tests.dashboard.small_provider import SECRET, SmallProvider, new_key
from tests.support.certificates import write_certificates
from tests.support.servers import DEAD_URL, ProcessServer, ThreadServer, environment, run_cli

LINK = "Sign in with single sign-on"


@pytest.fixture(scope="module")
def _site(new_stores):
    with SmallProvider() as provider, ThreadServer(**new_stores(), **provider.settings) as server:
        yield provider, server


@pytest.fixture
def provider(_site):
    _site[0].reset()
    return _site[0]


@pytest.fixture
def site(_site, provider):
    _site[1].clock.offset = 0
    return _site[1]


@pytest.fixture
def visitor(site, sign_in):
    return sign_in(url=site.url)


def sign_on(visitor, path="/"):
    return visitor.open(visitor.open(path).link(LINK))


def way_back(visitor):
    """The address at which the provider would send the visitor back."""
    there = visitor.http.get("/sign-on", follow_redirects=False).headers["location"]
    return visitor.http.get(there, follow_redirects=False).headers["location"]


def who(visitor):
    return visitor.open("/apps").texts(".who")


def assert_refused(visitor, page, status, said):
    assert (page.status, who(visitor)) == (status, [])
    assert said in page.texts(".notice")[0]
    assert page.link(LINK) and page.form("Sign in")


def test_servers_share_a_sign_on_until_their_roles_differ(provider, stores, sign_in):
    with (
        ThreadServer(**stores, **provider.settings) as first,
        ThreadServer(**stores, **provider.settings, public_url=first.url) as second,
        ThreadServer(**stores, **provider.settings | {"oidc_roles": "platform=viewer"}) as changed,
        ThreadServer(**stores) as without,
        ReverseProxy() as balancer,
    ):
        visitor = sign_in(url=balancer.url)
        balancer.mount("", first.url)
        back = way_back(visitor)
        balancer.mount("", second.url)
        assert visitor.open(back).texts("h1") == ["Overview"]
        balancer.mount("", first.url)
        visitor.submit(visitor.open("/apps"), "Create app", {"app_id": "billing"})

        admin = first.new_app(account="default").admin
        (entry,) = admin.get("/api/audit", params={"actor": "ann@example.com"}).json()["entries"]
        assert (entry["action"], entry["app_id"], entry["actor_key_id"]) == ("app.created", "billing", None)
        assert len(admin.get("/api/keys").json()["keys"]) == 1

        balancer.mount("", without.url)
        assert who(visitor) == [] and "not set up" in visitor.open("/sign-on").text
        balancer.mount("", changed.url)
        assert who(visitor) == []
        assert sign_on(visitor).texts(".who") == ["ann@example.com viewer"]


@pytest.mark.parametrize(
    ("claims", "shown"),
    [
        ({"groups": ["staff", "platform", "on-call"]}, "ann@example.com admin"),
        ({"groups": ["sales", 7, {}, "on-call", "staff"]}, "ann@example.com operator"),
        ({"groups": "staff"}, "ann@example.com viewer"),
        ({"email_verified": False, "preferred_username": "<b>ann\0</b>"}, "<b>ann</b> admin"),
        ({"email": None}, "ann admin"),
    ],
)
def test_the_claims_give_a_name_and_the_highest_role(provider, visitor, claims, shown):
    provider.claims = claims
    assert sign_on(visitor).texts(".who") == [shown]


def test_a_role_limits_a_person_as_it_does_a_key(provider, visitor):
    provider.claims = {"groups": ["on-call"]}
    sign_on(visitor)
    page = visitor.post("/apps", app_id="new")
    assert page.status == 403 and "Your groups give you the role operator" in page.text


@pytest.mark.parametrize(
    ("groups", "said"),
    [
        (["sales", "Platform", "<i>"], "none of your groups (sales, Platform, <i>) has a role"),
        ([], "named no groups"),
        (None, "named no groups in the claim “groups”"),
    ],
)
def test_a_person_in_no_mapped_group_is_told_why(provider, visitor, groups, said):
    provider.claims = {"groups": groups}
    assert_refused(visitor, sign_on(visitor), 403, said)


def test_groups_may_come_from_userinfo_but_only_for_the_same_person(provider, visitor):
    provider.claims, provider.userinfo = {"groups": None}, {"sub": "bob", "groups": ["staff"]}
    assert_refused(visitor, sign_on(visitor), 403, "refused")
    provider.userinfo["sub"] = "ann"
    assert sign_on(visitor).texts(".who") == ["ann@example.com viewer"]


def test_the_request_follows_what_the_provider_supports(provider, visitor):
    way_back(visitor)
    provider.key = new_key("rotated")
    provider.metadata = {
        "issuer": f"{provider.url}/",
        "scopes_supported": ["openid", "groups"],
        "token_endpoint_auth_methods_supported": ["client_secret_post"],
    }
    provider.claims = {"iss": f"{provider.url}/"}
    back = way_back(visitor)
    scopes = [request["scope"] for request in provider.requests.values()]
    assert scopes == ["openid email profile", "openid email profile groups"]
    assert visitor.open(back).texts(".who") == ["ann@example.com admin"]


@pytest.mark.parametrize(
    "claims",
    [
        *({name: value} for name in ("iss", "aud", "nonce") for value in ("other", None)),
        {"exp": 1_000_000},
        {"exp": None},
        {"sub": None},
    ],
    ids=str,
)
def test_a_token_with_a_wrong_claim_is_refused(provider, visitor, claims):
    provider.claims = claims
    assert_refused(visitor, sign_on(visitor), 403, "ID token is not valid")


def unsigned(claims):
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims))
    return "".join(base64.urlsafe_b64encode(part).decode().rstrip("=") + "." for part in parts)


@pytest.mark.parametrize(
    "sign",
    [
        lambda claims: jwt.encode({"alg": "ES256", "kid": "one"}, claims, new_key()),
        lambda claims: jwt.encode({"alg": "ES256", "kid": "two"}, claims, new_key("two")),
        lambda claims: jwt.encode({"alg": "HS256", "kid": "one"}, claims, OctKey.import_key(SECRET * 2)),
        unsigned,
        lambda claims: "not.a.token",
        lambda claims: None,
    ],
    ids=["another key", "unknown key", "symmetric", "unsigned", "garbage", "absent"],
)
def test_a_token_that_the_provider_did_not_sign_is_refused(provider, visitor, sign):
    provider.sign = sign
    page = sign_on(visitor)
    assert page.status in (403, 502) and "ID token" in page.texts(".notice")[0] and who(visitor) == []


def test_a_code_is_good_only_with_the_verifier_of_the_browser_that_asked(site, visitor, sign_in):
    other = sign_in(url=site.url)
    mine, theirs = httpx.URL(way_back(visitor)), httpx.URL(way_back(other))
    assert_refused(other, other.open(mine), 403, "began in another browser")
    swapped = theirs.copy_set_param("code", mine.params["code"])
    assert_refused(other, other.open(swapped), 403, "invalid_grant")


def test_two_tabs_sign_on_at_once_and_each_way_back_works_once(visitor):
    ways = [way_back(visitor), way_back(visitor)]
    assert [visitor.open(way).status for way in [*ways, *ways]] == [200, 200, 403, 403]
    assert who(visitor) == ["ann@example.com admin"]


def test_a_person_who_declines_is_told_so(visitor):
    back = httpx.URL(way_back(visitor)).copy_remove_param("code").copy_set_param("error", "access_denied")
    assert_refused(visitor, visitor.open(back), 403, "You declined")


@pytest.mark.parametrize(
    ("path", "answer", "status", "said"),
    [
        (DISCOVERY_PATH, (503, "down"), 503, "not answering (status 503)"),
        (DISCOVERY_PATH, (404, ""), 502, "Check RUNGUARD_OIDC_ISSUER"),
        (DISCOVERY_PATH, (200, "<html>"), 502, "cannot be read"),
        (DISCOVERY_PATH, (200, []), 502, "cannot be read"),
        (DISCOVERY_PATH, (200, {"issuer": DEAD_URL}), 502, "names another issuer"),
        ("/token", (500, "down"), 503, "not answering"),
        ("/token", (401, {"error": "invalid_client"}), 403, "RUNGUARD_OIDC_CLIENT_SECRET"),
        ("/jwks", (200, {}), 502, "cannot be read"),
    ],
)
def test_a_provider_that_fails_gives_a_clear_page(provider, visitor, path, answer, status, said):
    provider.answers = {path: answer}
    assert_refused(visitor, sign_on(visitor), status, said)


def test_a_key_signs_in_while_the_provider_is_down(provider, new_stores, sign_in):
    with ThreadServer(**new_stores(), **provider.settings | {"oidc_issuer": DEAD_URL}) as server:
        visitor = sign_in(url=server.url)
        page = sign_on(visitor, "/apps")
        assert_refused(visitor, page, 503, "not answering (no connection)")
        assert visitor.submit(page, "Sign in", {"key": server.new_app().admin_key}).url.path == "/apps"


def test_people_join_only_the_named_account_by_the_named_claim(provider, new_stores, sign_in):
    provider.claims = {"roles": ["staff"]}
    with ThreadServer(
        **new_stores(), **provider.settings, oidc_account="acme", oidc_groups_claim="roles"
    ) as server:
        server.new_app("private", "default")
        visitor = sign_in(url=server.url)
        assert_refused(visitor, sign_on(visitor), 503, "RUNGUARD_OIDC_ACCOUNT")
        server.new_app("billing", "acme")
        page = sign_on(visitor, "/apps")
        assert page.texts(".who") == ["ann@example.com viewer"]
        assert "billing" in page.text and "private" not in page.text


@pytest.mark.parametrize(
    ("asked", "reached"),
    [
        ("/trips?q=a+b", "/trips?q=a+b"),
        ("/trips?q=" + "a" * 4000, "/"),
        *((elsewhere, "/") for elsewhere in (DEAD_URL, DEAD_URL[5:], "/\\" + DEAD_URL[7:], "/../x")),
    ],
    ids=range(6),
)
def test_it_returns_only_to_a_page_of_ours(site, visitor, asked, reached):
    assert visitor.open("/sign-on", next=asked).url == site.url + reached


@pytest.mark.parametrize("strips", [False, True])
def test_it_works_under_a_path_prefix(site, sign_in, strips):
    with ReverseProxy() as proxy:
        proxy.mount("/guard", site.url, strips, {"X-Forwarded-Prefix": "/guard"})
        page = sign_on(sign_in(url=proxy.url), "/guard/apps")
        assert (page.url, page.texts("h1"), proxy.strays) == (f"{proxy.url}/guard/apps", ["Apps"], [])


def test_behind_tls_the_way_back_is_https_and_the_cookie_is_secure(visitor):
    answer = visitor.http.get("/sign-on", headers={"X-Forwarded-Proto": "https"}, follow_redirects=False)
    assert httpx.URL(answer.headers["location"]).params["redirect_uri"].startswith("https://")
    assert "Secure" in answer.headers["set-cookie"] and "HttpOnly" in answer.headers["set-cookie"]


def test_after_an_hour_the_provider_is_asked_again(provider, site, visitor):
    def renew():
        site.clock.advance(PERSON_LOGIN_SECONDS)
        page = visitor.open("/apps")
        assert page.url.path == "/sign-in"
        return visitor.open(page.response.headers["refresh"].removeprefix("0; url="))

    sign_on(visitor)
    provider.claims = {"groups": ["staff"]}
    page = renew()
    assert (page.url.path, page.texts(".who")) == ("/apps", ["ann@example.com viewer"])
    provider.claims = {"groups": ["sales"]}
    assert_refused(visitor, page := renew(), 403, "none of your groups")
    assert "refresh" not in page.response.headers


@pytest.mark.parametrize("seconds", [0, PERSON_LOGIN_SECONDS])
def test_nothing_renews_a_login_after_signing_out(site, visitor, seconds):
    page = sign_on(visitor)
    site.clock.advance(seconds)
    for after in (visitor.submit(page, "Sign out"), visitor.open("/")):
        assert after.url.path == "/sign-in" and "refresh" not in after.response.headers


def test_a_form_outlives_its_login(site, visitor):
    page = sign_on(visitor, "/apps")
    site.clock.advance(PERSON_LOGIN_SECONDS)
    held = visitor.submit(page, "Create app", {"app_id": "typed-slowly"})
    visitor.open(held.link(LINK))  # in another tab
    visitor.submit(visitor.submit(held, "Send my form again"), "Send it now")
    assert "typed-slowly" in visitor.open("/apps").text


class Tunnel(socketserver.BaseRequestHandler):
    """An HTTPS proxy that leads to the provider and nowhere else."""

    def handle(self):
        self.server.asked.append(self.request.recv(4096).split()[1].decode())
        with socket.create_connection(self.server.target) as far, contextlib.suppress(OSError):
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while data := (ready := select.select([self.request, far], [], [])[0][0]).recv(65536):
                (far if ready is self.request else self.request).sendall(data)


def test_workers_reach_the_provider_through_the_proxy_and_log_no_secret(tmp_path, monkeypatch, sign_in):
    authority, *chain = write_certificates(tmp_path, with_address=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*chain)
    with SmallProvider(tls) as provider, socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        proxy.asked, proxy.target = [], provider.server_address
        threading.Thread(target=proxy.serve_forever, args=[0.02], daemon=True).start()
        for name in ("https_proxy", "no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{proxy.server_address[1]}")
        monkeypatch.setenv("SSL_CERT_FILE", str(authority))
        with ProcessServer(
            "--workers", "2", data_dir=tmp_path, log_level="debug", **provider.settings
        ) as server:
            visitor = sign_in(url=server.url)
            visitor.http.headers["Connection"] = "close"
            pages = [sign_on(visitor, "/apps")]
            assert "demo" in pages[0].text
            provider.claims = {"aud": "other"}
            pages.append(visitor.open("/sign-on"))
            provider.answers["/token"] = (
                400,
                {"error": "invalid_grant", "error_description": str(provider.secrets)},
            )
            pages.append(visitor.open("/sign-on"))
            written = server.log + server.stdout + "".join(page.response.text for page in pages)
        proxy.shutdown()
    assert set(proxy.asked) == {provider.url.removeprefix("https://")}
    assert "ann@example.com" in server.log and server.log.count("A sign-on failed") == 2
    assert [secret for secret in provider.secrets if secret in written] == []


def test_a_server_that_is_half_set_up_does_not_start(tmp_path):
    result = run_cli("serve", data_dir=tmp_path, oidc_issuer=DEAD_URL, oidc_client_secret=SECRET)
    assert result.returncode != 0 and "Traceback" not in result.stderr and SECRET not in result.stderr
    assert "Set RUNGUARD_OIDC_CLIENT_ID and RUNGUARD_OIDC_ROLES" in result.stderr


def test_a_server_without_sign_on_does_not_load_its_libraries(tmp_path):
    code = (
        "import sys; from runguard import app, services, settings; "
        "app.create_app(services.Services(settings.load_settings())); "
        "print({'authlib', 'joserfc'} & set(sys.modules))"
    )
    loaded = subprocess.check_output(
        [sys.executable, "-c", code], env=environment(data_dir=tmp_path), text=True
    )
    assert loaded == "set()\n"
