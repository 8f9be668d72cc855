"""An agent that goes round in circles. docs/detection.md explains the rules."""

from typing import Any

from runguard import wire
from runguard.checks.base import PASS, SKIP, Check, Reply, Turn, Verdict
from runguard.checks.context import is_compaction
from runguard.checks.spiral import messages, novelty, polling, progress, repetition
from runguard.checks.spiral.arguments import read_arguments
from runguard.checks.spiral.history import Call, Finding, History
from runguard.checks.spiral.results import read_result
from runguard.checks.spiral.settings import SpiralSettings, names_tool
from runguard.checks.spiral.text import digest
from runguard.checks.spiral.tone import Tone

_LARGEST_BATCH = 4  # a larger one is remembered as a single call, so that history spans enough attempts
_LARGEST_READ_CLOSELY = 16


class Spiral(Check[SpiralSettings, History]):
    name = "spiral"
    Settings = SpiralSettings
    State = History

    def __init__(self) -> None:
        # `record`, `judge` and `admit` follow each other at once, and share one reading of the arguments.
        self._last_read: tuple[Turn | None, list[Call]] = (None, [])

    def applies(self, turn: Turn) -> bool:
        return bool(turn.step.calls or turn.replies or turn.step.context)

    def record(self, turn: Turn, state: History, settings: SpiralSettings) -> None:
        answered: dict[int, Call] = {}
        for reply in turn.replies:
            call = reply.number and state.reopen(reply.number)
            if call and not names_tool(settings.ignore_tools, reply.tool or ""):
                _note_result(call, reply, state)
                answered[call.number] = call
        for _, call in sorted(answered.items()):
            if call.polling_since is None:
                novelty.assess(call, state, settings.threshold)
            else:
                polling.assess(call, state, turn.now)
            state.last_result = state.attempts
            if progress.EFFECT[call.yielded][1]:
                state.last_stale = state.attempts
        if context := turn.step.context:
            _note_context(context, state)
        if calls := self._proposed(turn, state, settings):
            state.proposals = [*state.proposals[-2:], calls[0].key]

    def judge(self, turn: Turn, state: History, settings: SpiralSettings) -> Verdict:
        calls = self._proposed(turn, state, settings)
        if not calls:
            return SKIP
        # A batch is one attempt, and it is as good as its best call.
        findings = []
        for call in calls:
            if (finding := _finding(call, turn, state, settings)) is None:
                return (
                    Verdict("pass", figures={"similarity": round(call.closest, 2)}) if call.closest else PASS
                )
            findings.append((finding, call))
        finding, call = min(findings, key=lambda pair: pair[0].refuse)
        return messages.verdict(finding, turn.step.calls[call.number - turn.first_number].tool, call.number)

    def admit(self, turn: Turn, state: History, settings: SpiralSettings) -> None:
        if calls := self._proposed(turn, state, settings):
            state.add(calls, settings.limits.worded_calls)
            state.proposals = []

    def describe(self, state: History, settings: SpiralSettings, now: float) -> dict[str, Any]:
        return {
            "judged_by": "results" if state.has_results() else "arguments",
            "stall_score": round(progress.stall_score(state)[0], 2),
            "stall_limit": settings.limits.stall,
        }

    def _proposed(self, turn: Turn, state: History, settings: SpiralSettings) -> list[Call]:
        read_for, calls = self._last_read
        if read_for is turn:
            return calls
        calls = [
            _read_call(call, number, turn, state, settings)
            for number, call in enumerate(turn.step.calls, turn.first_number)
            if not names_tool(settings.ignore_tools, call.tool)
        ]
        if len(calls) > _LARGEST_BATCH:
            calls = [_as_one(calls)]
        for call in calls:
            if call.polling_since is None:
                repetition.compare(call, state, settings.limits)
            else:
                polling.resume(call, state)
        self._last_read = turn, calls
        return calls


def _read_call(call: wire.Call, number: int, turn: Turn, state: History, settings: SpiralSettings) -> Call:
    tool = wire.label(call.tool)
    polled = names_tool(settings.polling_tools, call.tool)
    if call.args is not None:
        key, form, wording = read_arguments(tool, call.args)
    else:
        # Unknown arguments equal no others, except that waiting must still come to an end.
        identity = call.args_hash or ("" if polled else f"\0{number}")
        key, form, wording = digest(f"{tool}#{identity}".encode()), digest(tool.encode()), None
    return Call(
        number, state.attempts + 1, tool, key, form, wording, polling_since=turn.now if polled else None
    )


def _as_one(calls: list[Call]) -> Call:
    first = calls[0]
    key = digest(b"%a" % sorted({call.key for call in calls}))
    form = digest(b"%a" % sorted({call.form for call in calls}))
    whole = Call(
        first.number, first.attempt, first.tool, key, form, None, calls[-1].number - first.number + 1
    )
    if all(call.polling_since is not None for call in calls):
        whole.polling_since = first.polling_since
    return whole


def _note_result(call: Call, reply: Reply, state: History) -> None:
    echo = call.wording.echo if call.wording else b""

    def matters(exact: int) -> bool:
        """Until something hints at a loop, a long result is not worth a close reading."""
        return call.size <= _LARGEST_READ_CLOSELY and (
            call.closest > 0 or any(state.with_result(exact, exact))
        )

    outcome = read_result(reply.result, echo, matters)
    if outcome.tone is Tone.EMPTY and call.wording and call.wording.is_write and not reply.result.error:
        outcome.tone = Tone.RECEIPT  # a write has nothing to return
    call.outcome = call.outcome.joined(outcome) if call.outcome else outcome


def _note_context(context: wire.ContextReport, state: History) -> None:
    agent = digest(context.agent.encode())
    peak = state.context_peaks.pop(agent, 0)
    if is_compaction(peak, context.tokens):
        state.compacted, peak = state.attempts, 0
    state.context_peaks = dict([*state.context_peaks.items()][-3:]) | {agent: max(peak, context.tokens)}


def _finding(call: Call, turn: Turn, state: History, settings: SpiralSettings) -> Finding | None:
    if call.polling_since is not None:
        return polling.judge(call, state, turn.now, settings.max_polling_minutes)
    if not state.has_results():
        return repetition.judge(call, state, settings.limits)
    return progress.judge(call, state, settings.limits)
