"""A stored timeline as people read it: each call beside its result, with the calls behind a trip marked."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import msgspec

from runguard.engine.session import RUN_IDLE_SECONDS
from runguard.engine.timeline import CallLine, Entry, ResultLine, total_steps
from runguard.engine.verdicts import RunTotals
from runguard.history.trips.search import counts_as_delegation
from runguard.state.base import LOG_ENTRIES

_ROWS_IN_VIEW = 8
_MOST_ROWS_IN_VIEW = 30
_MOST_EARLIER_ROWS = 300  # large batches would make a page of megabytes


@dataclass(eq=False)
class Row:
    """A call, a result whose call is unknown, or a step that only reported."""

    entry: Entry
    run: int  # the same for all the rows of one run
    spent: Decimal | None  # the session's total up to this row
    call: CallLine | None = None
    result: ResultLine | None = None
    starts_step: bool = False  # the first row of its step, which shows the step's figures
    cost: Decimal | None = None
    context_tokens: int | None = None
    tokens_used: int | None = None  # the session's total up to this row
    similarity: float | None = None
    unread_cache_writes: int | None = None
    cache_excess: Decimal | None = None  # what those have cost beyond reading
    is_marked: bool = False
    is_trip: bool = False
    same_call_as: int | None = None
    same_result_as: int | None = None

    @property
    def failed(self) -> bool:
        result = self.result
        return result is not None and (result.error or result.http_error or (result.status_code or 0) >= 400)

    @property
    def answer(self) -> Hashable:
        """Equal for equal results. The same text with another status is another answer."""
        return self.result and (self.result.digest, self.result.status_code, self.failed)


@dataclass
class TimelineTable:
    """A session's timeline as table rows, with the one run that the page is about."""

    rows: list[Row] = field(default_factory=list)
    run: list[Row] = field(default_factory=list)  # the rows of the trip's run, or else of the latest
    entries: list[Entry] = field(default_factory=list)
    total_steps: int | None = 0  # of the session; None if an early release did not count them

    @property
    def is_truncated(self) -> bool:
        return self.total_steps != len(self.entries)

    @property
    def run_totals(self) -> RunTotals | None:
        """Up to the trip. None for one that an early release stored."""
        return step.run_totals if (step := self.tripping_step) else None

    @property
    def lacks_start_of_run(self) -> bool:
        if not (self.is_truncated and self.run):
            return False
        return not any(entry.opens_run and entry.run_id == self.run[0].entry.run_id for entry in self.entries)

    @property
    def earlier_rows(self) -> list[Row]:
        return self.rows[: self.collapsed_rows][-_MOST_EARLIER_ROWS:]

    @property
    def shown_steps(self) -> int:
        if self.collapsed_rows <= _MOST_EARLIER_ROWS:
            return len(self.entries)
        return len(self.entries) - self.entries.index(self.earlier_rows[0].entry)

    @property
    def calls(self) -> list[Row]:
        return [row for row in self.run if row.call]

    @property
    def marked(self) -> list[Row]:
        return [row for row in self.run if row.is_marked]

    @property
    def tripping_step(self) -> Entry | None:
        return next((row.entry for row in self.run if row.is_trip), None)

    @property
    def collapsed_rows(self) -> int:
        """How many of the first rows are out of view until asked for."""
        marks = (index - 1 for index, row in enumerate(self.rows) if row.is_marked)
        start = min(len(self.rows) - _ROWS_IN_VIEW, next(marks, len(self.rows)))
        start = max(start, len(self.rows) - _MOST_ROWS_IN_VIEW)
        return start if start > 2 else 0

    @property
    def context_tokens(self) -> int | None:
        return next(
            (row.context_tokens for row in reversed(self.run) if row.context_tokens is not None), None
        )

    @property
    def delegations(self) -> int:
        return max((row.entry.figures.get("delegation", {}).get("total", 0) for row in self.run), default=0)


def read_timeline_table(timeline: Sequence[Any], trip: Mapping[str, Any] | None = None) -> TimelineTable:
    entries = msgspec.convert(timeline, list[Entry])
    tripping = next((entry for entry in entries if trip and entry.caused(trip)), None)
    rows = _rows(entries)
    _note_repeats(rows)
    for row in rows:
        row.is_trip = row.entry is tripping
    last = next((row for row in reversed(rows) if row.is_trip), rows[-1] if rows else None)
    run = [row for row in rows if last and row.run == last.run]
    table = TimelineTable(rows, run, entries, total_steps(timeline, LOG_ENTRIES))
    if trip is not None:
        _mark(table.calls, trip)
    return table


