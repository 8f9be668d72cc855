import contextlib

import pytest
from standardwebhooks import Webhook

from tests.alerts.receiver import Receiver
from tests.support.backends import wait_until

PATH = "/apps/shop/alerts"


@pytest.fixture
def receiver():
    with contextlib.ExitStack() as stack:
        yield lambda *answers: stack.enter_context(contextlib.closing(Receiver(*answers)))


def test_a_webhook_is_added_tested_and_removed(admin, receiver):
    hook = receiver(200)
    url = f"{hook.url}/private-path"
    page = admin.submit(admin.open(PATH), "Add Webhook", {"url": url, "name": "Audit"})
    [secret] = page.texts("pre")
    assert "private-path" not in page.response.text

    page = admin.submit(page, "Send a test")
    assert page.texts(".notice") == ["The test alert was delivered."] and secret not in page.response.text
    [request] = hook.requests
    assert Webhook(secret).verify(request.body, request.headers)
    assert "No one is told" in admin.submit(page, "Remove").text


def test_a_failed_test_says_why(admin, receiver):
    page = admin.submit(admin.open(PATH), "Add Slack", {"url": receiver(404).url})
    [notice] = admin.submit(page, "Send a test").texts(".notice")
    assert "has not arrived" in notice and "404" in notice


def test_a_wrong_field_is_explained_and_nothing_typed_is_lost(admin, receiver):
    typed = {"routing_key": "not a key", "url": receiver(202).url, "name": "On-call"}
    page = admin.submit(admin.open(PATH), "Add PagerDuty", typed)
    form = page.form("Add PagerDuty")
    assert page.status == 422 and page.texts(".problem")[0].startswith("Give the integration key")
    assert [field["name"] for field in form.all("input") if "aria-invalid" in field.attributes] == [
        "routing_key"
    ]
    assert typed.items() <= form.values().items()


def test_a_trip_shows_how_each_of_its_alerts_fared(app, admin, receiver):
    admin.submit(admin.open(PATH), "Add Slack", {"url": receiver(200).url, "name": "Team"})
    admin.submit(admin.open(PATH), "Add Webhook", {"url": receiver(*[503] * 20).url, "name": "Audit"})
    path = f"/trips/{app.trip()['event_id']}"

    def statuses():
        return sorted(admin.open(path).all(".ranking")[0].texts(".badge"))

    wait_until(lambda: statuses() == ["Delivered", "Retrying"])
    assert "503" in admin.open(path).texts(".ranking")[0]
    assert [link["href"] for table in admin.open(PATH).all("table") for link in table.all("a")] == [path] * 2


def test_a_folded_trip_says_so_and_the_summary_is_listed(app, admin, receiver):
    admin.submit(admin.open(PATH), "Add Slack", {"url": receiver().url})
    first, second, _ = [admin.open(f"/trips/{app.trip(session)['event_id']}") for session in "abc"]
    assert "folded" not in first.text and "folded into a summary of 1 trip." in second.text
    assert second.all(".ranking")[0].texts(".badge") == ["Counting"]
    [link] = [link for link in admin.open(PATH).all("table")[0].all("a") if "2 more actions" in link.text]
    assert admin.open(link["href"]).status == 200


def test_a_caps_alert_is_listed_with_its_customer_as_text(app, admin, receiver):
    admin.submit(admin.open(PATH), "Add Slack", {"url": receiver().url})
    app.set_policy(budget={"customer_monthly_usd": "5"})
    app.guard(customer_id="<b>ann</b>", usage={"cost_usd": "4.5"})
    [table] = admin.open(PATH).all("table")
    assert "A customer of shop has used 90% of their monthly cap" in table.text
    assert table.texts("bdi") == ["<b>ann</b>"]
