import itertools

import msgspec
import pytest

from runguard.engine import MemorySession
from runguard.policy import Policy
from runguard.upgrade.check_states import convert_check_states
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
    assert fetcher.ask(run="later").allowed  # the probe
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


def post(fetcher, body, status, answer="", run="run"):
    """The decision on a request, which is answered if it is allowed."""
    call = Call.of("fetch", {"url": "https://a.example/contacts", "body": body})
    decision = fetcher.memory.decide(Step(run, [call]), fetcher.now).decision
    if decision.allowed:
        fetcher.memory.decide(Step(run, results=[Result.of(answer, status_code=status)]), fetcher.now)
    return decision


@pytest.mark.parametrize("status", [400, 404, 405, 409, 410, 413, 415, 422])
def test_a_request_may_be_corrected_for_as_long_as_the_answers_differ(status):
    fetcher = Fetcher()
    for n in range(8):
        assert post(fetcher, n, status, f"field {n} is required").allowed
    corrected = post(fetcher, "whole", 201)
    assert (corrected.allowed, corrected.warnings, corrected.backoff_ms) == (True, [], None)


@pytest.mark.parametrize("status", [401, 402, 403, 408, 500, 503])
def test_no_correction_mends_a_failure_of_the_service(status):
    fetcher = Fetcher()
    assert [post(fetcher, n, status, f"answer {n}").allowed for n in range(3)] == [True, True, False]


def test_a_resent_request_is_refused_and_its_correction_is_not():
    fetcher = Fetcher()
    decisions = [post(fetcher, body, 422, f"request id {n}") for n, body in enumerate("ababa")]
    assert [decision.allowed for decision in decisions] == [True] * 4 + [False]
    assert "rejected the same request 2 times" in decisions[-1].detail
    assert decisions[-1].evidence["same_request"]
    assert post(fetcher, "c", 201).allowed


def test_a_rejected_request_may_be_resent_after_a_success_at_its_host():
    fetcher = Fetcher()
    post(fetcher, "order", 422)
    post(fetcher, "order", 422)
    fetcher.fetch(200, url="https://b.example/")
    assert not post(fetcher, "order", 422).allowed
    fetcher.ask(tool="create_customer")
    fetcher.report(status_code=201)
    assert post(fetcher, "order", 201).allowed


@pytest.mark.parametrize(("status", "allowed"), [(400, 5), (422, 5), (404, 20), (409, 20), (410, 20)])
def test_one_rejection_for_every_request_opens_the_circuit_unless_it_is_about_a_record(status, allowed):
    fetcher = Fetcher()
    assert sum(post(fetcher, n, status, "no").allowed for n in range(20)) == allowed


@pytest.mark.parametrize(("second", "allowed"), [("no email", False), ("no country", True)])
def test_without_arguments_only_the_answers_show_a_correction(second, allowed):
    fetcher = Fetcher()
    assert fetcher.report(output="no email", status_code=422).allowed
    assert fetcher.report(output=second, status_code=422).allowed == allowed


def test_rejections_do_not_hide_a_failing_service():
    fetcher = Fetcher()
    assert fetcher.fetch(*[500, 400] * 4, 500).reason == "http_failure"


@pytest.mark.parametrize("later", [0, 60])
@pytest.mark.parametrize(("status", "closes"), [(200, True), (422, True), (503, False), (401, False)])
def test_a_later_run_gets_one_probe(later, status, closes):
    fetcher = Fetcher()
    fetcher.fetch(503, 503)
    fetcher.now = later
    assert not fetcher.ask().allowed
    assert post(fetcher, "probe", status, run="second").allowed
    assert fetcher.ask(run="second").allowed == closes
    assert fetcher.ask(run="third").allowed


def test_a_later_run_may_try_a_rejected_request_once():
    fetcher = Fetcher()
    runs = ["first"] * 3 + ["second"] * 2
    assert [post(fetcher, "a", 422, run=run).allowed for run in runs] == [True, True, False, True, False]


def test_runs_that_overlap_cannot_take_turns_at_probing():
    fetcher = Fetcher()
    fetcher.fetch(503, 503)
    allowed = []
    for fetcher.now, run in enumerate("ababab", 1):
        allowed.append(post(fetcher, fetcher.now, 503, run=run).allowed)
    assert allowed == [True, True, False, False, False, False]


def test_a_batch_is_told_to_probe_with_one_call():
    fetcher = Fetcher()
    fetcher.fetch(503, 503)
    calls = [Call.of("fetch", {"url": f"https://a.example/{page}"}) for page in "xy"]
    assert "Send one call alone" in fetcher.memory.decide(Step("later", calls), 1).decision.detail
    assert fetcher.ask(run="later").allowed


def test_a_circuit_stored_without_its_run_stays_open_in_that_run_and_is_probed_in_the_next():
    fetcher = Fetcher()
    fetcher.ask()
    circuit = ["fetch", "a.example", 2, 2, 2, 503, 0.0, False, "step"]
    stored = {"circuits": [circuit], "tried": [1, 2], "saw_http": True, "saw_failure": True}
    fetcher.memory.session.states["http_failure"] = msgspec.msgpack.encode(stored)
    convert_check_states(fetcher.memory.session, [])
    fetcher.now = 10
    assert [fetcher.ask(run=run).allowed for run in ("run", "later", "later")] == [False, True, False]
