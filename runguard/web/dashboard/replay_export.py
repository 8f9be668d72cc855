"""A trip's run in the format that `runguard replay` reads."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

from runguard.engine.timeline import CallLine, ResultLine
from runguard.lib.money import ZERO, plain
from runguard.lib.redact import MASK
from runguard.web.dashboard.timeline_rows import Story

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
