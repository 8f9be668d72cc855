"""A session's timeline: one line for each step, stored as JSON."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct, field
from xxhash import xxh3_64_hexdigest

from runguard.common.bodies.lenient_json import encode_json
from runguard.common.limits import LIMITS
from runguard.common.masking.redact import preview
from runguard.common.money import plain
from runguard.engine.session import Run, Session
from runguard.engine.verdicts import Outcome, RunTotals
from runguard.wire import Collapse, Step, label

_ITEMS_WITH_PREVIEWS = 16  # of one batch, so that a line stays small
_OVERRIDES_BYTES = 2048


class CallLine(Struct, omit_defaults=True):
    number: int
    tool: str
    digest: str | None = None  # equal for equal arguments, also when previews are clipped or off
    preview: str | None = None
    is_hash: bool = False  # the caller sent a hash in place of the arguments
    is_literal: bool = False  # the arguments are a number or a boolean, and not the text of one


class ResultLine(Struct, omit_defaults=True):
    digest: str
    number: int | None = None  # of the call that it answers
    tool: str | None = None
    preview: str | None = None
    error: bool = False
    status_code: int | None = None
    http_error: bool = False
    retry_after: str | None = None
    never_ran: bool = False


class ReplayDetails(Struct, omit_defaults=True):
    """Extra fields that only a replay needs. Most steps have none."""

    call_count: int | None = None
    worker_is_tool: bool = False  # a tool call has the worker's name, which otherwise marks a task
    delegations: int | None = None
    delegations_per_worker: dict[str, int] | None = None
    least_reserve_usd: str | None = None
    asks_to_continue: bool = False
    has_run: bool = False  # its calls' results were known already
    settles: str | None = None  # a hold
    tokens: int = 0  # this and `context_tokens` are set only if the checks' figures lack them
    context_tokens: int | None = None
    agent: str = ""
    collapse: Collapse | None = None
    only: list[str] | None = None
    guard_types: list[str] | None = None
    advisory: list[str] = []
    judged: bool = True
    overrides: dict[str, Any] | None = None
    is_shared: bool = False
    is_observed: bool = False
    # Flags for things that a replay cannot reproduce.
    lost_overrides: bool = False
    hit_shared_cap: bool = False
    is_streamed: bool = False
    is_recap: bool = False


_USUAL = ReplayDetails()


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
    opens_run: bool = False  # never set in entries stored by early releases
    replay_details: ReplayDetails | None = field(default=None, name="particulars")
    customer: str = ""  # a tag, in a shared session: see customers.py
    step: int = 0  # its number in the session, from 1. Early releases stored none.
    run_totals: RunTotals | None = None  # of a step that made a trip

    @property
    def is_observed(self) -> bool:
        return self.replay_details is not None and self.replay_details.is_observed

    def caused(self, trip: Mapping[str, Any]) -> bool:
        checks = self.shadow if trip["shadow"] else [self.reason]
        return self.decision_id == trip["decision_id"] and trip["reason"] in checks


def count_step(outcome: Outcome, session: Session, run: Run) -> None:
    """Call this once for each outcome, since a timeline keeps only its latest lines."""
    step = outcome.turn.step
    if step.is_instalment and not outcome.events:
        return  # a stream's whole cost is shown at its end
    run.steps += 1
    run.refused_steps += not outcome.decision.allowed
    run.proposed += len(step.calls) or (step.task is not None)
    session.steps += 1
    outcome.step_number = session.steps
    if outcome.events:
        seconds = round(max(outcome.turn.now - run.started_at, 0), 3)
        outcome.run_totals = RunTotals(run.steps, run.proposed, plain(run.cost_usd), seconds)


def total_steps(timeline: Sequence[Mapping[str, Any]], most_kept: int) -> int | None:
    """With those that the timeline has dropped. None if it is full, and an early release did not count them."""
    if len(timeline) >= most_kept and not timeline[0].get("step"):
        return None
    return max([len(timeline), *(line.get("step", 0) for line in timeline)])


def timeline_entry(outcome: Outcome, previews: bool, customer: str = "") -> bytes:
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
                short_digest(result.text),
                reply.number,
                reply.tool,
                text,
                result.error,
                result.status_code,
                result.http_error,
                result.retry_after,
                result.never_ran,
            )
        )
    for index, call in enumerate(step.calls or ([step.task] if step.task else ())):
        identity = call.text or call.args_hash
        text = preview(call.text) if index < shown and call.text else None
        hashed = short_digest(identity) if identity else None
        line = CallLine(turn.first_number + index, call.tool, hashed, text)
        if not isinstance(call.args, dict):
            line.is_hash = bool(identity) and not call.text
            line.is_literal = isinstance(call.args, int | float)
        entry.calls.append(line)
    entry.worker, entry.customer = step.worker, customer
    entry.step, entry.run_totals = outcome.step_number, outcome.run_totals
    if step.usage is not None and step.usage.cost_usd is not None and not step.is_instalment:
        entry.cost_usd = plain(step.usage.cost_usd)
    if step.reserve_usd is not None:
        entry.reserve_usd = decision.hold_usd or plain(step.reserve_usd)
    statuses = decision.checks
    if "warned" in statuses.values() or "shadow" in statuses.values():
        entry.warned = [name for name in statuses if statuses[name] == "warned"]
        entry.shadow = [name for name in statuses if statuses[name] == "shadow"]
    entry.opens_run = turn.now == turn.run_started_at
    if (details := _replay_details(outcome)) != _USUAL:
        entry.replay_details = details
    return encode_json(entry)


def _replay_details(outcome: Outcome) -> ReplayDetails:
    step = outcome.turn.step
    found = ReplayDetails(
        step.call_count, asks_to_continue=step.asks_to_continue, collapse=step.collapse, judged=step.judged
    )
    found.is_shared, found.is_observed = step.is_shared, step.is_observed
    if (usage := step.usage) is not None:
        found.settles = usage.hold_id and label(usage.hold_id)
        found.is_streamed = step.is_instalment or bool(usage.prepaid_usd)
        if "budget" not in outcome.figures:
            found.tokens = usage.input_tokens + usage.output_tokens
    if (context := step.context) is not None:
        found.agent = context.agent and label(context.agent)
        if "context" not in outcome.figures:
            found.context_tokens = context.tokens
    if step.worker is not None and step.calls:
        found.worker_is_tool = step.calls[0].tool == step.worker
    if step.delegations is not None or step.delegations_per_worker:
        _note_delegations(found, step)
    if step.least_reserve_usd is not None:
        found.least_reserve_usd = plain(step.least_reserve_usd)
    if step.only is not None:
        found.only = sorted(step.only)
    if step.guard_types is not None:
        found.guard_types = sorted(step.guard_types)
    if step.advisory:
        found.advisory = sorted(step.advisory)
    if step.own_results:
        found.has_run = step.judged
    found.is_recap = outcome.is_recap
    if step.overrides:
        of_checks = {name: value for name, value in step.overrides.items() if name in outcome.decision.checks}
        found.lost_overrides = len(encode_json(of_checks)) > _OVERRIDES_BYTES
        found.overrides = of_checks if of_checks and not found.lost_overrides else None
    if outcome.turn.spend.shared and outcome.decision.checks.get("budget") in ("tripped", "shadow"):
        evidence = [outcome.decision.evidence or {}, *(event.evidence for event in outcome.events)]
        found.hit_shared_cap = any(part.get("limit") in LIMITS for part in evidence)
    return found


def _note_delegations(found: ReplayDetails, step: Step) -> None:
    """Store only the total and one worker's count, since the check reads no others."""
    counts = step.delegations_per_worker or {}
    found.delegations = max(step.delegations or 0, sum(counts.values()))
    worker = step.worker or max(counts, key=counts.__getitem__, default="")
    if worker in counts:
        found.delegations_per_worker = {worker: counts[worker]}


def short_digest(text: str) -> str:
    return xxh3_64_hexdigest(text.encode("utf-8", "surrogatepass"))[:10]
