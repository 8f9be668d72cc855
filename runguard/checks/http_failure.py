"""A circuit breaker for each tool and host."""

import math
from typing import Annotated, Any

from msgspec import Struct, field
from pydantic import Field

from runguard.checks.base import MAX_COUNT, PASS, SKIP, Check, CheckSettings, Reply, Turn, Verdict
from runguard.checks.call_target import target_of
from runguard.wire import Decision, label

_CIRCUITS_KEPT = 48
_TARGETS_KEPT = 64
_MAX_BACKOFF_MS = 30_000


class HttpFailureSettings(CheckSettings):
    max_consecutive: int = Field(
        2, ge=1, le=MAX_COUNT, description="Failures in a row that open the circuit."
    )
    max_rate: float = Field(0.6, ge=0, le=1, description="A higher share of failures opens the circuit.")
    min_calls: int = Field(5, ge=1, le=MAX_COUNT, description="Calls needed before the rate counts.")
    ignore_statuses: list[Annotated[int, Field(ge=100, le=999)]] = Field(
        [], description="Status codes that are not failures."
    )
    cooldown_seconds: float | None = Field(
        None, ge=0, le=MAX_COUNT, description="Let one probe through after this long. Unset: stay open."
    )


class Circuit(Struct, array_like=True):
    tool: str
    host: str
    calls: int = 0
    failures: int = 0
    in_a_row: int = 0
    last_status: int | None = None
    opened_at: float | None = None  # or when the latest probe left
    probing: bool = False
    opened_by: str = ""  # the id of the step whose report opened it


class HttpFailureState(Struct):
    circuits: list[Circuit] = field(default_factory=list)  # least recently used first
    tried: list[int] = field(default_factory=list)
    saw_http: bool = False
    saw_failure: bool = False

    def find(self, tool: str | None, host: str) -> Circuit | None:
        name = label(tool or "")
        for circuit in reversed(self.circuits):
            if circuit.tool == name and circuit.host == host:
                return circuit
        return None


class HttpFailure(Check[HttpFailureSettings, HttpFailureState]):
    name = "http_failure"
    scope = "session"
    Settings = HttpFailureSettings
    State = HttpFailureState

    def applies(self, turn: Turn) -> bool:
        return bool(turn.replies or turn.step.calls)

    def record(self, turn: Turn, state: HttpFailureState, settings: HttpFailureSettings) -> None:
        for reply in turn.replies:
            result = reply.result
            is_http = result.http_error or result.status_code is not None
            if result.error and not is_http:
                continue  # it says nothing about the service
            state.saw_http |= is_http
            failed = is_http and _is_failure(reply, state, settings)
            state.saw_failure |= failed
            _count(_touch(state, reply), failed, reply, turn, settings)
            if is_http and reply.target is not None and reply.target not in state.tried:
                state.tried = [*state.tried[1 - _TARGETS_KEPT :], reply.target]

    def judge(self, turn: Turn, state: HttpFailureState, settings: HttpFailureSettings) -> Verdict:
        if not state.saw_failure:
            return PASS if state.saw_http else SKIP
        probed = []
        for circuit, tool in _proposed(turn, state):
            if circuit.opened_at is not None:
                if _wait(circuit, settings, turn.now) != 0 or circuit in probed:
                    return _trip(circuit, tool, settings, turn.now)
                probed.append(circuit)
        for circuit, tool in _reported(turn, state):
            if circuit.opened_at is None or circuit in probed:
                continue
            if not turn.step.is_action:
                # Calls that were already under way may report late; that is not the agent insisting.
                return _trip(circuit, tool, settings, turn.now, escalates=circuit.opened_by == turn.id)
            message = f"{_seen(circuit)} Further calls to it will be refused, so use another source."
            return Verdict("warn", message, _evidence(circuit))
        return PASS

    def admit(self, turn: Turn, state: HttpFailureState, settings: HttpFailureSettings) -> None:
        if state.saw_failure:
            for circuit, _ in _proposed(turn, state):
                if circuit.opened_at is not None:
                    circuit.opened_at, circuit.probing = turn.now, True

    def annotate(
        self, decision: Decision, turn: Turn, state: HttpFailureState, settings: HttpFailureSettings
    ) -> None:
        if state.saw_failure and settings.mode == "enforce":
            involved = _proposed(turn, state) + _reported(turn, state)
            if failures := max((circuit.in_a_row for circuit, _ in involved), default=0):
                decision.backoff_ms = min(1000 << min(failures, 5), _MAX_BACKOFF_MS)

    def describe(self, state: HttpFailureState, settings: HttpFailureSettings, now: float) -> dict[str, Any]:
        failing = [circuit for circuit in state.circuits if circuit.failures]
        return {
            "circuits": [_evidence(circuit) | {"open": circuit.opened_at is not None} for circuit in failing]
        }


