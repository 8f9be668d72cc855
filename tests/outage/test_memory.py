"""When an outage of both stores fills the memory, spend goes last."""

from prometheus_client import REGISTRY

from runguard.state.base import StoreUnavailableError
from tests.outage.support import CALL, CAPS, becomes, charge, halt, is_halted, money_left
from tests.support.customers import spend_by_customer
from tests.support.servers import ThreadServer


def dropped(what):
    return REGISTRY.get_sample_value("runguard_outage_dropped_total", {"what": what})


def test_a_flood_of_sessions_costs_no_halt_no_dollar_and_no_other_accounts_loop(site, monkeypatch):
    monkeypatch.setattr("runguard.state.failover._MEMORY_BYTES", 100_000)
    server = site.servers[0]
    quiet, flooding = server.new_app(), server.new_app(budget=CAPS)
    with site.without(site.postgres, site.redis):
        quiet.guard(**CALL), quiet.guard(**CALL)
        halt(flooding, "halted")
        for number in range(200):
            charge(flooding, "0.25", session_id=f"s{number}")
        server.run(server.services.state.limit_memory())
        assert quiet.guard(**CALL).status_code == 409
        assert is_halted(flooding, "halted")

    becomes(lambda: (spend_by_customer(flooding), len(flooding.events())), ({"ann": 50}, 1))
    assert money_left(flooding) == [100, 50, 50]


def test_trips_go_before_any_dollar_and_each_loss_is_counted(site, monkeypatch):
    monkeypatch.setattr("runguard.state.sync._MOST_WITHOUT_MONEY", 10)
    monkeypatch.setattr("runguard.state.sync._MOST_UNSAVED", 30)
    (app, _), before = site.new_app(), {what: dropped(what) for what in ("trips", "spend")}
    with site.without(site.postgres, site.redis):
        for number in range(10):
            app.trip(f"loop {number}")
        for number in range(30):
            charge(app, 1, session_id=f"s{number}")

    assert dropped("trips") > before["trips"]
    assert dropped("spend") - before["spend"] == 10
    becomes(lambda: spend_by_customer(app), {"ann": 20})


def test_a_halt_that_memory_has_not_seen_holds_afterwards(tmp_path, monkeypatch):
    with ThreadServer(data_dir=tmp_path) as server:
        app, state = server.new_app(), server.services.state
        halt(app, run_id="halted", customer_id="ann")
        state.cache.records.clear()  # as on another worker
        with monkeypatch.context() as patch:
            patch.setattr(state.sql._lane, "fault", StoreUnavailableError("The database is away."))
            assert app.guard(run_id="other", customer_id="ann", **CALL).json()["local"]
        assert is_halted(app, run_id="halted")
