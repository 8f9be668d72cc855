"""Dead and paused channels in the dashboard."""

import contextlib

import pytest
from playwright.sync_api import expect

from tests.alerts.receiver import Receiver
from tests.alerts.test_api import create, deliveries
from tests.support.backends import wait_until
from tests.support.servers import ThreadServer

PATH = "/apps/shop/alerts"


@pytest.fixture
def receiver():
    with contextlib.ExitStack() as stack:
        yield lambda *answers: stack.enter_context(contextlib.closing(Receiver(*answers)))


def dead_slack(server, app, url, failures):
    channel = create(app, url, "slack", name="<b>Team</b>")
    for n in range(failures):
        app.trip(f"s{n}", f"tool{n}")
        wait_until(lambda n=n: len(deliveries(app, channel, status="failed")) > n)
        server.clock.advance(2)
    return channel


def test_a_tests_result_is_told_once_and_a_reload_shows_the_present_state(app, admin, receiver):
    channel = create(app, receiver(200, *[503] * 9).url)
    page = admin.submit(admin.open(PATH), "Send a test")
    assert page.texts(".notice") == ["The test alert was delivered."]
    app.trip()
    wait_until(lambda: deliveries(app, channel)[0]["status_code"] == 503)
    page = admin.open(str(page.url))
    assert page.texts(".notice") == [] and "Failing" in page.texts(".badge")
    assert "503" in page.texts(".problem")[0]


def test_a_pause_is_named_and_nothing_is_due_in_the_past(server, app, admin, receiver):
    create(app, receiver((429, {"Retry-After": "600"})).url)
    for _ in range(2):
        page = admin.submit(admin.open(PATH), "Send a test")
    assert "paused until" in page.texts(".notice")[0]
    server.clock.advance(12)
    page = admin.open(PATH)
    assert "Sending resumes in 9 min" in page.text and "Next attempt in 9 min" in page.text


def test_failures_are_paged_and_a_viewer_can_only_read_them(server, app, admin, sign_in, receiver):
    channel = dead_slack(server, app, receiver(404, 404, 404).url, 3)
    viewer = sign_in(url=app.url)
    viewer.sign_in(app.admin.post("/api/keys", json={"name": "Vi", "role": "viewer"}).json()["key"])
    page = viewer.open(PATH)
    assert (
        page.all(".card")[0].all("form") == page.all(".snippet") == []
        and "3 alerts never arrived" in page.text
    )
    first = viewer.open(page.link("All failures") + "&limit=2")
    second = viewer.open(first.link("Older"))
    assert [one.all("table")[0].texts(".badge") for one in (first, second)] == [["Failed"] * 2, ["Failed"]]
    assert first.all(".card")[0].all("form") == []
    assert admin.open(f"{PATH}/{channel['id']}", cursor="x").status == 422
    assert admin.open(f"{PATH}/none").status == 404


def test_a_resend_that_is_sent_twice_is_made_once(server, app, admin, receiver):
    channel = dead_slack(server, app, receiver(404, 404).url, 1)
    page = admin.open(PATH)
    for _ in range(2):
        admin.submit(page, "Retry now")
        [delivery] = wait_until(lambda: deliveries(app, channel, status="failed"))
    assert delivery["attempts"] == 2


@pytest.mark.parametrize("first", [500, (429, {"Retry-After": "600"})])
def test_an_alert_that_waits_for_its_next_try_is_retried_now(any_app, sign_in, receiver, first):
    hook, admin = receiver(first, 500), sign_in(any_app)
    channel = create(any_app, hook.url)
    any_app.trip()
    wait_until(lambda: [each for each in deliveries(any_app, channel) if each["status_code"]])
    page = admin.submit(admin.open(PATH), "Retry now")
    assert page.texts(".notice") == ["The alert has not arrived. The answer was HTTP 500."]
    page = admin.submit(page, "Retry now")
    assert page.texts(".notice") == ["The alert was delivered."] and "Retry now" not in page.text
    assert len(hook.requests) == 3


def test_a_failed_test_is_retried(app, admin, receiver):
    create(app, receiver(500).url)
    page = admin.submit(admin.open(PATH), "Send a test")
    assert page.texts(".notice") == ["The test alert has not arrived. The answer was HTTP 500."]
    assert admin.submit(page, "Retry now").texts(".notice") == ["The test alert was delivered."]


def test_the_overview_names_three_apps_and_counts_the_rest(server, sign_in, receiver):
    apps = [server.new_app(f"app{n}", account="many-dead-channels") for n in range(5)]
    url = receiver(*[404] * 5).url
    for app in apps:
        path = f"/api/apps/{app.app_id}/channels"
        app.admin.post(f"{path}/{app.admin.post(path, json={'kind': 'slack', 'url': url}).json()['id']}/test")
    admin = sign_in(apps[0])
    *named, rest = admin.open("/").texts(".notice")
    assert len(named) == 3 and "2 more apps" in rest
    [own] = admin.open("/", app_id="app4").texts(".notice")
    assert own.startswith("An alert channel of app4 is dead")


def test_from_the_overview_to_a_resend(server, app, page, receiver):
    slack = receiver(404, 404, 404)
    channel = dead_slack(server, app, slack.url, 3)
    page.on("dialog", lambda dialog: dialog.accept())
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("An alert channel of shop is dead: Slack, <b>Team</b>.")
    page.get_by_role("link", name="Open its alerts").click()
    page.get_by_role("link", name="All failures").click()
    page.get_by_role("button", name="Retry now").first.click()
    expect(page.get_by_role("status")).to_contain_text("The alert was delivered.")
    page.get_by_role("button", name="Resend 2 failed alerts").click()
    wait_until(lambda: len(deliveries(app, channel, status="delivered")) == 3)
    page.goto("/")
    expect(page.get_by_role("alert")).to_have_count(0)
    assert len(slack.requests) == 6


def test_the_pages_work_under_a_path_prefix(tmp_path, sign_in, receiver):
    with ThreadServer(
        data_dir=tmp_path, allow_private_urls=True, public_url="http://127.0.0.1/guard"
    ) as server:
        app = server.new_app()
        channel = dead_slack(server, app, receiver(404).url, 1)
        admin = sign_in(url=app.url)
        overview = admin.sign_in(app.admin_key, "/guard/")
        alerts = admin.open(overview.link("Open its alerts"))
        failures = admin.open(alerts.link("All failures"))
        for page in (overview, alerts, failures):
            addresses = [a["href"] for a in page.all("a")] + [form["action"] for form in page.all("form")]
            assert [
                one for one in addresses if not one.startswith(("/guard/", "#")) or "/guard/guard" in one
            ] == []
        tested = admin.submit(alerts, "Send a test")
        assert tested.texts(".notice") == ["The test alert was delivered."]
        assert admin.open(str(tested.url)).texts(".notice") == []
        assert admin.submit(failures, "Retry now").url.path == f"/guard{PATH}/{channel['id']}"


def test_a_trip_says_why_it_has_no_alert(app, admin, receiver):
    channel = create(app, receiver(200, 410).url)
    told = app.trip("first", "read")["event_id"]
    wait_until(lambda: deliveries(app, channel, status="delivered"))
    app.trip("second", "write")
    wait_until(lambda: deliveries(app, channel, status="failed"))
    page = admin.open(f"/trips/{app.trip('third')['event_id']}")
    assert "410 Gone" in page.texts(".notice")[0] and "Set up alerts" not in page.text
    admin.submit(admin.open(PATH), "Remove")
    assert "None is on record. Removing a channel" in admin.open(f"/trips/{told}").text
