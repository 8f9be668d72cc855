"""Trips and sessions as files for `runguard replay`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from starlette.responses import Response

from runguard.engine.timeline import CallLine, ResultLine
from runguard.guard.session_view import inspect_session
from runguard.lib.lenient_json import encode_json
from runguard.lib.money import ZERO, plain
from runguard.lib.redact import MASK
from runguard.store.events import get_event
from runguard.web.dashboard.page import Page, Visit, attachment
from runguard.web.dashboard.rendering import link
from runguard.web.dashboard.timeline_rows import Story, read_story
from runguard.web.errors import not_found
from runguard.wire import digest

# The spiral check overlooks what resembles a random id, so digests are written in letters alone.
_AS_LETTERS = str.maketrans("0123456789", "ghijklmnop")


def replay_record(trip: Mapping[str, Any], story: Story) -> dict[str, Any]:
    lossy_calls = _lossy(row.call for row in story.calls if row.call)
    lossy_results = _lossy(row.result for row in story.calls if row.result)
    calls = []
    reported: dict[str, Any] = {}  # cost and context reported since the previous call
    charged: Decimal = ZERO
    for row in story.run:
        if row.spent is not None and row.spent != charged:  # the first cost includes earlier runs' spend
            reported["cost_usd"] = plain(row.spent - charged + Decimal(reported.get("cost_usd", 0)))
            charged = row.spent
        if row.context_tokens is not None:
            reported["context_tokens"] = row.context_tokens
        if row.call is None:
            continue
        call = {"tool": row.call.tool, **_arguments(row.call, lossy_calls), "result": None, "error": None}
        if row.result is not None:
            call |= _outcome(row.result, lossy_results)
        if row.entry.worker is not None:
            call["worker"] = row.entry.worker
        if len(row.entry.calls) > 1:
            call["batch"] = row.entry.calls[0].number
        calls.append(call | reported | {"at": row.entry.at})
        reported = {}
    labels = {"id": trip["id"], "source": trip["app_id"], "task": None, "model": None, "outcome": None}
    return labels | {"calls": calls, "after": reported}


def _lossy(lines: Iterable[CallLine | ResultLine]) -> set[str | None]:
    """The previews that cannot stand for their text alone: clipped, or masked so that two texts look alike."""
    digests = defaultdict(set)
    for line in lines:
        digests[line.preview].add(line.digest)
    return {
        text
        for text, found in digests.items()
        if text is None or text.endswith("…") or (MASK in text and len(found) > 1)
    }


def _arguments(call: CallLine, lossy: set[str | None]) -> dict[str, Any]:
    if call.digest is None or call.preview not in lossy:
        return {"args": call.preview}
    if call.preview is None:
        return {"args": None, "args_hash": call.digest}
    return {"args": {"preview": call.preview, "digest": call.digest.translate(_AS_LETTERS)}}


def _outcome(result: ResultLine, lossy: set[str | None]) -> dict[str, Any]:
    text = result.preview
    if text in lossy:
        text = f"{text or ''}[{result.digest.translate(_AS_LETTERS)}]"
    http = {"status_code": result.status_code, "http_error": result.http_error}
    return {"result": text, "error": result.error} | {name: value for name, value in http.items() if value}


@dataclass(frozen=True)
class Offer:
    """An export as a page shows it."""

    app_id: str
    url: str
    command: str
    caveats: list[str]


async def trip_offer(visit: Visit, trip: Mapping[str, Any]) -> Offer:
    return Offer(trip["app_id"], f"/trips/{trip['id']}/replay.jsonl", _command(_trip_file(trip)), [])


async def download_trip(visit: Visit) -> Response:
    services = visit.services
    await services.trip_writer.catch_up()
    trip = await services.database.read(get_event, visit.caller.account_id, visit.path["id"], visit.now)
    if trip is None:
        raise not_found("This account has no such trip. Trips are kept for 30 days.")
    return _download(_trip_file(trip), replay_record(trip, read_story(trip["timeline"], trip)))


async def show_session_export(visit: Visit) -> Response:
    session = await _session(visit)
    app_id, session_id = session["app_id"], session["session_id"]
    url = link("/sessions/replay.jsonl", id=session_id, app_id=app_id)
    offer = Offer(app_id, url, _command(_session_file(session)), [])
    return await visit.page("export_session", session_id=session_id, offer=offer)


async def download_session(visit: Visit) -> Response:
    session = await _session(visit)
    record = replay_record(session | {"id": session["session_id"]}, read_story(session["timeline"]))
    return _download(_session_file(session), record)


async def _session(visit: Visit) -> dict[str, Any]:
    app, session_id = visit.app(visit.query.get("app_id")), visit.query.get("id", "")
    session = await inspect_session(visit.services.state.sessions, app, session_id, visit.now)
    if session is None:
        raise not_found("This app has no such live session. Its trips can still be exported.")
    return session


def _trip_file(trip: Mapping[str, Any]) -> str:
    return f"trip-{trip['id'][:8]}.jsonl"


def _session_file(session: Mapping[str, Any]) -> str:
    """The session's id is the caller's text, which has no place in a header or a shell command."""
    return f"session-{digest(session['session_id']) >> 32:08x}.jsonl"


def _command(file: str) -> str:
    return f"runguard replay {file} --policy policy.json"


def _download(file: str, record: Mapping[str, Any]) -> Response:
    return Response(encode_json(record) + b"\n", headers=attachment(file), media_type="application/x-ndjson")


PAGES = [
    Page("GET", "/trips/{id}/replay.jsonl", download_trip),
    Page("GET", "/sessions/export", show_session_export),
    Page("GET", "/sessions/replay.jsonl", download_session),
]
