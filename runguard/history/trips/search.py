"""The text by which a trip is found, and the conditions that look in it.

The text has two parts. The first holds the names that filters compare, and the lines with random ids in them. The
second holds every line without those ids, so that `503` or `bad` is not found by chance in one.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from sqlalchemy import ColumnElement, or_

from runguard.common.bodies.lenient_json import without_surrogates
from runguard.common.masking.redact import mask
from runguard.common.typed import fold
from runguard.engine.customers import tag_of
from runguard.engine.session import RUN_IDLE_SECONDS
from runguard.history.trips.tables import events
from runguard.wire import Trip, TripEvent

Timeline = list[dict[str, Any]]

_MOST_CHARACTERS = 20_000
_MOST_TERMS = 12
_SHORTEST_PART_OF_AN_ID = 6
# Control characters, which `_fold` removes from what users send.
_SECOND_PART = "\x01"
_NAME_MARKS = {"tool_name": "\x02", "session_id": "\x03", "customer_id": "\x04", "model": "\x05"}
_GUEST_MARK = "\x06"  # before the tag of each other customer who has steps in the timeline
_MARKS = re.compile(r"[\x01-\x06]")
_ESCAPES = re.compile(r'(?:\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})+')
_MOST_ESCAPINGS = 3  # JSON inside a string of JSON, and so on
_QUOTES = '"“”„'
_TERM = re.compile(rf"[{_QUOTES}](.+?)[{_QUOTES}](?!\S)|\S+")
_UUID_OR_LONG_WORD = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-z]{8,}")
# Hexadecimal, a number as long as a timestamp, or digits scattered among letters.
_RANDOM = re.compile(r"(?=.*\d)(?=.*[a-f-])[0-9a-f-]+$|\d{12}|(?:[a-z]*\d+(?!\d)){3}")


def search_text(trip: Trip, app_id: str, timeline: Timeline) -> str:
    event = trip.event
    names = [
        ("tool_name", event.tool_name),
        ("tool_name", event.worker),
        ("session_id", trip.session_id),
        ("customer_id", event.customer_id),
        ("model", event.model),
    ]
    texts = [app_id, event.run_id, event.flow, event.reason, *(name for _, name in names), event.detail]
    texts += _texts_of_calls(event, timeline)
    written = [text for text in texts if text]
    lines = _lines(written) + _lines(meant for text in written for meant in _unescaped(text))
    plain = [_UUID_OR_LONG_WORD.sub(_unless_random, line) for line in lines]
    with_ids = [line for line, without in zip(lines, plain, strict=True) if line != without]
    marked = [_marked(column, name) for column, name in names if name]
    guests = {entry.get("customer", "") for entry in timeline} - {"", tag_of(event.customer_id)}
    marked += [_GUEST_MARK + tag for tag in sorted(guests)]
    return "\n".join([event.id, event.decision_id, *marked, *with_ids, _SECOND_PART, *plain])


def search_text_of_stored(row: Mapping[str, Any], timeline: Timeline) -> str:
    """From a trip's columns and its evidence."""
    stored = {name: value for name, value in row.items() if name in TripEvent.__struct_fields__}
    event = TripEvent(**stored | {"at": row["at"].timestamp()})
    return search_text(Trip("", row["session_id"], event), row["app_id"], timeline)


def with_names(search: str, names: dict[str, str]) -> str:
    """A trip's text with these too, by their columns."""
    marked = [_marked(column, name) for column, name in names.items()]
    plain = [_UUID_OR_LONG_WORD.sub(_unless_random, _fold(name)) for name in names.values()]
    return "\n".join([*marked, search, *plain])


def matches(query: str) -> Iterator[ColumnElement[bool]]:
    """Conditions that all hold where each word and quoted phrase of the query occurs."""
    search = events.c.search
    terms = (found[1] or found[0].strip(_QUOTES) for found in _TERM.finditer(_fold(query)))
    for term in [term for term in terms if term][:_MOST_TERMS]:
        yield search.contains(term, autoescape=True)
        if len(term) < _SHORTEST_PART_OF_AN_ID:
            escaped = re.sub(r"[/%_]", r"/\g<0>", term)
            yield search.like(f"%{_SECOND_PART}%{escaped}%", escape="/")


def is_named(column: str, name: str) -> ColumnElement[bool]:
    """Whatever the letter case and the spaces around it. A worker's name counts as a tool's."""
    is_exact = events.c[column].in_([name, name.strip(), name.strip().lower()])  # also a name that was cut
    return or_(is_exact, events.c.search.contains(_marked(column, name), autoescape=True))


def has_steps_of(customer_tag: str) -> ColumnElement[bool]:
    """Whether the trip is not this customer's, and yet its timeline holds steps of theirs."""
    return events.c.search.contains(_GUEST_MARK + customer_tag, autoescape=True)


def _lines(texts: Iterable[str]) -> list[str]:
    return "\n".join(dict.fromkeys(map(_fold, texts)))[:_MOST_CHARACTERS].splitlines()


def _unescaped(text: str) -> Iterator[str]:
    """What the text says if it is JSON. A preview may be cut short or be plain text, so it cannot be parsed."""
    for _ in range(_MOST_ESCAPINGS):
        if (meant := _ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), text)) == text:
            return
        text = mask(without_surrogates(meant))  # an escape may have hidden a secret's shape
        yield text


def _marked(column: str, name: str) -> str:
    return f"{_NAME_MARKS[column]}{_fold(name)}{_NAME_MARKS[column]}"


def _unless_random(word: re.Match[str]) -> str:
    return " " if _RANDOM.match(word[0]) else word[0]


def _texts_of_calls(event: TripEvent, timeline: Timeline) -> list[str | None]:
    """Of the step that tripped and the calls behind it: arguments first, and the latest first."""
    entries = list(_of_run(event, timeline))
    cited = event.evidence.get("calls")
    numbers = (
        [call.get("number") for call in cited if isinstance(call, dict)] if isinstance(cited, list) else []
    )
    for entry in entries:
        if counts_as_delegation(entry.get("worker"), event.reason, event.evidence):
            numbers += [call.get("number") for call in entry.get("calls", ())]
    lines = [
        line
        for kind in ("calls", "results")
        for entry in entries
        for line in entry.get(kind, ())
        if entry.get("decision_id") == event.decision_id or line.get("number") in numbers
    ]
    return [
        str(line[name]) for line in lines for name in ("tool", "status_code", "preview") if line.get(name)
    ]


def counts_as_delegation(worker: str | None, reason: str, evidence: dict[str, Any]) -> bool:
    """Whether a step that went to this worker is behind a trip."""
    if reason != "delegation" or worker is None:
        return False
    return evidence.get("limit") != "max_per_worker" or worker == evidence.get("worker")


def _of_run(event: TripEvent, timeline: Timeline) -> Iterator[dict[str, Any]]:
    """The latest entry first."""
    next_at = event.at
    for entry in reversed(timeline):
        if entry.get("run_id") == event.run_id:
            if event.run_id is None and next_at - entry.get("at", next_at) >= RUN_IDLE_SECONDS:
                return
            next_at = entry.get("at", next_at)
            yield entry


def _fold(text: str) -> str:
    """Case is folded here, so that search does not depend on the database's locale."""
    return fold(_MARKS.sub(" ", text))
