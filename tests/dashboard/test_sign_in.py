import pytest

from runguard.accounts import queries as accounts
from runguard.accounts.logins import LOGIN_SECONDS
from runguard.dashboard.routes import PAGES
from tests.dashboard.visitor import Page
from tests.support.servers import ThreadServer

PRIVATE = [page for page in PAGES if not page.public]


def path_of(page):
    return page.path.format(app_id="shop", id="0", upstream="openai")


def login_cookie(page):
    return page.response.history[0].headers["set-cookie"]


def test_every_page_needs_a_sign_in_and_a_key_in_a_header_is_none(app):
    for page in PRIVATE:
        answer = app.admin.request(page.method, path_of(page))
        assert (answer.status_code, answer.headers["location"].partition("?")[0]) == (303, "/sign-in"), (
            page.path
        )


def test_the_cookie_is_http_only_and_holds_nothing_of_the_key(app, sign_in):
    cookie = login_cookie(sign_in(url=app.url).sign_in(f"  {app.admin_key}\n"))
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and "Secure" not in cookie
    assert app.admin_key[4:16] not in cookie and accounts.hash_key(app.admin_key)[:12] not in cookie


@pytest.mark.parametrize("header", [{"Origin": "https://guard.example.com"}, {"X-Forwarded-Proto": "https"}])
def test_the_cookie_is_secure_behind_a_proxy_that_ends_tls(app, sign_in, header):
    visitor = sign_in(url=app.url)
    visitor.http.headers.update(header)
    assert "Secure" in login_cookie(visitor.sign_in(app.admin_key))


def test_the_cookie_is_secure_when_the_public_url_is_https(new_stores, sign_in):
    with ThreadServer(**new_stores(), public_url="https://guard.example.com") as server:
        assert "Secure" in login_cookie(sign_in(url=server.url).sign_in(server.new_app().admin_key))


def test_a_wrong_key_is_explained_and_not_echoed(app, sign_in):
    visitor = sign_in(url=app.url)
    for key, problem in ((app.key, "That is a guard key"), ("rga_wrong", "unknown or revoked")):
        page = visitor.sign_in(key)
        assert page.status == 403 and problem in page.texts(".problem")[0] and key not in page.response.text
    assert visitor.open("/").url.path == "/sign-in"


def test_the_link_in_an_alert_leads_to_its_trip_even_after_a_wrong_key(app, sign_in):
    path, visitor = f"/trips/{app.trip()['event_id']}", sign_in(url=app.url)
    page = visitor.submit(visitor.sign_in("rga_wrong", path), "Sign in", {"key": app.admin_key})
    assert (page.status, page.url.path) == (200, path)


def test_a_search_survives_the_sign_in(app, sign_in):
    page = sign_in(url=app.url).sign_in(app.admin_key, "/trips?q=%E9%80%80+a%26b&shadow=false")
    assert dict(page.url.params) == {"q": "退 a&b", "shadow": "false"}


def test_sign_in_never_leads_to_another_site(app, sign_in):
    visitor = sign_in(url=app.url)
    visitor.http.follow_redirects = False
    for place in (
        "//example.com",
        "/\\example.com",
        "/\t/example.com",
        "https://example.com",
        "javascript:1",
    ):
        page = visitor.submit(visitor.open("/sign-in", next=place), "Sign in", {"key": app.admin_key})
        assert page.response.headers["location"] == "/"


def test_a_sign_in_holds_on_every_server_until_sign_out_or_revocation(stores, sign_in):
    with ThreadServer(**stores) as one, ThreadServer(**stores) as other:
        app = one.new_app()
        leaver, stayer, elsewhere = sign_in(app), sign_in(app), sign_in(url=other.url)

        elsewhere.http.cookies = leaver.http.cookies
        assert (
            elsewhere.submit(leaver.open("/apps"), "Create app", {"app_id": "new"}).url.path
            == "/apps/new/keys"
        )
        assert "signed out" in leaver.submit(leaver.open("/apps/new/keys"), "Sign out").text
        assert elsewhere.open("/").url.path == "/sign-in"

        elsewhere.http.cookies = stayer.http.cookies
        assert elsewhere.open("/").url.path == "/"
        key_id = one.services.keys.known(app.admin_key).key_id
        one.run(one.services.keys.change(accounts.revoke_key, key_id, one.clock()))
        assert elsewhere.open("/").url.path == "/sign-in"


def test_a_sign_in_expires(server, admin):
    server.clock.advance(LOGIN_SECONDS - 3600)
    assert admin.open("/").url.path == "/"
    server.clock.advance(3600)
    assert admin.open("/").url.path == "/sign-in"


def test_every_form_needs_this_sign_ins_own_token(app, admin, sign_in):
    someone_elses = sign_in(app).open("/").form("Sign out").values()
    for page in PAGES:
        if page.method == "POST":
            for fields in ({}, {"csrf": "é"}, someone_elses):
                answer = admin.http.post(path_of(page), data=fields | {"key": app.admin_key})
                assert Page(answer).texts("h1") == ["That form has expired"], page.path


def test_a_form_from_another_site_is_refused(admin):
    page = admin.open("/apps")
    admin.http.headers["Sec-Fetch-Site"] = "same-site"
    assert admin.submit(page, "Create app", {"app_id": "new"}).status == 403


@pytest.mark.parametrize("path", ["/", "/sign-in", "/trips/missing", "/trips.csv"])
def test_answers_carry_a_strict_policy(admin, path):
    headers = admin.http.get(path).headers
    policy = headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    assert (headers["cache-control"], headers["x-content-type-options"]) == ("no-store", "nosniff")
