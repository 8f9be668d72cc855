"""Hands tool calls and their results to the guard. MCP has no runs, so this also says where one ends."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
from msgspec import Struct
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from runguard.accounts.key_cache import App
from runguard.common.bodies.off_loop import off_loop_if_large
from runguard.common.times import tidy_retry_after
from runguard.engine.refusals import STOPPED
from runguard.engine.session import RUN_IDLE_SECONDS, SESSION_IDLE_SECONDS
from runguard.guard.request import Request
from runguard.guard.service import Guard
from runguard.mcp.callers import Lanes
from runguard.mcp.requests import ToolCall
from runguard.mcp.results import ToolResult, fingerprint
from runguard.state.base import StoreBusyError, StoreUnavailableError
from runguard.wire import Call, Decision, Result, Step, digest

_MEMO = "mcp"
_LONGEST_RUN_SECONDS = 3600
_FREE_ROUNDS = 10  # of `input_required`; the official clients give up after as many
_PAUSED_KEPT = 64
_BATCH_SECONDS = 10
_LARGEST_BATCH = 10
_RECENT_KEPT = 8
_ACCEPTED = 202
_OR_OTHERS = " Other conversations may have made some of those calls."


class Ticket(Struct):
    """Ties a result to its call."""

    call_id: str
    mark: int  # the same for identical calls
    run_id: str | None = None
    rounds: int = 0  # how often the call has been repeated with input
    admitted_at: float | None = None
    session: str | None = None  # if the call itself named one
    is_shared: bool = False
    traceparent: str | None = None  # if the call itself had one


class Ruling(Struct, omit_defaults=True):
    refusal: str | None = None
    warnings: list[str] = []
    ticket: Ticket | None = None
    degraded: bool = False  # nothing was checked
    halt: bool = False  # every call is refused from now on
    halt_seconds: int | None = None  # after which that ends by itself


class _Paused(Struct, array_like=True):
    """A call that was answered with `input_required`."""

    ticket: Ticket
    has_result: bool


class _Memo(Struct):
    run_id: str = ""
    run_started_at: float = 0
    active_at: float = 0  # of the latest allowed call or result
    paused: list[_Paused] = []
    recent: list[int] = []  # the marks of the latest calls, each once
    batch: list[int] = []  # the marks of the current batch of overlapping calls
    batch_since: float = 0
    running: list[int] = []  # those of them that have no result yet
    batch_run: str | None = None
    lanes: Lanes = msgspec.field(default_factory=Lanes)


def shared_session(key_id: str, customer_id: str | None) -> str:
    """A session belongs to one customer, so customers do not share one."""
    return f"mcp-{key_id}" + (f"-{digest(customer_id):016x}" if customer_id else "")


@dataclass(frozen=True, slots=True)
class Gate:
    """Checks the calls between one client and one server."""

    guard: Guard
    app: App
    server: str
    session_id: str
    is_shared: bool  # neither a session nor a run is named
    run_id: str | None = None
    customer_id: str | None = None
    flow: str | None = None
    key_id: str = ""
    # What tells the callers of a shared session apart.
    trace: str | None = None
    connection: str = ""
    credential: str = ""

    async def check(self, call: ToolCall) -> Ruling:
        request = self._request(Step(self.run_id, flow=self.flow, is_shared=self.is_shared))
        proposed = await off_loop_if_large(
            Call.of, f"{self.server}/{call.tool[:256]}", call.arguments, request.id
        )
        request.step.calls = [proposed]
        tracker = request.tracker = await off_loop_if_large(_CallTracker, proposed, call.brings_input, self)
        try:
            decision = await self.guard.decide(request)
        except (StoreUnavailableError, StoreBusyError):
            return Ruling("This call cannot be checked right now, so it was not run. Retry in a moment.")
        is_for_one_chat = (call.session or self.is_shared) and decision.reason != STOPPED
        if decision.halt and not is_for_one_chat:
            return Ruling(decision.message, halt=True, halt_seconds=self._halt_seconds(decision))
        if not decision.allowed:
            return Ruling(tracker.hedged(decision.reason, decision.message or ""))
        if decision.is_unchecked:
            return Ruling(degraded=True)
        tracker.ticket.admitted_at, tracker.ticket.session = request.admitted_at, call.session
        tracker.ticket.traceparent = call.traceparent
        # Among strangers, a warning would mostly be about their calls.
        notices = decision.warnings if tracker.is_apart else []
        warnings = [tracker.hedged(notice.check, notice.message) for notice in notices]
        return Ruling(warnings=warnings, ticket=tracker.ticket)

    async def report(self, ticket: Ticket, result: ToolResult) -> None:
        """The tool has run, so the client gets its result even if the store is down."""
        request = self._request(Step(ticket.run_id, judged=False, is_shared=ticket.is_shared))
        request.tracker, request.admitted_at = _ResultTracker(ticket, result), ticket.admitted_at
        wait = tidy_retry_after(result.retry_after)
        request.step.results = [
            Result(result.text, result.is_error, ticket.call_id, retry_after=wait, never_ran=result.never_ran)
        ]
        with contextlib.suppress(StoreUnavailableError, StoreBusyError):
            await self.guard.decide(request)

    def _halt_seconds(self, decision: Decision) -> int | None:
        if decision.reason == STOPPED:
            return None
        return RUN_IDLE_SECONDS if self.run_id is None else SESSION_IDLE_SECONDS

    def _request(self, step: Step) -> Request:
        return Request(
            self.app, self.session_id, step, self.app.policy, customer_id=self.customer_id, key_id=self.key_id
        )


class _CallTracker:
    def __init__(self, call: Call, brings_input: bool, gate: Gate) -> None:
        self._call, self._brings_input, self._gate = call, brings_input, gate
        self.is_apart = not gate.is_shared  # from the calls of other clients
        self._mark = xxh3_64_intdigest(f"{call.tool}:".encode() + call.text.encode()) >> 16
        self.ticket = Ticket(call.call_id or "", self._mark)

    def steps(self, step: Step, memos: dict[str, bytes], now: float) -> Sequence[Step]:
        memo = self._memo = _read_memo(memos)
        step = msgspec.structs.replace(step, run_id=step.run_id or _current_run(memo, now))
        if step.is_shared:
            self._put_in_lane(step, memo.lanes)
        self.ticket = Ticket(self._call.call_id or "", self._mark, step.run_id, is_shared=step.is_shared)
        paused = [one for one in memo.paused if one.ticket.mark == self._mark]
        if paused and self._brings_input:
            memo.paused.remove(paused[-1])
            earlier = paused[-1].ticket
            self.ticket.rounds = earlier.rounds + 1
            if earlier.rounds < _FREE_ROUNDS:  # still the same call, which only a stop or a limit refuses
                self.ticket.call_id, self.ticket.run_id = earlier.call_id, earlier.run_id
                return (Step(earlier.run_id, asks_to_continue=True, is_shared=step.is_shared),)
        elif paused and not paused[-1].has_result:
            # The client retries without input, so `input_required` was the earlier call's final result.
            step.results = [Result("input_required", error=True, call_id=paused[-1].ticket.call_id)]
            paused[-1].has_result = True
        is_over = now - memo.batch_since > _BATCH_SECONDS or len(memo.batch) >= _LARGEST_BATCH
        if is_over or not memo.running or memo.batch_run != step.run_id:
            memo.batch, memo.batch_since, memo.running, memo.batch_run = [], now, [], step.run_id
        # Parallel calls arrive one by one. They are one attempt, which was judged at its first call.
        follows_own_result = memo.batch.count(self._mark) > memo.running.count(self._mark)
        if memo.running and not follows_own_result and not step.is_shared:
            step.only = frozenset(self._gate.app.policy.settings) - {"spiral"}
        return (step,)

    def hedged(self, check: str | None, message: str) -> str:
        return message + _OR_OTHERS if self.ticket.is_shared and check == "spiral" else message

    def _put_in_lane(self, step: Step, lanes: Lanes) -> None:
        """A trace of several calls is one task. A connection may still carry many conversations."""
        gate = self._gate
        caller = gate.trace or gate.connection
        lane, self.is_apart = lanes.enter(digest(caller) if caller else None)
        step.is_shared = not (gate.trace and self.is_apart)
        if lane:
            step.run_id = f"{step.run_id}-{lane}"
        if gate.credential and step.is_shared:
            # Each user may get other results. So few bits give no secret away.
            step.run_id = f"{step.run_id}-{digest(gate.credential) >> 48:04x}"

    def answer(self, decisions: Sequence[Decision], memos: dict[str, bytes], now: float) -> Decision:
        memo = self._memo
        if decisions[0].allowed:
            memo.active_at = now
            memo.recent = [*(mark for mark in memo.recent if mark != self._mark), self._mark][-_RECENT_KEPT:]
            memo.batch = [*memo.batch[1 - _LARGEST_BATCH :], self._mark]
            memo.running = [*memo.running[1 - _LARGEST_BATCH :], self._mark]
        memos[_MEMO] = msgspec.msgpack.encode(memo)
        return decisions[0]


class _ResultTracker:
    def __init__(self, ticket: Ticket, result: ToolResult) -> None:
        self._ticket, self._result = ticket, result

    def steps(self, step: Step, memos: dict[str, bytes], now: float) -> Sequence[Step]:
        if self._result.is_deferred:
            # The real result is never seen. It may have changed whenever the client has done something new.
            work = fingerprint(xxh3_64_hexdigest(b"%a" % sorted(_read_memo(memos).recent)))
            text = f"{self._result.text}\n[result not read, {work}]"
            result = Result(text, call_id=self._ticket.call_id, status_code=_ACCEPTED)
            step = msgspec.structs.replace(step, results=[result])
        return () if self._is_interim() else (step,)

    def answer(self, decisions: Sequence[Decision], memos: dict[str, bytes], now: float) -> Decision:
        memo = _read_memo(memos)
        memo.active_at = now
        if self._ticket.mark in memo.running:
            memo.running.remove(self._ticket.mark)
        if self._result.needs_input:
            memo.paused = [*memo.paused[1 - _PAUSED_KEPT :], _Paused(self._ticket, not self._is_interim())]
        memos[_MEMO] = msgspec.msgpack.encode(memo)
        return decisions[0] if decisions else Decision(True, self._ticket.call_id, {}, [])

    def _is_interim(self) -> bool:
        return self._result.needs_input and self._ticket.rounds < _FREE_ROUNDS


def _read_memo(memos: dict[str, bytes]) -> _Memo:
    with contextlib.suppress(KeyError, msgspec.DecodeError):
        return msgspec.msgpack.decode(memos[_MEMO], type=_Memo)
    return _Memo()


def _current_run(memo: _Memo, now: float) -> str:
    """Refused calls do not keep a run alive, or a client that goes on trying would stay halted for good."""
    is_idle = now - max(memo.active_at, memo.run_started_at) >= RUN_IDLE_SECONDS
    if is_idle or now - memo.run_started_at >= _LONGEST_RUN_SECONDS:
        memo.run_id, memo.run_started_at = f"mcp-{int(now)}", now
        memo.lanes = Lanes()
    return memo.run_id
