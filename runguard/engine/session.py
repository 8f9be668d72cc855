"""The stored state of a session and its runs. New fields need defaults, and fields must not be reordered."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from runguard.checks.base import Reply
from runguard.checks.call_target import target_of
from runguard.common.money import ZERO
from runguard.wire import Result, Step, digest, label

FORMAT = 2
SESSION_IDLE_SECONDS = 2 * 3600
HALTED_KEPT_SECONDS = 7 * 86_400  # see `Session.kept_until`
RUN_IDLE_SECONDS = 5 * 60
RUNS_KEPT = 64
CLOCKS_DIFFER_SECONDS = 60  # a stored time that is further ahead came from a wrong clock
OBSERVED_MEMO = "observed"  # the session's states as spans have left them

_WAITING_KEPT = 128
_WAITING_KEPT_IF_NEVER_ANSWERED = 16
_WAITING_NAME_BYTES = 3000


class Waiting(Struct, array_like=True):
    """An allowed call or delegation whose result has not been reported."""

    number: int
    batch: int  # the first number of the step that proposed it
    call_id: int | None
    tool: str | None
    worker: str | None
    host: str
    target: int | None
    at: float = 0


class Halt(Struct, omit_defaults=True):
    reason: str
    event_id: str
    detail: str
    until: float | None = None  # None: until the session is resumed, or its grounds are eased
    # Its grounds: see halts.py. Halts from earlier releases have none.
    tool: str | None = None
    settings: dict[str, Any] | None = None
    limit: tuple[str, str] | None = None  # a setting, and its value


class Run(Struct, omit_defaults=True):
    id: str | None
    epoch: str  # tells this run from an earlier one with the same id
    started_at: float
    last_at: float
    numbered: int = 0
    calls_made: int = 0
    refusals: int = 0
    halt: Halt | None = None
    episodes: list[int] = field(default_factory=list)
    waiting: list[Waiting] = field(default_factory=list)
    reports_results: bool = False
    states: dict[str, bytes] = field(default_factory=dict)
    model: str | None = None  # the latest that it has used
    flow: str | None = None
    last_tool: str | None = None
    cost_usd: Decimal = ZERO
    peaks: dict[str, float] = field(default_factory=dict)
    first_tripped_under: dict[str, int] = field(default_factory=dict)  # a digest of each check's settings
    resumes: int = 0
    is_pardoned: bool = False  # just resumed: only the budget check judges its next action
    calls_forgiven: int = 0
    own_max_calls: int | None = None  # the `max_calls` override in force when it was refused
    customer_id: str | None = None  # of its latest step
    customers: list[str] = field(default_factory=list)  # tags: see customers.py
    halted_for: str = ""  # the tag of the customer whose step halted it
    is_observed: bool = False  # known only from spans, so nothing can stop it
    steps: int = 0  # the lines that it has added to the timeline
    proposed: int = 0  # calls and delegations, with those that were refused
    refused_steps: int = 0  # all of them; `refusals` has only those that count towards a halt

    def lift_halt(self) -> None:
        self.halt, self.refusals = None, 0
        self.resumes += 1  # so that its next trip is a new one

    def note_peaks(self, check: str, measures: Mapping[str, float]) -> None:
        peaks = self.peaks
        for name, value in measures.items():
            if value > peaks.get(key := f"{check}.{name}", 0):
                peaks[key] = value

    def match(self, results: Sequence[Result]) -> list[Reply]:
        """Pair each result with the call that it answers, which then stops waiting."""
        self.reports_results = True
        replies = []
        for result in results:
            if (call := self._waiting_for(result)) is None:
                replies.append(Reply(result, tool=result.tool))
            else:
                self.waiting.remove(call)
                tool = result.tool or call.tool
                replies.append(Reply(result, call.number, tool, call.worker, call.host, call.target, call.at))
        return replies

    def await_results(self, step: Step, first_number: int) -> None:
        worker = step.worker and label(step.worker)
        for number, call in enumerate(step.calls or ([step.task] if step.task else ()), first_number):
            call_id = digest(call.call_id) if call.call_id else None
            tool = label(call.tool) if step.calls else None
            self.waiting.append(
                Waiting(number, first_number, call_id, tool, worker, *target_of(call), self.last_at)
            )
        if len(self.waiting) > _WAITING_KEPT_IF_NEVER_ANSWERED:
            self._forget_oldest(len(step.calls))

    def _waiting_for(self, result: Result) -> Waiting | None:
        if result.call_id is not None:
            call_id = digest(result.call_id)
            for call in reversed(self.waiting):
                if call.call_id == call_id:
                    return call
        tool = result.tool and label(result.tool)
        latest = None
        for call in reversed(self.waiting):
            # Within a parallel batch, results without ids match the calls in order.
            if latest is not None and call.batch != latest.batch:
                break
            ids_differ = result.call_id is not None and call.call_id is not None
            if not ids_differ and (tool is None or tool in (call.tool, call.worker)):
                latest = call
        return latest

    def _forget_oldest(self, batch_size: int) -> None:
        expects_results = self.reports_results or self.waiting[-1].call_id is not None
        keep = _WAITING_KEPT if expects_results else max(_WAITING_KEPT_IF_NEVER_ANSWERED, batch_size)
        del self.waiting[:-keep]
        if keep > _WAITING_KEPT_IF_NEVER_ANSWERED:
            sizes = [
                len(f"{call.tool or ''}{call.worker or ''}{call.host}".encode()) for call in self.waiting
            ]
            excess = sum(sizes) - _WAITING_NAME_BYTES
            while excess > 0:
                excess -= sizes.pop(0)
                del self.waiting[0]


class Session(Struct):
    format: int = FORMAT
    started_at: float = 0
    last_at: float = 0
    runs: list[int] = field(default_factory=list)  # their keys, least recently used first
    states: dict[str, bytes] = field(default_factory=dict)
    memos: dict[str, bytes] = field(default_factory=dict)  # each door's private state
    customer_id: str | None = None
    halted: list[int] = field(default_factory=list)  # the keys of its halted runs
    checkpoint: str = ""  # the id of the latest checkpoint that this state includes
    customers: list[str] = field(default_factory=list)  # tags, once it is shared: see customers.py
    erased_at: float = 0  # when a customer was last taken out of it
    key_id: str = ""  # of the guard key that it last used
    steps: int = 0  # the lines that its timeline has had
    checkpointed_at: float = 0
    kept_until: float = 0  # while it is stopped or halted, being idle does not give it a fresh budget

    def spend_expires(self, now: float) -> float:
        """For a session that is in use now."""
        return max(now + SESSION_IDLE_SECONDS, self.kept_until)

    def is_idle(self, now: float) -> bool:
        return now - self.last_at >= SESSION_IDLE_SECONDS

    def without_runs(self) -> "Session":
        """What is kept of an idle session: whose it is, and the budget that was added to it."""
        states = {name: state for name, state in self.states.items() if name == "budget"}
        return replace(self, runs=[], halted=[], states=states, memos={})


def run_key(run_id: str | None) -> int:
    return 0 if run_id is None else digest(run_id)


def current_run(stored: Run | None, run_id: str | None, epoch: str, now: float) -> Run:
    """The stored run, or a new one."""
    if stored is None:
        return Run(run_id, f"{epoch}:{run_key(run_id)}", now, now)
    if has_ended(stored, now):
        # A slow call's result still belongs to its tool and host.
        return Run(
            None,
            epoch,
            now,
            now,
            numbered=stored.numbered,
            waiting=stored.waiting[-1:],
            is_pardoned=stored.is_pardoned,
        )
    if stored.started_at > now + CLOCKS_DIFFER_SECONDS:
        stored.started_at = now
    lift_lapsed_halt(stored, now)
    return stored


def has_ended(run: Run, now: float) -> bool:
    """A run with no id ends after five idle minutes, and its halt with it."""
    return run.id is None and now - run.last_at >= RUN_IDLE_SECONDS


def lift_lapsed_halt(run: Run, now: float) -> None:
    if run.halt is not None and run.halt.until is not None and now >= run.halt.until:
        run.lift_halt()
