"""Joins a session as this process has changed it with the session as the store has it now.

Sums add what was gained since the backlog's base. A halt stands, whichever side has it. What cannot be added,
such as a check's memory of the latest calls, is taken from the side that was active last.
"""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from runguard.checks import installed_checks
from runguard.checks.budget import BudgetState
from runguard.engine.decide import read_state
from runguard.engine.session import RUN_IDLE_SECONDS, RUNS_KEPT, Run, Session
from runguard.guard.local.backlog import Backlog, Entry
from runguard.guard.transaction import read_run, read_session, summary_of
from runguard.lib.money import ZERO
from runguard.store.state.base import Change, Snapshot
from runguard.wire import digest

_STAMPS_MEMO = "written_back"
_STAMPS_KEPT = 64
_EPISODES_KEPT = 32

_pack = msgspec.msgpack.Encoder().encode


def session_in(snapshot: Snapshot) -> Session:
    """However long it has been idle."""
    return read_session(snapshot, 0) or Session()


def has_stamp(session: Session, backlog: Backlog) -> bool:
    """Whether the backlog has been merged into it already."""
    return bytes.fromhex(backlog.stamp) in session.memos.get(_STAMPS_MEMO, b"")


def changed_runs(backlog: Backlog) -> list[int]:
    return [key for key, run in backlog.state.runs.items() if run != backlog.base.runs.get(key)]


def merge(backlog: Backlog, stored: Snapshot, theirs: Session, repeats: Sequence[Entry]) -> Change:
    """`theirs` is the session in `stored`, and is changed. `repeats` are entries that it has counted already."""
    base, ours = session_in(backlog.base), session_in(backlog.state)
    has_begun_anew = backlog.base.head is not None and theirs.started_at > base.started_at
    runs, summaries = {}, dict(backlog.summaries)
    for key in changed_runs(backlog):
        if (run := read_run(backlog.state.runs[key])) is None:
            continue
        other = read_run(stored.runs.get(key)) if key in theirs.runs else None
        if other is not None and _is_over_before(run, other):
            continue
        own_repeats = [entry for entry in repeats if entry.run == key]
        runs[key] = _merge_run(read_run(backlog.base.runs.get(key)), run, other, own_repeats, has_begun_anew)
        if summary := summaries.pop(run.epoch, None):
            summaries[runs[key].epoch] = summary_of(summary.app_uid, summary.session_id, None, runs[key])

    order = [*(key for key in theirs.runs if key not in runs), *(key for key in ours.runs if key in runs)]
    _merge_session(base, ours, theirs, backlog, repeats)
    theirs.runs, dropped = order[-RUNS_KEPT:], order[:-RUNS_KEPT]
    return Change(
        stored.version,
        backlog.stamp.encode(),
        _pack(theirs),
        {key: _pack(run) for key, run in runs.items() if key not in dropped},
        dropped,
        without_repeats(backlog.timeline, repeats),
        summaries=[replace(summary, customer_id=theirs.customer_id) for summary in summaries.values()],
    )


def without_repeats(timeline: Sequence[bytes], repeats: Sequence[Entry]) -> list[bytes]:
    ids = [entry.request_id.encode() for entry in repeats]
    return [line for line in timeline if not any(request_id in line for request_id in ids)]


def _merge_session(
    base: Session, ours: Session, theirs: Session, backlog: Backlog, repeats: Sequence[Entry]
) -> None:
    settled = [digest(entry.hold_id) for entry in backlog.entries if entry.hold_id]
    settled += [hold for hold in ours.settled if hold not in base.settled]
    theirs.settled = list(dict.fromkeys([*theirs.settled, *settled]))  # the next settlement files the excess
    budget = _merge_budget(base, ours, theirs, repeats)
    is_later = ours.last_at >= theirs.last_at
    stamps = theirs.memos.get(_STAMPS_MEMO, b"") + (stamp := bytes.fromhex(backlog.stamp))
    theirs.states = _merge_parts(base.states, ours.states, theirs.states, is_later) | {
        "budget": _pack(budget)
    }
    theirs.memos = _merge_parts(base.memos, ours.memos, theirs.memos, is_later)
    theirs.memos[_STAMPS_MEMO] = stamps[-_STAMPS_KEPT * len(stamp) :]
    theirs.started_at = theirs.started_at or ours.started_at
    theirs.last_at = max(theirs.last_at, ours.last_at)
    theirs.customer_id = theirs.customer_id or ours.customer_id


