"""A degraded answer from the server is a real one. Only the client's own stand-in skips reports."""

import json

import pytest

from runguard.client import RunGuard, Tripped, _adapters

ALLOWED = (200, b'{"allowed": true, "degraded": true, "warnings": [{"check": "spiral", "message": "Hm."}]}')
REFUSED = (409, json.dumps({"allowed": False, "degraded": True, "reason": "spiral", "halt": True}).encode())


@pytest.fixture
def run(relay, app):
    return RunGuard(relay.url, app.key, deadline=60).run()


@pytest.mark.parametrize("fail_open", [True, False])
def test_a_degraded_refusal_is_a_refusal(relay, app, fail_open):
    relay.faults.append(REFUSED)
    search = RunGuard(relay.url, app.key, deadline=60, fail_open=fail_open).run().tool(pytest.fail)
    with pytest.raises(Tripped) as raised:
        search("It ran.")
    assert raised.value.decision.halt and raised.value.decision.degraded


def test_a_degraded_answer_keeps_its_warnings_and_is_followed_by_the_result(relay, run, caplog):
    relay.faults += [ALLOWED] * 2
    assert run.tool(str.upper)("found") == "FOUND"
    assert [result["output"] for result in relay.results()] == ["FOUND"]
    assert run.pop_warnings() == ["Hm."] and "UNGUARDED" not in caplog.text


def test_no_result_follows_an_answer_that_the_client_made_up(relay, run):
    relay.faults += [(502, b"")] * 6
    assert run.check().unreachable
    assert run.tool(str.upper)("found") == "FOUND" and relay.results() == []


async def test_adapters_ask_about_a_delegation_after_a_degraded_answer(relay, run):
    relay.faults += [ALLOWED, REFUSED]
    calls = [{"tool_name": "research", "call_id": "1"}]
    assert list(await _adapters.refused_calls(run, False, calls, ["research"])) == ["1"]
