"""A session's timeline: one line for each step, stored as JSON."""

from typing import Any

from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from runguard.engine.decide import Outcome
from runguard.lib.lenient_json import encode_json
from runguard.lib.money import plain
from runguard.lib.redact import preview

_ITEMS_WITH_PREVIEWS = 16  # of one batch, so that a line stays small


class CallLine(Struct, omit_defaults=True):
    number: int
    tool: str
    digest: str | None = None  # equal for equal arguments, also when previews are clipped or off
    preview: str | None = None


class ResultLine(Struct, omit_defaults=True):
    digest: str
    number: int | None = None  # of the call that it answers
    tool: str | None = None
    preview: str | None = None
    error: bool = False
    status_code: int | None = None
    http_error: bool = False


class Entry(Struct, omit_defaults=True):
    at: float
    decision_id: str
    allowed: bool
    run_id: str | None = None
    reason: str | None = None
    results: list[ResultLine] = []
    calls: list[CallLine] = []
    worker: str | None = None
    cost_usd: str | None = None
    reserve_usd: str | None = None
    warned: list[str] = []
    shadow: list[str] = []
    figures: dict[str, dict[str, Any]] = {}  # by check: similarity, delegation counts, tokens, spend


def timeline_entry(outcome: Outcome, previews: bool) -> bytes:
    turn, decision = outcome.turn, outcome.decision
    step = turn.step
    shown = _ITEMS_WITH_PREVIEWS if previews else 0
    now = int(turn.now * 1000) / 1000
    entry = Entry(
        now, decision.decision_id, decision.allowed, step.run_id, decision.reason, figures=outcome.figures
    )
    for index, reply in enumerate(turn.replies):
        result = reply.result
        text = preview(result.text) if index < shown else None
        entry.results.append(
            ResultLine(
                _short_digest(result.text),
                reply.number,
                reply.tool,
                text,
                result.error,
                result.status_code,
                result.http_error,
            )
        )
    for index, call in enumerate(step.calls or ([step.task] if step.task else ())):
        identity = call.text or call.args_hash
        text = preview(call.text) if index < shown and call.text else None
        hashed = _short_digest(identity) if identity else None
        entry.calls.append(CallLine(turn.first_number + index, call.tool, hashed, text))
    entry.worker = step.worker
    if step.usage is not None and step.usage.cost_usd is not None and not step.is_instalment:
        entry.cost_usd = plain(step.usage.cost_usd)
    if step.reserve_usd is not None:
        entry.reserve_usd = decision.hold_usd or plain(step.reserve_usd)
    statuses = decision.checks
    if "warned" in statuses.values() or "shadow" in statuses.values():
        entry.warned = [name for name in statuses if statuses[name] == "warned"]
        entry.shadow = [name for name in statuses if statuses[name] == "shadow"]
    return encode_json(entry)


def _short_digest(text: str) -> str:
    return xxh3_64_hexdigest(text.encode("utf-8", "surrogatepass"))[:10]
