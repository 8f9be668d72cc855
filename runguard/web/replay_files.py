"""Exports as lines of a file for `runguard replay`, for the API and the dashboard: one, or all marked trips."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from typing import Any

import msgspec
from starlette.responses import Response, StreamingResponse

from runguard.accounts.policy_history import policy_at
from runguard.accounts.reach import Reach
from runguard.common.bodies.lenient_json import encode_json
from runguard.db.database import Database
from runguard.history.trips.events import EventFilter, find_events, get_event
from runguard.policy import Policy
from runguard.replay.export import export_timeline
from runguard.replay.recording import RecordError
from runguard.replay.rerun import Answer, rerun
from runguard.replay.steps import Export, Mark
from runguard.replay.verdicts import stop_for
from runguard.web.errors import invalid

JSON_LINES = "application/x-ndjson"
MARKED_FILE = "marked-trips.jsonl"
_PAGE = 500
_RULE = ("limit", "pattern")  # the evidence that tells one rule of a check from another
_NOT_REPRODUCED = "A replay under the policy of its time does not make this trip."
_UNRECORDED = (
    "No timeline holds other sessions, a resume or a door's own settings, and an upgrade may change a check."
)


def export_line(name: str, app_id: str, export: Export) -> bytes:
    return encode_json({"id": name, "source": app_id, "outcome": None, **msgspec.to_builtins(export)}) + b"\n"


async def replay_gently(export: Export, policy: Policy) -> AsyncIterator[Answer]:
    for answer in rerun(export, policy):
        yield answer
        await asyncio.sleep(0)  # the checks are not made for threads, and live decisions must not wait


async def export_trip(database: Database, reach: Reach, trip: Mapping[str, Any]) -> Export:
    """With its mark, if it has one."""
    export = export_timeline(trip["timeline"], trip)
    if trip["verdict"] is not None:
        mark = export.mark = Mark(trip["verdict"], trip["reason"], trip["shadow"], trip["verdict_note"])
        # Not today's policy: a wrong stop is often followed by a change that ends it.
        policy = await database.read(policy_at, reach.account_id, trip["app_id"], trip["at"])
        if not await _is_reproduced(trip, mark, export, policy):
            mark.left_out = " ".join([_NOT_REPRODUCED, *export.caveats, _UNRECORDED])
    return export


async def _is_reproduced(trip: Mapping[str, Any], mark: Mark, export: Export, policy: Policy) -> bool:
    """Whether the same rule trips at the same step. If not, another policy's answer would prove nothing."""
    if not export.ends_in_trip:
        return False
    try:
        answers = [answer async for answer in replay_gently(export, policy)]
    except RecordError:
        return False
    last = answers[-1]
    evidence = [event.evidence for event in last.trips if event.reason == mark.check]
    if last.decision.reason == mark.check:  # after a resume, what was a new trip is only a repeat here
        evidence.append(last.decision.evidence or {})
    return stop_for(mark, answers) is last and any(
        all(found.get(name) == trip["evidence"].get(name) for name in _RULE) for found in evidence
    )


async def marked_set(database: Database, reach: Reach, wanted: EventFilter, now: float) -> Response:
    """Every marked trip that matches, newest first."""
    if wanted.verdict == "unmarked":
        raise invalid("verdict", "this export holds only marked trips. Give right or wrong, or leave it out")
    wanted = wanted.model_copy(update={"verdict": wanted.verdict or "marked", "limit": _PAGE})
    first = await database.read(find_events, reach, wanted, now)  # before streaming, so a failure is an error

    async def lines() -> AsyncIterator[bytes]:
        events, wanted.cursor = first
        while True:
            for event in events:
                trip = await database.read(get_event, reach, event["id"], now)
                if trip is not None and trip["verdict"] is not None:  # it may have gone since it was listed
                    yield export_line(trip["id"], trip["app_id"], await export_trip(database, reach, trip))
            if wanted.cursor is None:
                return
            events, wanted.cursor = await database.read(find_events, reach, wanted, now)

    headers = {"Content-Disposition": f'attachment; filename="{MARKED_FILE}"', "Cache-Control": "no-store"}
    return StreamingResponse(lines(), headers=headers, media_type=JSON_LINES)
