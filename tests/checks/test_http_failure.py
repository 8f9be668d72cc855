import itertools

import pytest

from runguard.engine import MemorySession
from runguard.policy import Policy
from runguard.wire import Call, Result, Step


class Fetcher:
    def __init__(self, **settings):
        self.memory = MemorySession(Policy({"http_failure": settings, "spiral": {"mode": "off"}}))
        self.now = 0
        self._pages = itertools.count()

    def ask(self, url=None, tool="fetch", run="run"):
        call = Call.of(tool, {"url": url or f"https://a.example/{next(self._pages)}"})
        return self.memory.decide(Step(run, [call]), self.now).decision

    def report(self, **result):
        return self.memory.decide(Step("run", results=[Result.of(**result)]), self.now).decision

    def fetch(self, *statuses, url=None):
        for status in statuses:
            assert self.ask(url).allowed
            decision = self.report(status_code=status)
        return decision


def test_the_report_that_opens_the_circuit_trips_and_the_circuit_outlives_the_run():
    fetcher = Fetcher()
    opened = fetcher.fetch(503, 503)
    assert (opened.reason, opened.backoff_ms) == ("http_failure", 4000)
    assert "a.example" in opened.detail
    assert "503" in opened.detail
    assert fetcher.ask().event_id == opened.event_id
    fetcher.now = 3600
    assert fetcher.ask(run="later").reason == "http_failure"


def test_other_hosts_and_tools_stay_usable():
    fetcher = Fetcher()
    fetcher.fetch(503, 503)
    assert fetcher.ask("https://b.example/").allowed
    assert fetcher.ask(tool="browser").allowed
    assert not fetcher.ask("https://user:secret@A.EXAMPLE/x").allowed


def test_a_404_fails_only_for_a_url_tried_before():
    assert Fetcher().fetch(*[404] * 8).allowed
    fetcher = Fetcher()
    assert fetcher.fetch(404, 404, url="https://a.example/gone").allowed
    assert not fetcher.fetch(404, url="https://a.example/gone").allowed


def test_ignored_statuses_and_plain_errors_are_no_failures():
    assert Fetcher(ignore_statuses=[403]).fetch(403, 403, 403).allowed
    fetcher = Fetcher()
    for _ in range(4):
        assert fetcher.ask().allowed
        assert fetcher.report(error="no such file").allowed


def test_successes_with_no_status_break_a_row_of_http_errors():
    fetcher = Fetcher()
    for result in [{"http_error": "timed out"}, {"output": "fine"}] * 6 + [{"http_error": True}]:
        assert fetcher.ask().allowed
        assert fetcher.report(**result).allowed
    fetcher.ask()
    assert not fetcher.report(http_error=True).allowed


@pytest.mark.parametrize(("status", "closes"), [(200, True), (500, False)])
def test_one_probe_goes_through_after_the_cooldown(status, closes):
    fetcher = Fetcher(cooldown_seconds=30)
    fetcher.fetch(500, 500)
    fetcher.now = 29
    assert "Do not retry for 1 s" in fetcher.ask(run="early").detail
    fetcher.now = 30
    assert fetcher.ask().allowed
    assert not fetcher.ask(run="second probe").allowed
    fetcher.report(status_code=status)
    assert fetcher.ask(run="after").allowed == closes


def test_backoff_doubles_up_to_30_seconds():
    fetcher = Fetcher(max_consecutive=99, max_rate=1)
    assert [fetcher.fetch(500).backoff_ms for _ in range(6)] == [2000, 4000, 8000, 16_000, 30_000, 30_000]
    assert fetcher.fetch(200).backoff_ms is None


def test_late_reports_of_parallel_calls_do_not_halt_the_run():
    fetcher = Fetcher()
    for _ in range(8):
        fetcher.ask()
    assert not any(fetcher.report(status_code=500).halt for _ in range(8))
    assert fetcher.ask("https://b.example/").allowed


def test_an_open_circuit_is_not_pushed_out_by_healthy_hosts():
    fetcher = Fetcher()
    fetcher.fetch(500, 500)
    for n in range(100):
        fetcher.fetch(200, url=f"https://host{n}.example/")
    assert not fetcher.ask().allowed