def _rows(entries: list[Entry]) -> list[Row]:
    rows: list[Row] = []
    runs: dict[str | None, tuple[int, float]] = {}  # by run id: its `Row.run`, and its latest step's time
    unanswered: dict[tuple[str | None, int | None], Row] = {}
    spent = None
    for index, entry in enumerate(entries):
        run, last_at = runs.get(entry.run_id, (index, entry.at))
        if entry.run_id is None and entry.at - last_at >= RUN_IDLE_SECONDS:
            run = index
        runs[entry.run_id] = run, entry.at
        if (total := entry.figures.get("budget", {}).get("spent_usd")) is not None:
            spent = Decimal(total)
        elif entry.cost_usd is not None:
            spent = Decimal(entry.cost_usd) + (spent or 0)

        for result in entry.results:
            if (asked := unanswered.pop((entry.run_id, result.number), None)) is not None:
                asked.result = result
            else:
                rows.append(Row(entry, run, spent, result=result))
        own = [Row(entry, run, spent, call) for call in entry.calls]
        unanswered |= {(entry.run_id, row.call.number): row for row in own if row.call and entry.allowed}
        is_news = entry.figures or entry.cost_usd or entry.reserve_usd or entry.warned or entry.shadow
        if not own and (is_news or not entry.allowed):
            own = [Row(entry, run, spent)]
        if own:
            _add_step_figures(own[0])
            if rows and _merge_report(own[0], rows[-1]):
                rows.pop()
        rows += own
    return rows


def _add_step_figures(row: Row) -> None:
    entry = row.entry
    row.starts_step = True
    row.cost = Decimal(entry.cost_usd) if entry.cost_usd else None
    row.context_tokens = entry.figures.get("context", {}).get("tokens")
    row.tokens_used = entry.figures.get("budget", {}).get("tokens") or None
    row.similarity = entry.figures.get("spiral", {}).get("similarity")
    if writes := entry.figures.get("budget", {}).get("unread_cache_writes"):
        row.unread_cache_writes, row.cache_excess = (
            writes,
            Decimal(entry.figures["budget"]["unread_cache_usd"]),
        )


def _merge_report(row: Row, before: Row) -> bool:
    """Move the cost and tokens of `before` into `row`, if that is all it has to show. Returns whether it did.

    The proxy reports twice for every call, which would otherwise fill the table with near-empty rows.
    """
    entry = before.entry
    is_eventful = not entry.allowed or entry.warned or entry.shadow or "delegation" in entry.figures
    if before.call or before.result or before.run != row.run or is_eventful or before.unread_cache_writes:
        return False
    if (row.cost and before.cost) or (row.context_tokens and before.context_tokens):
        return False
    row.cost = row.cost or before.cost
    row.context_tokens = row.context_tokens or before.context_tokens
    row.tokens_used = row.tokens_used or before.tokens_used
    return True


def _note_repeats(rows: list[Row]) -> None:
    first: dict[tuple[str, int, str, Hashable], int] = {}

    def earlier(kind: str, row: Row, call: CallLine, content: Hashable) -> int | None:
        number = first.setdefault((kind, row.run, call.tool, content), call.number)
        return None if number == call.number else number

    for row in rows:
        if row.call and row.call.digest:
            row.same_call_as = earlier("call", row, row.call, row.call.digest)
        if row.call and row.result:
            row.same_result_as = earlier("result", row, row.call, row.answer)


def _mark(calls: list[Row], trip: Mapping[str, Any]) -> None:
    check, evidence = trip["reason"], trip["evidence"]
    cited = evidence.get("calls")
    scores = {
        call["number"]: call.get("similarity")
        for call in (cited if isinstance(cited, list) else ())
        if isinstance(call, dict) and isinstance(call.get("number"), int)
    }
    for row in calls:
        assert row.call is not None
        if row.call.number in scores:
            row.is_marked = True
            if isinstance(score := scores[row.call.number], int | float):
                row.similarity = score
        elif check == "http_failure" and cited is None:  # stored by a release that cited no calls
            is_at_host = not row.call.preview or (evidence.get("host") or "") in row.call.preview.lower()
            row.is_marked = row.failed and row.call.tool == trip["tool_name"] and is_at_host
        else:
            row.is_marked = counts_as_delegation(row.entry.worker, check, evidence)
