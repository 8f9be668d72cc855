"""Trips and sessions as files for `runguard replay`."""

import shlex
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from runguard.dashboard.frame.page import Page
from runguard.dashboard.frame.visit import Visit, attachment
from runguard.dashboard.rendering import link
from runguard.guard.session_view import inspect_session
from runguard.history.trips.events import get_event
from runguard.policy import Policy
from runguard.replay.export import export_timeline
from runguard.replay.recording import RecordError
from runguard.replay.steps import Export
from runguard.web.errors import not_found
from runguard.web.replay_files import JSON_LINES, export_line, export_trip, replay_gently
from runguard.wire import digest

_LOOPBACK = ("127.0.0.1", "::1", "localhost")
_SET_BY_PROXIES = (
    "forwarded",
    "x-forwarded-for",
    "x-forwarded-host",
    "x-forwarded-proto",
    "x-real-ip",
    "via",
)
_UNRECORDED = (
    "A change of policy or a resume can cause that, as can the settings that the proxy and the Claude Code "
    "hooks apply by themselves."
)


@dataclass(frozen=True)
class Offer:
    """An export as a page shows it."""

    app_id: str
    url: str
    command: str
    is_local: bool  # the command names this installation's own program
    caveats: list[str]
    is_left_out: bool  # a marked trip that cannot be scored


async def trip_offer(visit: Visit, trip: Mapping[str, Any]) -> Offer:
    export = await _export(visit, trip, trip)
    return _offer(visit, trip["app_id"], link(f"/trips/{trip['id']}/replay.jsonl"), _trip_file(trip), export)


async def download_trip(visit: Visit) -> Response:
    services = visit.services
    await visit.catch_up()
    trip = await services.database.read(get_event, visit.caller.reach, visit.path["id"], visit.now)
    if trip is None:
        raise not_found("This account has no such trip. Trips are kept for 30 days.")
    return _download(_trip_file(trip), trip["id"], trip["app_id"], await _export(visit, trip, trip))


async def show_session_export(visit: Visit) -> Response:
    session = await _session(visit)
    app_id, session_id = session["app_id"], session["session_id"]
    url = link("/sessions/replay.jsonl", id=session_id, app_id=app_id)
    offer = _offer(visit, app_id, url, _session_file(session), await _export(visit, session))
    return await visit.page("export_session", session_id=session_id, offer=offer)


async def download_session(visit: Visit) -> Response:
    session = await _session(visit)
    export = await _export(visit, session)
    return _download(_session_file(session), session["session_id"], session["app_id"], export)


async def _export(visit: Visit, owner: Mapping[str, Any], trip: Mapping[str, Any] | None = None) -> Export:
    """Build the export and replay it once, to detect things that the timeline lacks, such as a resume."""
    if trip is None:
        export = export_timeline(owner["timeline"])
    else:
        export = await export_trip(visit.services.database, visit.caller.reach, trip)
    if difference := await _first_difference(export, visit.app(owner["app_id"]).policy):
        found = f"Under the app's policy at the time of this export, the replay differs: {difference}."
        export.caveats = [f"{found} {_UNRECORDED}", *export.caveats]
    return export


async def _first_difference(export: Export, policy: Policy) -> str | None:
    try:
        async for answer in replay_gently(export, policy):
            if answer.difference:
                return answer.difference
    except RecordError as error:
        return str(error)
    return None


async def _session(visit: Visit) -> dict[str, Any]:
    app, session_id = visit.app(visit.query.get("app_id")), visit.query.get("id", "")
    session = await inspect_session(visit.services.guard.sessions, app, session_id, visit.now)
    if session is None:
        raise not_found("This app has no such live session. Its trips can still be exported.")
    return session


def _trip_file(trip: Mapping[str, Any]) -> str:
    return f"trip-{trip['id'][:8]}.jsonl"


def _session_file(session: Mapping[str, Any]) -> str:
    """Use a hash, since a session id is untrusted text and unsafe in a header or a shell command."""
    return f"session-{digest(session['session_id']) >> 32:08x}.jsonl"


def _offer(visit: Visit, app_id: str, url: str, file: str, export: Export) -> Offer:
    is_local = _is_on_this_machine(visit.request)
    is_left_out = export.mark is not None and export.mark.left_out is not None
    return Offer(app_id, url, replay_command(visit, file), is_local, export.caveats, is_left_out)


def replay_command(visit: Visit, file: str) -> str:
    program = _own_program() if _is_on_this_machine(visit.request) else ["runguard"]
    return shlex.join([*program, "replay", file, "--policy", "policy.json"])


def _is_on_this_machine(request: Request) -> bool:
    """Whether the visitor is local. Only local visitors are shown the server's paths."""
    is_direct = not any(header in request.headers for header in _SET_BY_PROXIES)
    peer = request.client.host if request.client else None
    return is_direct and peer in _LOOPBACK and request.url.hostname in _LOOPBACK


def _own_program() -> list[str]:
    """The full path of `runguard`, because a virtual environment is seldom on the user's PATH."""
    script = Path(sys.executable).with_name("runguard")
    return [str(script)] if script.is_file() else [sys.executable, "-m", "runguard"]


def _download(file: str, name: str, app_id: str, export: Export) -> Response:
    return Response(export_line(name, app_id, export), headers=attachment(file), media_type=JSON_LINES)


PAGES = [
    Page("GET", "/trips/{id}/replay.jsonl", download_trip),
    Page("GET", "/sessions/export", show_session_export, needs_database=False, needs_state_store=True),
    Page("GET", "/sessions/replay.jsonl", download_session, needs_database=False, needs_state_store=True),
]
