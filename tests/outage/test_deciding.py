"""While the state store is away, each server goes on from what it knows."""

import contextlib
import sqlite3
import subprocess
import sys
import zipfile
from decimal import Decimal
from io import BytesIO

import pytest

from runguard.client import RunGuard, Tripped, Unavailable
from runguard.store.state.base import StoreBusyError
from tests.outage.conftest import CALL, CAPS, assert_spent, frozen, usage_by_customer, written_back
from tests.support.backends import ROOT, redis_cluster, wait_until
from tests.support.servers import ThreadServer


def halt(app, session="s", **body):
    answers = [app.guard(session, **CALL, **body).json() for _ in range(5)]
    assert answers[-1]["halt"]
    return answers[-1]


def test_every_halted_run_stays_halted_and_a_loop_goes_on(servers, redis):
    app = servers[0].new_app()
    halt(app, run_id="first")
    assert [app.guard(run_id="second", **CALL).status_code for _ in range(2)] == [200, 200]
    app.guard(run_id="third", tool_name="other")

    with frozen(redis, *servers):
        halted = app.guard(run_id="first", tool_name="anything").json()
        looping = app.guard(run_id="second", **CALL)
        healthy = app.guard(run_id="third", tool_name="another").json()

    assert (halted["halt"], halted["degraded"], halted["local"]) == (True, True, True)
    assert (looping.status_code, looping.json()["reason"]) == (409, "spiral")
    assert (healthy["allowed"], healthy["degraded"], healthy["checks"]["spiral"]) == (True, True, "passed")


def test_caps_go_on_from_the_last_totals(servers, redis):
    app = servers[0].new_app(budget={"app_daily_usd": 10, "customer_daily_usd": 4})
    app.guard("a", usage={"cost_usd": 3}, customer_id="ann")
    hold_id = app.guard("b", reserve_usd=5).json()["hold_id"]

    with frozen(redis, *servers):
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
def test_overrides_only_tighten(servers, redis, setting, override, expected):
    app = servers[0].new_app(on_store_failure=setting)
    with frozen(redis, *servers):
        answer = app.guard(**CALL, overrides={"on_store_failure": override})
    assert (answer.status_code, answer.json().get("local")) == {"local": (200, True), "deny": (503, None)}[
        expected
    ]


@pytest.mark.parametrize("fault", ["down", "busy"])
def test_usage_of_a_stopped_session_is_kept(servers, redis, monkeypatch, fault):
    async def busy(*_):
        raise StoreBusyError

    app = servers[0].new_app(budget=CAPS)
    app.admin.post("/api/sessions/s/stop", params={"app_id": app.app_id}).raise_for_status()
    with monkeypatch.context() as patch, frozen(redis) if fault == "down" else contextlib.nullcontext():
        if fault == "busy":
            patch.setattr(servers[0].services.state.sessions, "commit", busy)
        answer = app.guard(**CALL, usage={"cost_usd": 2}, customer_id="ann")
    assert (answer.status_code, answer.json()["reason"]) == (409, "stopped")
    written_back(*servers)
    assert_spent(app, 2)


def test_a_client_that_fails_closed_accepts_a_local_decision(servers, redis):
    local, lenient = servers[0].new_app(), servers[0].new_app(on_store_failure="allow")
    run, unchecked = (
        RunGuard(app.url, app.key, deadline=30, fail_open=False).run() for app in (local, lenient)
    )
    with frozen(redis, *servers):
        assert all(run.check("search", "refund").local for _ in range(2))
        with pytest.raises(Tripped) as raised:
            run.check("search", "refund")
        with pytest.raises(Unavailable):
            unchecked.check("search")
    assert raised.value.decision.degraded