def _merge_budget(base: Session, ours: Session, theirs: Session, repeats: Sequence[Entry]) -> BudgetState:
    """`theirs.settled` must already hold what the backlog has settled."""
    before, now, budget = (_budget_of(session) for session in (base, ours, theirs))
    counted = [row for entry in repeats for row in entry.rows]
    gained = now.spent - before.spent - sum(row.cost_usd for row in counted)
    tokens = now.tokens - before.tokens - sum(row.input_tokens + row.output_tokens for row in counted)
    budget.spent, budget.tokens = max(budget.spent + gained, ZERO), budget.tokens + max(tokens, 0)
    closed = {*theirs.settled, *ours.settled, *(before.holds.keys() - now.holds.keys())}
    taken = {key: hold for key, hold in now.holds.items() if key not in before.holds}
    budget.holds = {key: hold for key, hold in (budget.holds | taken).items() if key not in closed}
    return budget


def _budget_of(session: Session) -> BudgetState:
    state: BudgetState = read_state(installed_checks()["budget"], session.states)
    return state


def _merge_parts(
    base: Mapping[str, bytes], ours: Mapping[str, bytes], theirs: Mapping[str, bytes], is_later: bool
) -> dict[str, bytes]:
    merged = {}
    for name in {**theirs, **ours}:
        before, own, other = base.get(name), ours.get(name), theirs.get(name)
        takes_own = own != before and (is_later or other == before)
        if (value := own if takes_own else other) is not None:
            merged[name] = value
    return merged


def _is_over_before(run: Run, other: Run) -> bool:
    """Runs with no id share one key, and follow each other after a pause."""
    return run.id is None and run.epoch != other.epoch and other.started_at - run.last_at >= RUN_IDLE_SECONDS


def _merge_run(
    base: Run | None, ours: Run, theirs: Run | None, repeats: Sequence[Entry], has_begun_anew: bool
) -> Run:
    if base is None or base.epoch != ours.epoch:
        base = Run(ours.id, ours.epoch, ours.started_at, ours.started_at)
    halt = ours.halt
    if halt == base.halt and (has_begun_anew or (theirs is not None and theirs.resumes > base.resumes)):
        halt = None  # it was lifted through another server
    if theirs is None or _is_over_before(theirs, ours):
        return replace(ours, halt=halt)

    is_outdated = halt is None and theirs.resumes > ours.resumes
    calls = ours.calls_made - base.calls_made - sum(entry.calls for entry in repeats)
    cost = ours.cost_usd - base.cost_usd - sum(entry.cost_usd for entry in repeats)
    return replace(
        ours if ours.last_at >= theirs.last_at and not is_outdated else theirs,
        epoch=theirs.epoch,
        started_at=min(ours.started_at, theirs.started_at),
        last_at=max(ours.last_at, theirs.last_at),
        calls_made=theirs.calls_made + max(calls, 0),
        cost_usd=theirs.cost_usd + cost,
        refusals=theirs.refusals if is_outdated else max(ours.refusals, theirs.refusals),
        halt=theirs.halt or halt,
        episodes=list(dict.fromkeys([*theirs.episodes, *ours.episodes]))[-_EPISODES_KEPT:],
        peaks={
            name: max(ours.peaks.get(name, 0), theirs.peaks.get(name, 0))
            for name in ours.peaks | theirs.peaks
        },
        first_tripped_under=ours.first_tripped_under | theirs.first_tripped_under,
        resumes=max(ours.resumes, theirs.resumes),
        calls_forgiven=max(ours.calls_forgiven, theirs.calls_forgiven),
    )
