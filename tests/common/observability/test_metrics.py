import contextlib

from tests.faults.support import another_app, get, has_ended, log_lines, metric, workers
from tests.support.backends import wait_until
from tests.support.servers import ProcessServer

DECISIONS = "runguard_decisions_total"


@contextlib.contextmanager
def served_by(worker, server):
    """The others are paused, so every new connection goes to this worker."""
    others = [other for other in workers(server) if other != worker]
    for other in others:
        other.suspend()
    try:
        yield
    finally:
        for other in others:
            other.resume()


def figures(server):
    return (
        metric(server, DECISIONS, outcome="allowed"),
        metric(server, DECISIONS, outcome="refused", reason="spiral"),
        metric(server, "runguard_decision_seconds_count"),
        metric(server, "runguard_rejected_requests_total", code="invalid_field"),
    )


def test_any_worker_reports_the_sum_of_all_even_after_one_has_died(new_stores, monkeypatch):
    settings = new_stores("redis+postgres")
    monkeypatch.setenv("TMPDIR", str(settings["data_dir"]))
    with ProcessServer("--workers", "2", **settings) as server:
        app = another_app(server)
        wait_until(lambda: len(workers(server)) == 2)
        both = workers(server)
        for worker in both:
            with served_by(worker, server):
                through_it = server.same_app(app)
                through_it.trip(worker.pid)
                assert through_it.guard("{{$sessionId}}").status_code == 422
        assert {line["pid"] for line in log_lines(server, "Refused.")} == {worker.pid for worker in both}
        for worker in both:
            with served_by(worker, server):
                assert figures(server) == (4, 2, 6, 2)

        both[0].kill()
        wait_until(lambda: has_ended(both[0]) and len(workers(server)) == 2, what="a new worker")
        with served_by(next(worker for worker in workers(server) if worker not in both), server):
            server.same_app(app).trip("later")
            assert figures(server) == (6, 3, 9, 2)
        assert log_lines(server, f"Worker {both[0].pid} has died")
        assert get(server, "/metrics").text.count("\nrunguard_event_backlog_age_seconds") == 1

        assert list(settings["data_dir"].glob("runguard-metrics-*"))
        assert server.stop() == 0
        assert not list(settings["data_dir"].glob("runguard-metrics-*"))


def test_metrics_name_no_account_app_session_or_tool(server):
    app = server.new_app("private-app", account="private-account")
    before = metric(server, DECISIONS, reason="spiral")
    app.trip("private-session", "private-tool")
    app.http.post("/api/guard", json={"session_id": "s", "guard_types": ["private-check"]})
    app.http.get("/private-path")
    assert metric(server, DECISIONS, reason="spiral") == before + 1
    text = get(server, "/metrics").text
    assert "private" not in text
    assert 'runguard_degraded_total{policy="deny"}' in text
