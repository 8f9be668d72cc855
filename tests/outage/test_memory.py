"""When an outage fills the memory, the app that filled it loses something, and spend goes last."""

from prometheus_client import REGISTRY

from runguard.lib.fair_cache import FairCache
from tests.outage.conftest import CALL, CAPS, frozen, usage_by_customer
from tests.outage.test_deciding import halt


def dropped():
    kinds = ("sessions", "trips", "spend_details", "spend")
    return {
        what: REGISTRY.get_sample_value("runguard_outage_dropped_total", {"what": what}) for what in kinds
    }


def grown(before):
    return {what for what, count in dropped().items() if count > before[what]}


def test_a_flood_of_sessions_costs_only_its_own_apps_idle_ones(servers, redis, monkeypatch, caplog):
    monkeypatch.setattr(servers[0].services.guard.fallback.backlogs, "most_bytes", 200_000)
    quiet, flooding, before = servers[0].new_app(), servers[0].new_app(budget=CAPS), dropped()
    with frozen(redis, *servers):
        quiet.guard(**CALL), quiet.guard(**CALL)
        halt(flooding)
        for number in range(200):
            flooding.guard(f"s{number}", usage={"cost_usd": "0.25"}, customer_id="ann")
        assert quiet.guard(**CALL).status_code == 409
        assert flooding.guard(tool_name="anything").json()["halt"]

    assert grown(before) == {"sessions"}
    assert "sessions are being dropped" in caplog.text
    assert (usage_by_customer(flooding), len(flooding.events())) == ({"ann": 50}, 1)
    left = flooding.guard("new", tool_name="t", customer_id="ann").json()["budget"]
    assert (left["app_remaining_usd"], left["customer_remaining_usd"]) == ("50", "50")


def test_trips_and_names_go_before_any_dollar(servers, redis, monkeypatch):
    monkeypatch.setattr(servers[0].services.guard.fallback.backlogs, "most_bytes", 30_000)
    app, before = servers[0].new_app(), dropped()
    with frozen(redis, *servers):
        for number in range(150):
            app.guard(f"s{number}", usage={"cost_usd": 1}, customer_id=f"c{number}", call_count=501)

    assert grown(before) == {"sessions", "trips", "spend_details"}
    assert len(app.events(limit=200)) + dropped()["trips"] - before["trips"] == 150
    assert sum(usage_by_customer(app).values()) == 150


def test_no_app_pushes_the_others_out_of_the_cache():
    cache = FairCache(100_000)
    cache.put("quiet:session", "kept", 1000)
    for number in range(1000):
        cache.put(f"busy:{number}", number, 1000)
    assert (cache.get("quiet:session"), cache.get("busy:0"), cache.get("busy:999")) == ("kept", None, 999)
    assert sum(cache.get(f"busy:{number}") is not None for number in range(1000)) < 100
