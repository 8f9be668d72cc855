"""Refusal messages, for the agent and for its end user."""

from runguard.engine.session import Halt
from runguard.policy import Policy
from runguard.wire import Decision

STOPPED = "stopped"  # the reason given when an operator has stopped the agent


def refuse_halted(decision: Decision, halt: Halt) -> None:
    _end_run(
        decision,
        halt.reason,
        "This run is halted, and every further action in it is refused. Do not retry: end the run and report "
        f"what you have so far. The cause: {halt.detail}",
    )
    decision.event_id = halt.event_id
    decision.evidence = decision.evidence or {"halted": True}
    decision.checks[halt.reason] = "tripped"


def refuse_stopped(decision: Decision) -> None:
    _end_run(decision, STOPPED, "An operator has stopped this agent. Do not retry: end the run now.")
    decision.evidence = {"stopped": True}


def stopped_decision(decision_id: str, policy: Policy) -> Decision:
    """Build the refusal for a stopped agent without loading its session."""
    decision = Decision(False, decision_id, dict.fromkeys(policy.settings, "skipped"), [])
    refuse_stopped(decision)
    decision.user_message = user_message(STOPPED, False, policy)
    return decision


def user_message(reason: str | None, is_retryable: bool, policy: Policy) -> str:
    """One sentence for the agent's end user, with no amounts, tool names or arguments."""
    if is_retryable:
        return "I am busy right now, so please try again in a moment."
    if policy.general.stop_message:
        return policy.general.stop_message
    if reason == STOPPED:
        return "I have been paused, so please try again later."
    if reason == "budget":
        return "I have reached a usage limit and cannot go on right now."
    return "I could not finish this, so please try asking in another way."


def _end_run(decision: Decision, reason: str, message: str) -> None:
    decision.allowed, decision.halt, decision.retryable = False, True, False
    decision.reason = reason
    decision.detail = decision.message = message
