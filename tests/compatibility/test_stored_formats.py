"""What a release has stored must open whole in every later one. Add a file for a new format; never edit one."""

import json
from decimal import Decimal
from pathlib import Path

import pytest

from runguard.guard.transaction import Transaction
from runguard.policy import Policy
from runguard.store.state.base import Snapshot, scoped_key
from runguard.wire import Call, ContextReport, Result, Step, Usage

STORED = sorted((Path(__file__).parent / "stored").glob("session-*.json"))
NOW = 1_790_000_060
SEARCH = Call.of("search", {"q": "refund policy"})

# Each step is refused only because of what the stored session remembers.
NEXT_STEPS = {
    "spiral": Step("looping", [SEARCH], results=[Result.of("No results.")]),
    "delegation": Step("busy", worker="research"),
    "context": Step("busy", context=ContextReport(15_000)),
    "http_failure": Step("busy", [Call.of("fetch", {"url": "https://a.example/3"})]),
    "budget": Step("busy", reserve_usd=Decimal(4)),
}


def opened(path):
    stored = json.loads(path.read_text())
    runs = {int(key): bytes.fromhex(run) for key, run in stored["runs"].items()}
    assert stored["key"] == scoped_key("0123456789abcdef", "chat-42")
    return Transaction(Snapshot(b"v", bytes.fromhex(stored["head"]), runs), Policy(), NOW, "next")


@pytest.mark.parametrize("check", NEXT_STEPS)
@pytest.mark.parametrize("path", STORED, ids=lambda path: path.stem)
def test_every_check_remembers(path, check):
    assert opened(path).decide(NEXT_STEPS[check]).reason == check


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.stem)
def test_a_stored_hold_settles(path):
    budget = opened(path).decide(Step(usage=Usage(Decimal(1), hold_id="first"))).budget
    assert (budget["spent_usd"], budget["held_usd"]) == ("3.5", "0")
