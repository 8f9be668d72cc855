"""Refuses the calls whose circuit is open, and lets probes through."""

import math
from typing import Any

from runguard.checks.base import PASS, SKIP, Check, Turn, Verdict
from runguard.checks.call_target import target_of
from runguard.checks.http_failure.circuits import Circuit, HttpFailureState, record_reply
from runguard.checks.http_failure.settings import HttpFailureSettings
from runguard.checks.rate_limits import Wait, backoff_seconds
from runguard.wire import Decision


class HttpFailure(Check[HttpFailureSettings, HttpFailureState]):
    name = "http_failure"
    may_quote_calls = False
    scope = "session"
    Settings = HttpFailureSettings
    State = HttpFailureState

    def applies(self, turn: Turn) -> bool:
        return bool(turn.replies or turn.step.calls)

    def record(self, turn: Turn, state: HttpFailureState, settings: HttpFailureSettings) -> None:
        if settings.ignore_statuses and state.saw_failure:
            state.forgive(settings.ignore_statuses)
        for reply in turn.replies:
            record_reply(state, reply, turn, settings)

    def judge(self, turn: Turn, state: HttpFailureState, settings: HttpFailureSettings) -> Verdict:
        if not state.saw_failure:
            return PASS if state.saw_http else SKIP
        probed = []
        for circuit, tool in _proposed(turn, state):
            if seconds := circuit.wait_left(turn, settings):
                return _too_soon(circuit, tool, seconds, turn)
            if circuit.opened_at is not None:
                if _wait(circuit, settings, turn) != 0 or circuit in probed:
                    return _trip(circuit, tool, settings, turn)
                probed.append(circuit)
        verdict = PASS
        for circuit, tool in _reported(turn, state):
            if seconds := circuit.wait_left(turn, settings):
                advice = f"Wait {math.ceil(seconds)} s: a call before then will be refused."
                verdict = Verdict("warn", f"{_seen(circuit)} {advice}", _evidence(circuit))
            if circuit.opened_at is None or circuit in probed:
                continue
            # An agent that has only just reached the limit for one request may yet correct it.
            may_correct = circuit.request is not None and circuit.in_a_row <= settings.max_consecutive
            if not (turn.step.is_action or may_correct):
                # Calls already in flight may report late, so they do not count towards a halt.
                return _trip(circuit, tool, settings, turn, escalates=circuit.opened_by == turn.id)
            verdict = _warning(circuit)
        return verdict

    def admit(self, turn: Turn, state: HttpFailureState, settings: HttpFailureSettings) -> None:
        if state.saw_failure:
            for circuit, _ in _proposed(turn, state):
                if circuit.opened_at is not None:
                    circuit.start_probe(turn)

    def annotate(
        self, decision: Decision, turn: Turn, state: HttpFailureState, settings: HttpFailureSettings
    ) -> None:
        if state.saw_failure and settings.mode == "enforce":
            proposed = _proposed(turn, state)
            for circuit, _ in proposed:
                circuit.refused_in_wait |= circuit.wait_left(turn, settings) > 0
            involved = proposed + _reported(turn, state)
            seconds = max((_backoff(circuit, turn) for circuit, _ in involved), default=0)
            decision.backoff_ms = math.ceil(seconds * 1000) or None

    def describe(self, state: HttpFailureState, settings: HttpFailureSettings, now: float) -> dict[str, Any]:
        failing = [circuit for circuit in state.circuits if circuit.failures or circuit.wait]
        failing += [circuit for circuit in state.rejected if circuit.opened_at is not None]
        return {"circuits": [_evidence(one) | {"open": _is_open(one, settings, now)} for one in failing]}


def _is_open(circuit: Circuit, settings: HttpFailureSettings, now: float) -> bool:
    wait = _waited_for(circuit)
    is_waiting = wait is not None and wait.answers >= settings.max_consecutive and now < wait.until
    return is_waiting or circuit.opened_at is not None


def _waited_for(circuit: Circuit) -> Wait | None:
    return circuit.wait if circuit.opened_at is None else None


def _backoff(circuit: Circuit, turn: Turn) -> float:
    after_failures = backoff_seconds(circuit.in_a_row) if circuit.in_a_row else 0
    if (wait := circuit.wait) is None:
        return after_failures
    is_news = wait.noted_by == turn.id and not turn.step.calls
    return max(after_failures, wait.seconds if is_news else wait.until - turn.now)


