"""Facts that help someone judge whether a trip was right. They state counts, and leave the verdict to the reader."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from runguard.checks.spiral.rules.chat import CHAT_TURN
from runguard.dashboard.rendering import money
from runguard.dashboard.runs.timeline_rows import Row, TimelineTable, read_timeline_table
from runguard.dashboard.wording import quoted

_WORKERS_NAMED = 4


class Fact(NamedTuple):
    kind: Literal["for", "against", "note"]  # whether it supports the trip
    text: str


def facts_about(trip: Mapping[str, Any], table: TimelineTable) -> list[Fact]:
    evidence = trip["evidence"]
    if trip["tool_name"] == CHAT_TURN:
        return [
            Fact(
                "note",
                "The messages are not kept. A drill or a game with very few turns to choose from can look the same.",
            )
        ]
    if evidence.get("pattern") == "only_pictures_change":
        return [
            Fact(
                "for",
                f"For {evidence['count']} pictures, neither the results nor the model said anything new.",
            ),
            Fact("against", "Each picture may differ from the last. RunGuard cannot tell by how much."),
        ]
    if trip["reason"] == "spiral" and trip["evidence"].get("pattern") == "repeated_runs":
        return list(_of_repeats(evidence, trip["observed"]))
    if trip["reason"] == "spiral" and len(table.marked) > 1:
        return list(_of_loop(table.marked))
    if trip["reason"] == "http_failure":
        return list(_of_failures(evidence))
    return list(_of_run(table))


def what_happened_next(trip: Mapping[str, Any], session: Mapping[str, Any] | None) -> str:
    """What the run did after the trip, as far as the live session shows."""
    if session is None:
        return "The session is not live: it has ended or was reset, or the request named none."
    if not session["runs"]:
        return "The session has been idle for hours, and only its spend is kept."
    rows = read_timeline_table(session["timeline"], trip).run
    places = [index for index, row in enumerate(rows) if row.is_trip]
    if not places:
        return "The session has moved on since."
    later = [row.entry.allowed for row in rows[places[-1] + 1 :] if row.call]
    allowed, refused = later.count(True), later.count(False)
    is_halted = any(run["halt"] and run["run_id"] == trip["run_id"] for run in session["runs"])
    passed = "seen" if trip["observed"] else "allowed"
    counts = [f"{count} {word}" for count, word in ((allowed, passed), (refused, "refused")) if count]
    since = f"Calls in this run since: {', '.join(counts)}." if counts else "The run has made no call since."
    return f"{since} It is halted." if is_halted else since


def _of_repeats(evidence: Mapping[str, Any], is_observed: bool) -> Iterator[Fact]:
    yield Fact("for", f"{evidence['count']} runs of this task, one after another, brought nothing new.")
    if len({run["session_id"] for run in evidence["runs"]}) > 1 and evidence["ending"] != "fed_itself":
        yield Fact("note", "They were in several sessions. If those are people, send a customer id for each.")
    if not is_observed:
        yield Fact(
            "note", "Only this task is refused. A resume ends that at once, and so does a good trial run."
        )


def _of_loop(marked: list[Row]) -> Iterator[Fact]:
    calls = {(row.call.tool, row.call.digest) for row in marked if row.call}
    scores = [row.similarity for row in marked if row.similarity]
    if len(calls) == 1:
        yield Fact("for", f"All {len(marked)} marked calls have identical arguments.")
    elif len(calls) < len(marked):
        yield Fact("for", f"The {len(marked)} marked calls hold only {len(calls)} different requests.")
    else:
        alike = f", with similarity up to {max(scores):.2f}" if scores else ""
        yield Fact("note", f"The {len(marked)} marked calls differ in their arguments{alike}.")

    results = [row.answer for row in marked if row.result]
    if not results:
        yield Fact(
            "against", "No results were reported, so only arguments were judged. Polling looks the same."
        )
    elif all(row.failed for row in marked if row.result):
        yield Fact("for", "Every one that ran ended in an error.")
    elif len(set(results)) < len(results):
        different = len(set(results))
        text = "are identical" if different == 1 else f"hold only {different} different answers"
        yield Fact("for", f"Their {len(results)} results {text}.")
    elif len(results) > 1:
        yield Fact("against", "Their results are not identical. See whether more than ids and times changed.")


def _of_failures(evidence: Mapping[str, Any]) -> Iterator[Fact]:
    yield Fact("for", f"{evidence['failures']:,} of {evidence['attempts']:,} calls to it failed.")
    if evidence.get("same_request"):
        yield Fact("for", f"The same request was rejected {evidence['in_a_row']:,} times.")
    elif 1 < evidence.get("in_a_row", 0) < evidence["attempts"]:
        yield Fact("for", f"The last {evidence['in_a_row']:,} failed in a row.")


def _of_run(table: TimelineTable) -> Iterator[Fact]:
    calls = table.calls
    last = "last " if table.lacks_start_of_run else ""
    of_calls = f"its last {len(calls)} calls" if last else f"{len(calls)} calls"
    if len(calls) > 1:
        if repeats := sum(row.same_call_as is not None for row in calls):
            yield Fact("for", f"{repeats} of {of_calls} repeated an earlier one exactly.")
        elif all(row.call and row.call.digest for row in calls):
            yield Fact(
                "against", f"None of its {last}{len(calls)} calls repeated another. It may be one long task."
            )
    if stale := sum(row.same_result_as is not None for row in calls):
        yield Fact("for", f"{stale} of {of_calls} returned a result seen before.")
    if workers := Counter(row.entry.worker for row in calls if row.entry.worker and row.starts_step):
        shares = ", ".join(
            f"{count} to {quoted(worker)}" for worker, count in workers.most_common(_WORKERS_NAMED)
        )
        if others := sum(count for _, count in workers.most_common()[_WORKERS_NAMED:]):
            shares += f", {others} to others"
        yield Fact(
            "note", f"{f'Its last {workers.total()} delegations' if last else 'Delegations'}: {shares}."
        )
    if len(costs := [row.cost for row in table.run if row.cost]) > 1:
        yield Fact("note", f"Its {last}{len(costs)} model calls cost up to {money(max(costs))} each.")