def _is_failure(reply: Reply, state: HttpFailureState, settings: HttpFailureSettings) -> bool:
    status = reply.result.status_code
    if status in settings.ignore_statuses:
        return False
    if status == 404 and reply.target is not None:
        return reply.target in state.tried
    return reply.result.http_error or (status or 0) >= 400


def _touch(state: HttpFailureState, reply: Reply) -> Circuit:
    circuit = state.find(reply.tool, reply.host)
    if circuit is not None:
        if not state.saw_failure and len(state.circuits) < _CIRCUITS_KEPT:
            return circuit  # the order matters only once one has to go
        state.circuits.remove(circuit)
    else:
        circuit = Circuit(label(reply.tool or ""), reply.host)
        if len(state.circuits) >= _CIRCUITS_KEPT:
            state.circuits.remove(
                min(state.circuits, key=lambda old: (old.opened_at is not None, old.in_a_row))
            )
    state.circuits.append(circuit)
    return circuit


def _count(circuit: Circuit, failed: bool, reply: Reply, turn: Turn, settings: HttpFailureSettings) -> None:
    if circuit.probing and not failed:
        circuit.calls = circuit.failures = 0
        circuit.opened_at = None
    circuit.calls += 1
    if not (failed or circuit.failures):
        circuit.in_a_row, circuit.probing = 0, False
        return
    circuit.failures += failed
    circuit.in_a_row = circuit.in_a_row + 1 if failed else 0
    if failed:
        circuit.last_status = reply.result.status_code
    rate_is_high = (
        circuit.calls >= settings.min_calls and circuit.failures / circuit.calls > settings.max_rate
    )
    is_failing = circuit.in_a_row >= settings.max_consecutive or rate_is_high
    if (circuit.probing and failed) or (circuit.opened_at is None and is_failing):
        circuit.opened_at, circuit.opened_by = turn.now, turn.id
    circuit.probing = False


def _proposed(turn: Turn, state: HttpFailureState) -> list[tuple[Circuit, str | None]]:
    found = ((state.find(call.tool, target_of(call)[0]), call.tool) for call in turn.step.calls)
    return [(circuit, tool) for circuit, tool in found if circuit is not None]


def _reported(turn: Turn, state: HttpFailureState) -> list[tuple[Circuit, str | None]]:
    found = ((state.find(reply.tool, reply.host), reply.tool) for reply in turn.replies)
    return [(circuit, tool) for circuit, tool in found if circuit is not None]


def _wait(circuit: Circuit, settings: HttpFailureSettings, now: float) -> int | None:
    """Seconds until a probe may go, or None for never."""
    if settings.cooldown_seconds is None or circuit.opened_at is None:
        return None
    return max(math.ceil(circuit.opened_at + settings.cooldown_seconds - now), 0)


def _seen(circuit: Circuit) -> str:
    name = f'"{circuit.tool}"' if circuit.tool else "The tool"
    where = f" at {circuit.host}" if circuit.host else ""
    status = f", last with status {circuit.last_status}" if circuit.last_status else ""
    return (
        f"{name}{where} has failed in {circuit.failures} of {circuit.calls} calls "
        f"({circuit.in_a_row} in a row){status}."
    )


def _evidence(circuit: Circuit) -> dict[str, Any]:
    return {
        "tool": circuit.tool,
        "host": circuit.host or None,
        "attempts": circuit.calls,
        "failures": circuit.failures,
        "in_a_row": circuit.in_a_row,
        "last_status": circuit.last_status,
    }


def _trip(
    circuit: Circuit, tool: str | None, settings: HttpFailureSettings, now: float, escalates: bool = True
) -> Verdict:
    wait = _wait(circuit, settings, now)
    retry = "Do not retry." if wait is None else f"Do not retry for {max(wait, 1)} s."
    message = f"{_seen(circuit)} {retry} Use another source, or say that the service is unavailable."
    return Verdict("trip", message, _evidence(circuit), tool=tool, escalates=escalates)
