"""Taking one customer out of a live session that others use too. Its spend, halts and added budget stay."""

import contextlib
from collections.abc import Callable, Iterator

import msgspec

from runguard.engine.customers import UNLISTED, served_by, tag_of
from runguard.engine.session import OBSERVED_MEMO, Run, run_key
from runguard.engine.timeline import Entry
from runguard.guard.stored_session import StoredSession
from runguard.proxy.conversation import kept_warnings
from runguard.proxy.conversation.cursors import Cursors

_HALT_DETAIL = "The details were erased with another customer's data."
_NO_EPISODE = 0

_read_entry = msgspec.json.Decoder(Entry).decode


def take_out(
    customer_id: str, clock: Callable[[], float], stored: StoredSession, timeline: list[bytes]
) -> list[bytes]:
    """Edit the session and its runs in place, and return the rest of the timeline."""
    session, tag = stored.session, tag_of(customer_id)
    served = served_by(session)
    first = served[0] if served else ""
    lines = [*_readable(timeline)]
    their_steps = {run_key(entry.run_id) for _, entry in lines if (entry.customer or first) == tag}
    joined, gone = set(), set()
    for key, run in [*stored.runs.items()]:
        owners = run.customers or [first]
        if owners == [tag]:
            gone.add(key)
            del stored.runs[key]
        elif tag in owners or key in their_steps or tag in (run.halted_for, tag_of(run.customer_id)):
            joined.add(key)
            _leave_run(run, tag, first)
    if joined or gone:
        session.states.pop("http_failure", None)  # it names hosts
        session.memos.pop(OBSERVED_MEMO, None)  # likewise
        session.memos.pop(kept_warnings.MEMO, None)
        _leave_conversations(session.memos, joined, gone)
    session.customers = [other for other in served if other != tag]
    if session.customer_id == customer_id:
        session.customer_id = None
    session.erased_at = clock()
    return [line for line, entry in lines if (entry.customer or first) != tag]


def may_have_served(tags: list[str], customer_id: str) -> bool:
    return tag_of(customer_id) in tags or UNLISTED in tags


def _leave_run(run: Run, tag: str, first: str) -> None:
    run.customers = [other for other in run.customers or [first] if other != tag]
    run.states, run.waiting, run.last_tool = {}, [], None  # these mix everyone's calls
    if run.episodes:  # an episode's trip may have been theirs, so the next refusal is stored again
        run.episodes = [_NO_EPISODE]
    if tag_of(run.customer_id) == tag:
        run.customer_id = None
    if (run.halted_for or first) == tag:
        run.halted_for = ""
        if run.halt is not None:
            run.halt.detail, run.halt.tool = _HALT_DETAIL, None


def _leave_conversations(memos: dict[str, bytes], joined: set[int], gone: set[int]) -> None:
    """The others' cursors stay, since they tie conversations to their halted runs."""
    cursors = Cursors(memos)
    if not cursors.all:
        return
    kept = [cursor for cursor in cursors.all if run_key(cursor.run_id) not in gone]
    for cursor in kept:
        if run_key(cursor.run_id) in joined:
            cursor.refusal = None
    cursors.replace(memos, kept)


def _readable(timeline: list[bytes]) -> Iterator[tuple[bytes, Entry]]:
    for line in timeline:
        with contextlib.suppress(msgspec.DecodeError, UnicodeError):
            yield line, _read_entry(line)
