"""Setting and reading one customer's own caps, and how servers learn of them."""

from decimal import Decimal

import pytest
from sqlalchemy import delete, update

from runguard.accounts import cap_cache as customer_caps
from runguard.accounts import customer_caps as stored
from runguard.accounts.customer_caps import Caps
from tests.support.backends import wait_until
from tests.support.customers import customer_path, set_caps
from tests.support.servers import ThreadServer

ODD_IDS = ["a/b/../c", "zoë 😀", "two\nlines", "50%25?x=1#y", "<b>'; --", "=1+1", "policy"]
LIST = "/api/apps/shop/customers"


def in_memory(server, app):
    return dict(server.services.customer_caps.of(server.services.keys.known(app.key).app.uid))


def test_a_put_replaces_both_caps(server, app):
    def shown():
        return app.admin.get(customer_path(app, "acme")).json()

    unset = {"customer_id": "acme", "daily_usd": None, "monthly_usd": None}
    assert shown() == unset
    both = unset | {"daily_usd": "0.1", "monthly_usd": "30"}
    assert set_caps(app, "acme", daily_usd=0.1, monthly_usd="30.00") == shown() == both
    assert set_caps(app, "acme", monthlyUsd=0) == shown() == unset | {"monthly_usd": "0"}
    assert set_caps(app, "acme", daily_usd=None, monthly_usd=None) == shown() == unset
    assert (app.admin.get(LIST).json()["customers"], in_memory(server, app)) == ([], {})


def test_the_list_pages_through_ids_of_any_text(server, app):
    for customer_id in ODD_IDS:
        assert set_caps(app, customer_id, daily_usd=1)["customer_id"] == customer_id
    set_caps(server.new_app(), "of another app", daily_usd=1)
    pages = [app.admin.get(LIST, params={"limit": 1}).json()]
    while cursor := pages[-1]["next_cursor"]:
        pages.append(app.admin.get(LIST, params={"limit": 1, "cursor": cursor}).json())
    assert sorted(page["customers"][0]["customer_id"] for page in pages) == sorted(ODD_IDS)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *(("daily_usd", value) for value in (-1, "€5", "NaN", True, [1], "{{cap}}")),
        ("monthly_usd", 1e30),
        ("dayly_usd", 5),
    ],
)
def test_a_bad_amount_is_named_and_changes_nothing(app, field, value):
    before = set_caps(app, "acme", daily_usd=2)
    answer = app.admin.put(customer_path(app, "acme"), json={field: value})
    assert (answer.status_code, answer.json()["detail"].partition(":")[0]) == (422, field)
    assert app.admin.get(customer_path(app, "acme")).json() == before


def test_a_bad_id_cursor_app_or_key_is_refused(app):
    for customer_id in ("", " ", "x" * 257, "{{user.id}}"):
        answer = app.admin.put(customer_path(app, customer_id), json={"daily_usd": 1})
        assert (answer.status_code, answer.json()["detail"].partition(":")[0]) == (422, "customer_id")
    assert app.admin.get(LIST, params={"cursor": "é!"}).json()["detail"].startswith("cursor:")
    assert app.admin.put("/api/apps/other/customers/acme", json={}).status_code == 404
    assert app.http.put(customer_path(app, "acme"), json={}).status_code == 403


def test_other_servers_follow_and_a_new_one_starts_with_all(stores, monkeypatch):
    monkeypatch.setattr(customer_caps, "_CHANGES_AT_A_TIME", 2)
    with ThreadServer(**stores) as first:
        app = first.new_app()
        for name in "abcde":
            set_caps(app, name, daily_usd=1)
        with ThreadServer(**stores) as second:
            assert in_memory(second, app) == dict.fromkeys("abcde", Caps(Decimal(1)))
            set_caps(app, "a")
            set_caps(app, "b", monthly_usd=7)
            expected = dict.fromkeys("cde", Caps(Decimal(1))) | {"b": Caps(None, Decimal(7))}
            assert in_memory(first, app) == expected
            wait_until(lambda: in_memory(second, app) == expected)


def test_a_database_restored_from_a_backup_is_read_anew(stores):
    def restore(connection):
        connection.execute(delete(stored.customer_caps).where(stored.customer_caps.c.revision > 1))
        connection.execute(update(stored.caps_revision).values(revision=1))

    with ThreadServer(**stores) as server:
        app = server.new_app()
        for name in "ab":
            set_caps(app, name, daily_usd=1)
        server.run(server.services.database.write(restore))
        wait_until(lambda: list(in_memory(server, app)) == ["a"])