def test_the_first_client_obeys_a_local_refusal(servers, redis, tmp_path):
    archive = subprocess.run(
        ["git", "archive", "--format=zip", "8c31be7", "runguard"], cwd=ROOT, capture_output=True
    )
    if archive.returncode:
        pytest.skip("this checkout lacks the first release")
    with zipfile.ZipFile(BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path)
    app = servers[0].new_app()
    script = (
        "import sys, runguard.client as client\n"
        "assert 'local' not in client.Decision.__dataclass_fields__\n"
        "run = client.RunGuard(*sys.argv[1:], deadline=30).run()\n"
        "for step in range(9): run.check('search', 'refund'); print(step)"
    )
    with frozen(redis, *servers):
        ran = subprocess.run(
            [sys.executable, "-c", script, app.url, app.key], cwd=tmp_path, capture_output=True
        )
        as_first_node = {"User-Agent": "axios/1.7.9", "Idempotency-Key": "k"}
        halt(app)
        refusal = app.http.post("/api/guard", json={"session_id": "s", **CALL}, headers=as_first_node).json()
    assert (ran.stdout.split(), b"Tripped" in ran.stderr) == ([b"0", b"1"], True)
    assert (refusal["allowed"], refusal["local"], refusal.get("degraded")) == (False, True, None)


@pytest.mark.parametrize("fault", ["locked", "full"])
@pytest.mark.usefixtures("real_deadlines")
def test_sqlite(tmp_path, fault):
    with ThreadServer(data_dir=tmp_path) as server:
        app = server.new_app(budget=CAPS)
        app.guard(**CALL, usage={"cost_usd": 1}, customer_id="ann")

        async def limit(pages):
            server.services.state._file.execute(f"PRAGMA max_page_count = {pages}")

        with contextlib.closing(sqlite3.connect(tmp_path / "state.sqlite3", timeout=60)) as other_program:
            if fault == "locked":
                other_program.execute("BEGIN EXCLUSIVE")
            else:
                server.run(limit(1))
            reports = 0
            while not app.guard(usage={"cost_usd": "0.01"}, run_id=f"run {reports}").json().get("local"):
                reports += 1
            assert [app.guard(**CALL).status_code for _ in range(2)] == [200, 409]
        server.run(limit(1 << 30))

        wait_until(lambda: not server.services.guard.fallback.backlogs)
        assert_spent(app, 1 + Decimal("0.01") * (reports + 1))
        assert len(app.events()) == 1


def test_one_node_of_a_cluster_is_away(tmp_path):
    never_noticed = ("--cluster-node-timeout", "600000")  # or else the other nodes would stop serving too
    with (
        redis_cluster(*never_noticed) as nodes,
        ThreadServer(data_dir=tmp_path, redis_url=nodes[0].url) as server,
    ):
        apps, sessions = [server.new_app(), server.new_app(budget=CAPS)], [f"s{n}" for n in range(24)]

        def step(app, session):
            body = {"session_id": session, "usage": {"cost_usd": 1}, "customer_id": "ann", **CALL}
            return app.http.post("/api/guard", json=body, headers={"Idempotency-Key": f"{session}-{number}"})

        for number in range(3):
            if number == 1:
                nodes[1].freeze()
            answers = [step(app, session) for app in apps for session in sessions]
        nodes[1].thaw()
        written_back(server)

        assert {answer.status_code for answer in answers} == {409}
        assert {answer.json().get("local") for answer in answers[:24]} == {True, None}
        for app in apps:
            assert {step(app, session).status_code for session in sessions} == {409}  # repeats
            wait_until(lambda: usage_by_customer(app) == {"ann": 72} and len(app.events()) == 24, 20)  # noqa: B023
        assert apps[1].guard("new", tool_name="t").json()["budget"]["app_remaining_usd"] == "28"


def test_a_stop_that_cannot_find_its_app_says_how_to_name_it(servers, redis):
    shop, _ = (servers[0].new_app(name, "two apps") for name in ("shop", "blog"))
    with frozen(redis, *servers):
        unnamed = shop.admin.post("/api/sessions/s/stop")
        assert (unnamed.status_code, "?app_id=" in unnamed.json()["detail"]) == (503, True)
        shop.admin.post("/api/sessions/s/stop?app_id=shop").raise_for_status()
        assert shop.guard(**CALL).json()["reason"] == "stopped"


def test_refused_reservations_take_no_memory(servers, redis):
    app = servers[0].new_app(budget={"max_usd": 10})
    with frozen(redis, *servers):
        hold_id = app.guard("s", reserve_usd=8).json()["hold_id"]
        assert [app.guard("s", reserve_usd=8).status_code for _ in range(5)] == [409] * 5
        backlogs = servers[0].services.guard.fallback.backlogs
        kept = [*backlogs.sealed.values(), *backlogs.open.values()]
        assert {request for backlog in kept for request in backlog.reservations} == {hold_id}
