from decimal import Decimal

import genai_prices
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runguard.engine import MemorySession
from runguard.policy import Policy
from runguard.wire import Call, Step, Usage

NOW = 1_790_000_000


def session(**budget):
    return MemorySession(Policy({"budget": budget}))


def spend(memory, now=NOW, **usage):
    return memory.decide(Step(usage=Usage(**usage)), now).decision


def hold(memory, usd, now=NOW):
    return memory.decide(Step(reserve_usd=Decimal(usd)), now).decision


def test_warns_at_80_percent_and_halts_at_the_cap():
    memory = session(max_usd=1)
    statuses = [spend(memory, cost_usd=Decimal(usd)).checks["budget"] for usd in ("0.79", "0.01", "0.19")]
    assert statuses == ["passed", "warned", "warned"]
    spent = spend(memory, cost_usd=Decimal("0.01"))
    assert (spent.allowed, spent.halt, spent.budget["remaining_usd"]) == (False, True, "0")
    assert "$1.00 of its $1.00" in spent.detail
    assert "Do not retry" in spent.detail


def test_a_spent_session_refuses_later_runs_too():
    memory = session(max_usd=1)
    spend(memory, cost_usd=Decimal(1))
    assert memory.decide(Step("next", calls=[Call.of("search", "x")]), NOW).decision.reason == "budget"


def test_a_hold_settles_once():
    memory = session()
    held = hold(memory, "4")
    assert held.budget == {"max_usd": "10", "spent_usd": "0", "held_usd": "4", "remaining_usd": "6"}
    for _ in range(2):
        settled = spend(memory, cost_usd=Decimal("1.5"), hold_id=held.hold_id)
    assert settled.budget == {"max_usd": "10", "spent_usd": "1.5", "held_usd": "0", "remaining_usd": "8.5"}


def test_a_hold_expires_and_its_late_usage_still_counts():
    memory = session(hold_seconds=60)
    first = hold(memory, "9")
    assert not hold(memory, "2", NOW + 59).allowed
    assert hold(memory, "2", NOW + 60).allowed
    late = spend(memory, NOW + 61, cost_usd=Decimal(3), hold_id=first.hold_id)
    assert (late.budget["spent_usd"], late.budget["held_usd"]) == ("3", "2")


def test_refusals_by_holds_alone_may_be_retried_and_never_halt():
    memory = session()
    first = hold(memory, "9")
    refusals = [hold(memory, "2") for _ in range(6)]
    assert {(r.allowed, r.retryable, r.halt, r.hold_id) for r in refusals} == {(False, True, False, None)}
    assert "only held" in refusals[0].detail
    assert "may retry" in refusals[0].detail
    spend(memory, cost_usd=Decimal(1), hold_id=first.hold_id)
    assert hold(memory, "2").allowed


def test_a_step_that_can_never_fit_is_not_retryable_but_a_cheaper_one_passes():
    memory = session()
    spend(memory, cost_usd=Decimal(7))
    refused = hold(memory, "4")
    assert (refused.allowed, refused.retryable, refused.halt) == (False, False, False)
    assert hold(memory, "3").allowed


def test_many_unsettled_holds_lose_no_money():
    memory = session()
    for _ in range(1100):
        last = hold(memory, "0.001")
    assert last.budget["held_usd"] == "1.1"


def test_calls_are_capped_for_each_run_and_a_batch_counts_every_call():
    memory = session(max_calls=3)
    batch = [Call.of("read", name) for name in ("alpha", "beta")]
    assert memory.decide(Step("one", batch)).decision.allowed
    over = memory.decide(Step("one", [Call.of("write", name) for name in ("gamma", "delta")])).decision
    assert (over.reason, over.halt, over.evidence["call_count"]) == ("budget", True, 4)
    assert memory.decide(Step("two", batch)).decision.allowed


def test_token_cap():
    memory = session(max_tokens=1000)
    assert spend(memory, model="gpt-4o", input_tokens=900, output_tokens=99).allowed
    assert spend(memory, model="gpt-4o", input_tokens=1).evidence["limit"] == "max_tokens"


@pytest.mark.parametrize(
    ("name", "listed"),
    [
        ("gpt-4o", "gpt-4o"),
        ("GPT-4o-2024-08-06", "gpt-4o"),
        ("openai/gpt-4o", "gpt-4o"),
        ("anthropic:claude-sonnet-4-5", "claude-sonnet-4-5"),
    ],
)
def test_tokens_are_priced_by_genai_prices(name, listed):
    usage = genai_prices.Usage(input_tokens=10_000, output_tokens=777, cache_read_tokens=4000)
    decision = spend(session(), model=name, input_tokens=10_000, output_tokens=777, cached_input_tokens=4000)
    assert Decimal(decision.budget["spent_usd"]) == genai_prices.calc_price(usage, listed).total_price
    assert decision.warnings == []


def test_cached_tokens_counted_beside_the_input_are_added_to_it():
    beside = spend(session(), model="gpt-4o", input_tokens=10, cached_input_tokens=4000)
    within = spend(session(), model="gpt-4o", input_tokens=4010, cached_input_tokens=4000)
    assert beside.budget == within.budget


def test_the_policys_price_wins():
    prices = {"gpt-4o": {"input_mtok": 1, "output_mtok": 2, "cached_input_mtok": "0.5"}}
    usage = {"input_tokens": 2_000_000, "cached_input_tokens": 1_000_000, "output_tokens": 500_000}
    assert spend(session(prices=prices), model="gpt-4o", **usage).budget["spent_usd"] == "2.5"


@pytest.mark.parametrize("model", ["house-model-7", None])
def test_an_unknown_model_is_charged_the_fallback_price_with_a_warning(model):
    assert spend(session(), model=model, input_tokens=100_000).budget["spent_usd"] == "0.5"
    memory = session(fallback_price={"input_mtok": 1, "output_mtok": 3})
    decision = spend(memory, model=model, input_tokens=1_000_000, output_tokens=1_000_000)
    assert decision.budget["spent_usd"] == "4"
    assert "fallback price" in decision.warnings[0].message


@given(st.lists(st.decimals("0.000001", "0.4", places=6), min_size=1, max_size=40))
def test_holds_never_pass_the_cap_and_add_up_exactly(amounts):
    memory = session(max_usd=2)
    held = Decimal(0)
    for amount in amounts:
        decision = hold(memory, amount)
        assert decision.allowed == (held + amount <= 2)
        held += amount * decision.allowed
        assert Decimal(decision.budget["held_usd"]) == held


@pytest.mark.parametrize(
    ("spent", "held"),
    [("0", "5"), ("7", "3"), ("8", "2"), ("8.01", None)],
    ids=["all", "rest", "least", "none"],
)
def test_under_a_strict_budget_a_step_with_a_least_hold_takes_what_is_left(spent, held):
    memory = session(max_usd=10, strict=True)
    spend(memory, cost_usd=Decimal(spent))
    decision = memory.decide(Step(reserve_usd=Decimal(5), least_reserve_usd=Decimal(2)), NOW).decision
    assert (decision.allowed, decision.hold_usd, decision.budget["held_usd"]) == (
        bool(held),
        held,
        held or "0",
    )


def test_asking_to_continue_is_refused_in_a_halted_run():
    memory = session(max_calls=0)
    assert memory.decide(Step(asks_to_continue=True), NOW).decision.allowed
    assert memory.decide(Step(calls=[Call.of("search")]), NOW).decision.halt
    assert memory.decide(Step(), NOW).decision.allowed
    assert not memory.decide(Step(asks_to_continue=True), NOW).decision.allowed
