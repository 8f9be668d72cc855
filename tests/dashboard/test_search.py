import json

import pytest


def found(app, **filters):
    return [event["session_id"] for event in app.events(**filters)]


def fail_twice(app, session_id, status):
    for path in ("aardvark", "buffalo"):
        app.guard(session_id, tool_name="fetch", tool_args={"url": f"https://zoo.example/{path}"})
        answer = app.guard(session_id, results={"status_code": status, "output": f"No {path}keeper"})
    assert answer.json()["reason"] == "http_failure"


def delegate(app, session_id, worker):
    app.guard(session_id, worker="critic", tool_args="Find flaws")
    for task in ("Draft the prologue", "Add sources", "Translate into French", "Make a title"):
        answer = app.guard(
            session_id, worker=worker, tool_args=task, results={"output": f"Before {task[::-1]}"}
        )
    assert answer.json()["reason"] == "delegation"


def test_the_calls_behind_any_trip_are_searched(any_app):
    any_app.guard("http", tool_name="fetch", tool_args={"url": "https://other.example/cheetah"})
    any_app.guard("http", results={"status_code": 500})
    fail_twice(any_app, "http", 503)
    delegate(any_app, "team", "writer")
    for word in ("aardvark", "aardvarkkeeper", "buffalo"):
        assert found(any_app, q=word) == ["http"]
    for word in ("prologue", "french", "secruos"):
        assert found(any_app, q=word) == ["team"]
    assert found(any_app, q="cheetah") == found(any_app, q="flaws") == []


def test_a_short_word_is_not_found_inside_a_random_id(any_app):
    uuid, order = "7c9e6679-4503-40de-944b-e07fc1f90bad", "https://shop.example/orders/9f503ac1"
    refusal = any_app.trip(uuid, tool_args=order, run_id="call_x7Kq503Zp2mW9", customer_id="1766667503123")
    any_app.trip("ticket-15034", tool_args="badge")
    fail_twice(any_app, "http", 503)
    assert found(any_app, q="503") == ["http", "ticket-15034"]
    assert found(any_app, q="bad") == ["ticket-15034"]
    ids = (refusal["event_id"], refusal["event_id"][:8], refusal["decision_id"], uuid, uuid[-6:], "x7kq503z")
    for query in (*ids, order, order[:-4], "order"):
        assert found(any_app, q=query) == [uuid], query
    assert uuid not in found(any_app, q=refusal["event_id"][:5])


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ('"refund policy"', ["json", "spaced"]),
        ("“Refund  Policy”", ["json", "spaced"]),
        ('"refund policy" shoes', ["spaced"]),
        ('"policy refund"', []),
        ('"refund policy', ["apart", "json", "spaced"]),
        ('{"q":"refund policy"}', ["json"]),
        ('""', ["apart", "json", "spaced"]),
    ],
)
def test_a_quoted_phrase_occurs_whole(any_app, query, expected):
    any_app.trip("spaced", tool_args="our refund \n policy on shoes")
    any_app.trip("json", tool_args={"q": "refund policy"})
    any_app.trip("apart", tool_args="the policy on a refund")
    assert found(any_app, q=query) == expected


def test_filters_forgive_case_and_spaces_and_find_workers(any_app, sign_in):
    any_app.trip("Chat-1", "lookUp", "Поиск", customer_id="Acme", usage={"model": "GPT-x", "cost_usd": 0})
    any_app.trip("russian", "Поиск", "lookup")
    any_app.trip("longer", "lookup_user")
    delegate(any_app, "team", "Ghost Writer")
    for name, expected in (("Lookup", "Chat-1"), ("lookUp ", "Chat-1"), ("ПОИСК", "russian")):
        assert found(any_app, tool_name=name) == [expected]
    assert found(any_app, tool_name=" ghost writer") == found(any_app, reason="Delegation ") == ["team"]
    assert found(any_app, model="gpt-X ") == ["Chat-1"]

    admin = sign_in(any_app)
    for filters in ({"session_id": " chat-1"}, {"customer_id": "ACME "}):
        assert admin.open("/trips", **filters).texts(".cover") == ["lookUp"]
        assert found(any_app, **filters) == []  # for a program, that is another session or customer


def test_the_history_counts_the_matches_on_all_pages(any_app, sign_in, monkeypatch):
    for number in range(53):
        any_app.guard(f"s{number}", context={"tokens": 90_000})
    any_app.trip()
    admin = sign_in(any_app)

    def count(page):
        return page.all("footer")[0].texts("span")[0].partition(" ·")[0]

    first = admin.open("/trips", q="ceiling")
    assert (count(first), count(admin.open(first.link("Older")))) == ("50 of 53 trips", "3 of 53 trips")
    assert count(admin.open("/trips", q="refund")) == "1 trip"
    for module in ("history.trips.events", "dashboard.trips.search"):
        monkeypatch.setattr(f"runguard.{module}.MOST_COUNTED", 52)
    assert count(admin.open("/trips")) == "50 of more than 52 trips"


def test_text_is_found_as_it_reads_and_not_only_as_json(any_app, sign_in):
    path = r"C:\temp\report.txt"
    any_app.trip("object", tool_args={"path": path, "note": 'say "hi"\nto Zoë', "like": "50%_off"})
    any_app.trip("plain", tool_args=f"type {path}")
    any_app.trip("nested", tool_args={"body": json.dumps({"file": path, "city": "東京 🗼"})})
    any_app.trip("cut", tool_args={"path": path, "text": "word " * 200})
    any_app.trip("other", tool_args={"path": r"D:\temp\report.txt", "like": "50 is off"})
    for query in (path, f' "{path.upper()}" ', "c:\\"):
        assert found(any_app, q=query) == ["cut", "nested", "plain", "object"], query
    for query in ('say "hi"', '"say "hi"\nto ZOË"', "50%_off", "0%_"):
        assert found(any_app, q=query) == ["object"], query
    assert found(any_app, q='"東京 🗼"') == ["nested"]
    assert "nested" in sign_in(any_app).open("/trips", q=path).text


def test_a_secret_is_not_found_behind_escapes(any_app):
    secret = "Zq9hunter2Se7"
    any_app.trip(
        tool_args={"body": json.dumps({"path": "C:\\keys", "password": secret}), "a": f"\ntoken={secret}"}
    )
    assert len(found(any_app, q="C:\\keys")) == 1 and found(any_app, q=secret) == []
