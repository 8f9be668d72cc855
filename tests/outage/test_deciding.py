"""While the state store is away, decisions go on from what is known."""

from decimal import Decimal

import pytest

from runguard.client import RunGuard, Tripped, Unavailable
from runguard.state.base import StoreBusyError
from tests.faults.support import another_app, is_checked
from tests.outage.support import CALL, CAPS, assert_spent, charge, halt, is_halted
from tests.support.backends import redis_cluster, wait_until
from tests.support.outages import full_disk, locked
from tests.support.servers import IMPATIENT, ProcessServer, ThreadServer


def test_every_halted_run_stays_halted_and_a_loop_goes_on(site):
    app = site.servers[0].new_app()
    halt(app, run_id="first")
    assert [app.guard(run_id="second", **CALL).status_code for _ in range(2)] == [200, 200]
    app.guard(run_id="third", tool_name="other")

    with site.without(site.redis):
        halted = app.guard(run_id="first", tool_name="anything").json()
        looping = app.guard(run_id="second", **CALL)
        healthy = app.guard(run_id="third", tool_name="another").json()

    assert (halted["halt"], halted["degraded"], halted["local"]) == (True, True, True)
    assert (looping.status_code, looping.json()["reason"]) == (409, "spiral")
    assert (healthy["allowed"], healthy["degraded"], healthy["checks"]["spiral"]) == (True, True, "passed")


def test_caps_go_on_from_the_last_totals(site):
    app = site.servers[0].new_app(budget={"app_daily_usd": 10, "customer_daily_usd": 4})
    app.guard("a", usage={"cost_usd": 3}, customer_id="ann")
    hold_id = app.guard("b", reserve_usd=5).json()["hold_id"]

    with site.without(site.redis):
        assert app.guard("c", reserve_usd=3).json()["retryable"]
        app.guard("b", usage={"cost_usd": 1, "hold_id": hold_id})
        assert (
            app.guard("d", reserve_usd=2, customer_id="ann").json()["evidence"]["limit"]
            == "customer_daily_usd"
        )
        assert app.guard("e", usage={"cost_usd": 5}).json()["budget"]["app_remaining_usd"] == "1"

    assert app.guard("f", tool_name="t").json()["budget"]["app_remaining_usd"] == "1"


@pytest.mark.parametrize(
    ("setting", "override", "expected"),
    [
        ("allow", "local", "local"),
        ("local", "deny", "deny"),
        ("local", "allow", "local"),
        ("deny", "local", "deny"),
    ],
)
def test_overrides_only_tighten(site, setting, override, expected):
    app = site.servers[0].new_app(on_store_failure=setting)
    with site.without(site.redis):
        answer = app.guard(**CALL, overrides={"on_store_failure": override})
    assert (answer.status_code, answer.json().get("local")) == {"local": (200, True), "deny": (503, None)}[
        expected
    ]


@pytest.mark.parametrize("policy", ["local", "allow", "deny"])
def test_usage_of_a_stopped_session_is_kept(site, policy):
    app, _ = site.new_app(budget=CAPS, on_store_failure=policy)
    app.admin.post("/api/sessions/s/stop", params={"app_id": app.app_id}).raise_for_status()
    with site.without(site.redis):
        answer = charge(app, 2, **CALL)
    assert (answer.status_code, answer.json()["reason"]) == (409, "stopped")
    assert_spent(app, 2)


def test_usage_of_a_stopped_session_is_kept_when_the_store_is_busy(site, monkeypatch):
    async def busy(*_):
        raise StoreBusyError

    app, _ = site.new_app(budget=CAPS)
    app.admin.post("/api/sessions/s/stop", params={"app_id": app.app_id}).raise_for_status()
    with monkeypatch.context() as patch:
        patch.setattr(site.servers[0].services.state.redis, "commit", busy)
        answer = charge(app, 2, **CALL)
    assert (answer.status_code, answer.json()["reason"]) == (409, "stopped")
    assert_spent(app, 2)


def test_servers_catch_a_loop_together(site):
    app, other = site.new_app()
    with site.without(site.redis):
        assert [door.guard(**CALL).status_code for door in (app, other, app)] == [200, 200, 409]
        halt(other, "looping")
        assert is_halted(app, "looping")


def test_a_halt_from_before_binds_a_server_that_never_saw_the_session(site):
    app, other = site.new_app()
    halt(app)
    assert app.events()
    with site.without(site.redis):
        assert is_halted(other)


def test_a_client_that_fails_closed_accepts_a_local_decision(site):
    local, lenient = site.servers[0].new_app(), site.servers[0].new_app(on_store_failure="allow")
    run, unchecked = (
        RunGuard(app.url, app.key, deadline=30, fail_open=False).run() for app in (local, lenient)
    )
    with site.without(site.redis):
        assert all(run.check("search", "refund").local for _ in range(2))
        with pytest.raises(Tripped) as raised:
            run.check("search", "refund")
        with pytest.raises(Unavailable):
            unchecked.check("search")
    assert raised.value.decision.degraded


@pytest.mark.parametrize("fault", ["locked", "full"])
def test_sqlite(tmp_path, fault):
    patience = {"store_timeout_seconds": 0.5} if fault == "locked" else {}  # SQL gets four times that
    with ProcessServer(data_dir=tmp_path, **patience) as server:
        app = another_app(server, budget=CAPS)
        charge(app, 1, **CALL).raise_for_status()

        with locked(tmp_path / "state.sqlite3") if fault == "locked" else full_disk(server):
            reports = 0
            while not charge(app, "0.01", run_id=f"run {reports}").json().get("local"):
                reports += 1
            assert [app.guard(**CALL).status_code for _ in range(2)] == [200, 409]

        wait_until(lambda: is_checked(app.guard("probe")))
        assert_spent(app, 1 + Decimal("0.01") * (reports + 1))
        assert len(app.events()) == 1


def test_a_frozen_node_of_a_cluster_holds_up_only_its_own_accounts(tmp_path):
    never_noticed = ("--cluster-node-timeout", "600000")  # or else the other nodes would stop serving too
    with (
        redis_cluster(*never_noticed) as nodes,
        ThreadServer(data_dir=tmp_path, redis_url=nodes[0].url, **IMPATIENT) as server,
    ):
        apps = [server.new_app(budget=CAPS) for _ in range(6)]

        def step(number):
            return [charge(app, 1, key=f"step-{number}", **CALL) for app in apps]

        step(0)
        nodes[1].freeze()
        step(1)
        answers = step(2)
        nodes[1].thaw()

        assert {answer.status_code for answer in answers} == {409}
        assert {answer.json().get("local") for answer in answers} == {True, None}
        wait_until(lambda: all(is_checked(app.guard("probe")) for app in apps))
        assert {answer.status_code for answer in step(2)} == {409}  # repeats
        for app in apps:
            assert_spent(app, 3)
            assert len(app.events()) == 1


def test_a_stop_that_cannot_find_its_app_says_how_to_name_it(site):
    shop, _ = (site.servers[0].new_app(name, "two apps") for name in ("shop", "blog"))
    with site.without(site.redis):
        unnamed = shop.admin.post("/api/sessions/s/stop")
        assert (unnamed.status_code, "?app_id=" in unnamed.json()["detail"]) == (503, True)
        shop.admin.post("/api/sessions/s/stop?app_id=shop").raise_for_status()
        assert shop.guard(**CALL).json()["reason"] == "stopped"
