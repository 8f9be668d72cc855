"""A stored timeline as an export, with the reasons why its replay may differ from what happened."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

import msgspec

from runguard.common.bodies.lenient_json import parse_embedded, parse_json
from runguard.common.money import ZERO
from runguard.engine.timeline import CallLine, Entry, ReplayDetails, ResultLine, short_digest, total_steps
from runguard.replay.steps import Export, RecordedStep, StepCall, StepResult
from runguard.state.base import LOG_ENTRIES

CAVEATS = {
    "no_trip": "The step that tripped is not in the stored timeline.",
    "lost_start": "The replay lacks the session's first steps.",
    "older": "An earlier release recorded this, without overrides, agents, the settling of holds "
    "or the caller's own counts.",
    "absent": "Some arguments or results have no preview. The replay can tell whether two were identical, "
    "but not whether they were alike.",
    "clipped": "Some arguments or results were clipped. The replay can tell whether two were identical, "
    "but sees only how they begin.",
    "masked": "Secrets were masked in some arguments or results, so the replay sees other text.",
    "shared_cap": "A cap of the account, the app, a key or a customer tripped. Those count other sessions' "
    "spend, and are not replayed.",
    "stream": "A stream was charged while it ran. The replay sees its cost only once it has ended or been cut.",
    "recap": "The proxy judged turns of the conversation that repeat. The earlier turns are not kept, so "
    "that is not replayed.",
    "remarks": "The trip rests on what the model wrote beside its calls. That is not kept, so it is not replayed.",
    "runs": "The trip rests on earlier runs of the same task. A replay judges each run by itself.",
    "overrides": "A request's overrides were too large to keep.",
}
# The spiral check overlooks what resembles a random id, so digests are written in letters alone.
_AS_LETTERS = str.maketrans("0123456789", "ghijklmnop")
_NO_TEXT = short_digest("")
_USUAL = ReplayDetails()

_Line = CallLine | ResultLine


def export_timeline(timeline: Sequence[Any], trip: Mapping[str, Any] | None = None) -> Export:
    """All of a session's runs, because they share its budget and circuits. A trip's export ends at the trip."""
    entries = msgspec.convert(timeline, list[Entry])
    gaps: set[str] = set()
    total = total_steps(timeline, LOG_ENTRIES)
    kept = f"{len(entries)} of {total:,}" if total else str(len(entries))
    if total != len(entries):
        gaps.add("lost_start")
    elif entries and not entries[0].opens_run:
        gaps.add("older")
    end = next((count for count, entry in enumerate(entries, 1) if trip and entry.caused(trip)), None)
    if trip and end is None:
        gaps.add("no_trip")
    entries = entries[:end]
    ends_in_trip = end is not None and not _replay_details(entries[-1]).is_recap
    if trip and trip["evidence"].get("pattern") == "only_pictures_change":
        gaps.add("remarks")
        ends_in_trip = False
    if trip and trip["evidence"].get("pattern") == "repeated_runs":
        gaps.add("runs")
        ends_in_trip = False
    gaps.update(gap for entry in entries for gap in _gaps(_replay_details(entry)))

    entries = [entry for entry in entries if not _replay_details(entry).is_recap]
    texts = _Texts(line for entry in entries for line in _lines(entry))
    steps = [_step(entry, texts) for entry in entries]
    _add_usage(steps, entries)
    _add_own_results(steps, entries)
    if trip and "lost_start" in gaps:
        _add_lost_spend(steps, trip["evidence"])
    words = CAVEATS | {"lost_start": f"Only the last {kept} steps are kept. {CAVEATS['lost_start']}"}
    caveats = [text for gap, text in words.items() if gap in gaps | texts.gaps]
    return Export(caveats=caveats, ends_in_trip=ends_in_trip, steps=steps)


def _replay_details(entry: Entry) -> ReplayDetails:
    return entry.replay_details or _USUAL


def _lines(entry: Entry) -> list[_Line]:
    return [*(call for call in entry.calls if call.digest and not call.is_hash), *entry.results]


def _gaps(details: ReplayDetails) -> list[str]:
    flags = {
        "shared_cap": details.hit_shared_cap,
        "stream": details.is_streamed,
        "recap": details.is_recap,
        "overrides": details.lost_overrides,
    }
    return [gap for gap, is_set in flags.items() if is_set]


class _Texts:
    """Rebuilds arguments and results from their previews and digests, as far as possible."""

    def __init__(self, lines: Iterable[_Line]) -> None:
        self.gaps: set[str] = set()
        self._digests: dict[str | None, set[str | None]] = defaultdict(set)
        for line in lines:
            self._digests[line.preview].add(line.digest)
            if not _is_whole(line):
                text = line.preview
                self.gaps.add("absent" if text is None else "clipped" if text.endswith("…") else "masked")

    def call(self, line: CallLine) -> StepCall:
        if line.preview is None:
            return StepCall(line.tool, args_hash=line.digest)
        if mark := self._mark(line):
            return StepCall(line.tool, {"preview": line.preview, "digest": mark})
        is_literal = line.is_literal and _is_whole(line)
        return StepCall(line.tool, parse_json(line.preview) if is_literal else parse_embedded(line.preview))

    def result(self, line: ResultLine) -> StepResult:
        output = line.preview or ""
        if mark := self._mark(line):
            output += f"[{mark}]"
        return StepResult(
            line.number,
            line.tool,
            output or None,
            line.error,
            line.status_code,
            line.http_error,
            line.retry_after,
            line.never_ran,
        )

    def _mark(self, line: _Line) -> str | None:
        """A digest that keeps different texts distinct, or None if the preview is enough."""
        text = line.preview
        is_enough = text is not None and not text.endswith("…") and len(self._digests[text]) == 1
        return None if is_enough or _is_whole(line) else (line.digest or "").translate(_AS_LETTERS)


def _is_whole(line: _Line) -> bool:
    return line.digest == (_NO_TEXT if line.preview is None else short_digest(line.preview))


def _step(entry: Entry, texts: _Texts) -> RecordedStep:
    given = _replay_details(entry)
    calls = [texts.call(line) for line in entry.calls]
    is_task = len(calls) == 1 and calls[0].tool == entry.worker and not given.worker_is_tool
    return RecordedStep(
        at=entry.at,
        id=entry.decision_id,
        run_id=entry.run_id,
        number=entry.calls[0].number if calls else None,
        calls=[] if is_task else calls,
        worker=entry.worker,
        task=calls[0] if is_task else None,
        call_count=given.call_count,
        delegations=given.delegations,
        delegations_per_worker=given.delegations_per_worker,
        reserve_usd=_amount(entry.reserve_usd),
        least_reserve_usd=_amount(given.least_reserve_usd),
        asks_to_continue=given.asks_to_continue,
        is_shared=given.is_shared,
        is_observed=given.is_observed,
        results=[texts.result(line) for line in entry.results],
        settles=given.settles,
        context_tokens=entry.figures.get("context", {}).get("tokens", given.context_tokens),
        agent=given.agent,
        collapse=given.collapse,
        only=given.only,
        guard_types=given.guard_types,
        advisory=given.advisory,
        judged=given.judged,
        overrides=given.overrides,
        refused=entry.reason,
        shadow=entry.shadow,
    )


def _amount(text: str | None) -> Decimal | None:
    return None if text is None else Decimal(text)


def _add_usage(steps: list[RecordedStep], entries: list[Entry]) -> None:
    """Prefer the budget's running totals, which include spend that has no line in the timeline."""
    spent, tokens = ZERO, 0
    holds: dict[str | None, str | None] = {}  # each run's latest
    for step, entry in zip(steps, entries, strict=True):
        given, totals = _replay_details(entry), entry.figures.get("budget", {})
        step.cost_usd, step.tokens = _amount(entry.cost_usd), given.tokens
        if "spent_usd" in totals:
            step.cost_usd = max(Decimal(totals["spent_usd"]) - spent, ZERO)
            step.tokens = max(totals.get("tokens", 0) - tokens, 0)
        spent, tokens = spent + (step.cost_usd or ZERO), tokens + step.tokens
        if given.is_streamed:  # its hold was renewed under ids that have no line
            step.settles = holds.get(step.run_id)
        if step.reserve_usd is not None and entry.allowed:
            holds[step.run_id] = step.id


def _add_own_results(steps: list[RecordedStep], entries: list[Entry]) -> None:
    """The proxy judges calls that have already run, and reports their results with the following step."""
    for step, entry, following in zip(steps, entries, steps[1:], strict=False):
        if _replay_details(entry).has_run and step.judged and following.id == step.id:
            step.own_results = following.results


def _add_lost_spend(steps: list[RecordedStep], evidence: Mapping[str, Any]) -> None:
    if steps and evidence.get("limit") == "max_usd":
        lost = Decimal(evidence["spent_usd"]) - sum(step.cost_usd or ZERO for step in steps)
        if lost > 0:
            steps[0].cost_usd = lost + (steps[0].cost_usd or ZERO)