def _proposed(turn: Turn, state: HttpFailureState) -> list[tuple[Circuit, str | None]]:
    return [
        (circuit, call.tool)
        for call in turn.step.calls
        for circuit in state.over(call.tool, *target_of(call))
    ]


def _reported(turn: Turn, state: HttpFailureState) -> list[tuple[Circuit, str | None]]:
    return [
        (circuit, reply.tool)
        for reply in turn.replies
        for circuit in state.over(reply.tool, reply.host, reply.target)
    ]


def _wait(circuit: Circuit, settings: HttpFailureSettings, turn: Turn) -> int | None:
    """Seconds until a probe may go, or None if none may in this run."""
    if circuit.opened_at is None:
        return None
    if settings.cooldown_seconds is not None:
        return max(math.ceil(circuit.opened_at + settings.cooldown_seconds - turn.now), 0)
    return 0 if circuit.opened_before_run(turn) else None


def _seen(circuit: Circuit) -> str:
    name = f'"{circuit.tool}"' if circuit.tool else "The tool"
    where = f" at {circuit.host}" if circuit.host else ""
    status = f", last with status {circuit.last_status}" if circuit.last_status else ""
    if wait := _waited_for(circuit):
        return f"{name}{where} has met a rate limit in {wait.answers} of its latest calls{status}."
    if circuit.request is not None:
        return f"{name}{where} has rejected the same request {circuit.failures} times{status}."
    failures, calls = _reported_counts(circuit, 0)
    return f"{name}{where} has failed in {failures} of {calls} calls ({circuit.in_a_row} in a row){status}."


def _reported_counts(circuit: Circuit, limited: int) -> tuple[int, int]:
    """The failures and the calls that the session reported. An earlier release kept only the rules' counts."""
    return (
        max(circuit.failed_results, circuit.failures + limited),
        max(circuit.results, circuit.calls + limited),
    )


def _warning(circuit: Circuit) -> Verdict:
    advice = "Further calls to it will be refused, so use another source."
    if circuit.request is not None:
        advice = "It will be refused if you send it again unchanged."
    return Verdict("warn", f"{_seen(circuit)} {advice}", _evidence(circuit))


def _evidence(circuit: Circuit) -> dict[str, Any]:
    limited = wait.answers if (wait := _waited_for(circuit)) else 0
    failures, attempts = _reported_counts(circuit, limited)
    return {
        "tool": circuit.tool,
        "host": circuit.host or None,
        "attempts": attempts,
        "failures": failures,
        "in_a_row": circuit.in_a_row + limited,
        "last_status": circuit.last_status,
    } | ({} if circuit.request is None else {"same_request": True})


def _trip(
    circuit: Circuit, tool: str | None, settings: HttpFailureSettings, turn: Turn, escalates: bool = True
) -> Verdict:
    wait = _wait(circuit, settings, turn)
    retry = "Do not retry." if wait is None else f"Do not retry for {wait} s."
    if wait == 0:
        advice = "Send one call alone, to see whether it works again."
    elif circuit.request is not None:
        advice = f"{retry} Read the error and change the request, or say that it cannot be done."
    else:
        advice = f"{retry} Use another source, or say that the service is unavailable."
    evidence = _evidence_with_calls(circuit, turn)
    return Verdict("trip", f"{_seen(circuit)} {advice}", evidence, tool=tool, escalates=escalates)


def _too_soon(circuit: Circuit, tool: str | None, seconds: float, turn: Turn) -> Verdict:
    """The first refusal tells the agent how long to wait. Only those that ignore it lead to a halt."""
    message = (
        f"{_seen(circuit)} Do not retry for {math.ceil(seconds)} s. After that, the call may be made again."
    )
    evidence = _evidence_with_calls(circuit, turn)
    return Verdict("trip", message, evidence, tool=tool, retryable=not circuit.refused_in_wait)


def _evidence_with_calls(circuit: Circuit, turn: Turn) -> dict[str, Any]:
    return _evidence(circuit) | {"calls": [{"number": number} for number in circuit.failed_in_run(turn)]}
