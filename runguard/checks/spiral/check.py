"""The spiral check: stops an agent that is stuck in a loop. docs/detection.md explains the rules."""

from typing import Any
from weakref import ref

from runguard import wire
from runguard.checks.base import PASS, SKIP, Check, Limit, Turn, Verdict
from runguard.checks.context import is_compaction
from runguard.checks.spiral import messages
from runguard.checks.spiral.fingerprint.calls import read_arguments
from runguard.checks.spiral.fingerprint.failure_words import Tone, hides_cause
from runguard.checks.spiral.fingerprint.novelty import Seen
from runguard.checks.spiral.fingerprint.results import (
    ResultFingerprint,
    is_under_way,
    read_result,
    shape_of,
    skim_result,
)
from runguard.checks.spiral.fingerprint.text import digest
from runguard.checks.spiral.rules import (
    by_arguments,
    chat,
    collapse,
    nothing_new,
    progress,
    shared,
    stall_score,
    standing_text,
    waiting,
    watching,
)
from runguard.checks.spiral.settings import Limits, SpiralSettings, names_tool
from runguard.checks.spiral.state import Call, Finding, ResultNovelty, SpiralState

_LARGEST_BATCH = 4  # a larger one is remembered as a single call, so that history spans enough attempts
_LARGEST_READ_CLOSELY = 16
_AGENTS_KEPT = 4
_REFUSED_WHEN = "refused_when_"


class Spiral(Check[SpiralSettings, SpiralState]):
    name = "spiral"
    may_quote_calls = False
    Settings = SpiralSettings
    State = SpiralState

    def __init__(self) -> None:
        # `record`, `judge` and `admit` run back to back, so they share the parsed arguments.
        # The reference is weak, since a turn may hold a very large result.
        self._last_read: tuple[ref[Turn] | None, list[Call]] = (None, [])
        self._harmless: Call | None = None  # `measure` found no loop in this call, so `judge` skips it

    def applies(self, turn: Turn) -> bool:
        return bool(
            turn.step.calls or turn.replies or turn.step.context or turn.step.collapse or turn.step.chat
        )

    def record(self, turn: Turn, state: SpiralState, settings: SpiralSettings) -> None:
        if turn.replies:
            if void := [reply.number for reply in turn.replies if reply.number and reply.result.never_ran]:
                state.withdraw(void)
            _note_replies(turn, state, settings)
            state.turned_away.note(turn)
        if waited_out := state.turned_away.take_waited_out(turn):
            state.withdraw(waited_out, with_pauses=True)
        if context := turn.step.context:
            _note_context(context, state)
        if calls := self._proposed(turn, state, settings):
            state.proposals = [*state.proposals[-2:], calls[0].key]

    def judge(self, turn: Turn, state: SpiralState, settings: SpiralSettings) -> Verdict:
        if turn.step.collapse:
            return collapse.judge(turn.step.collapse)
        if _has_chat(turn, settings):
            return chat.judge(turn.step.chat, settings.limits.max_repeats)
        calls = self._proposed(turn, state, settings)
        if not calls:
            return SKIP
        # A batch is one attempt, and gets the mildest verdict of its calls.
        findings = []
        for call in calls:
            finding = None if call is self._harmless else _find(call, turn, state, settings, settings.limits)
            if finding is None:
                return (
                    Verdict("pass", figures={"similarity": round(call.closest, 2)}) if call.closest else PASS
                )
            findings.append((finding, call))
        finding, call = min(findings, key=lambda pair: pair[0].refuse)
        return messages.verdict(finding, turn.step.calls[call.number - turn.first_number].tool, call.number)

    def measure(self, turn: Turn, state: SpiralState, settings: SpiralSettings) -> dict[str, float]:
        """Which sensitivities would refuse this step."""
        if turn.step.collapse:
            return {_REFUSED_WHEN + name: 1 for name in settings.presets}
        if _has_chat(turn, settings):
            return {
                _REFUSED_WHEN + name: 1
                for name, preset in settings.presets.items()
                if chat.judge(turn.step.chat, preset.limits.max_repeats).outcome == "trip"
            }
        calls = self._proposed(turn, state, settings)
        if not calls:
            return {}
        if _find(calls[0], turn, state, settings, settings.strictest_limits) is None:
            self._harmless = calls[0]
            return {}
        return {_REFUSED_WHEN + name: 1 for name in self._refusing(turn, state, settings)}

    def limits(self, settings: SpiralSettings) -> list[Limit]:
        return [
            Limit(
                "sensitivity", _REFUSED_WHEN + name, 0 if name == settings.sensitivity else None, choice=name
            )
            for name in settings.presets
        ]

    def admit(self, turn: Turn, state: SpiralState, settings: SpiralSettings) -> None:
        if calls := self._proposed(turn, state, settings):
            state.add(calls, settings.limits.worded_calls)
            state.proposals = []
            if state.watch and turn.step.remark:
                watching.note_remark(turn.step.remark, state.watch)

    def describe(self, state: SpiralState, settings: SpiralSettings, now: float) -> dict[str, Any]:
        return {
            "judged_by": "results" if state.has_results() else "arguments",
            "stall_score": round(stall_score.stall_score(state)[0], 2),
            "stall_limit": settings.limits.stall,
        }

    def calls_of(self, turn: Turn, state: SpiralState, settings: SpiralSettings) -> list[Call]:
        """The step's calls as this check has read them."""
        return self._proposed(turn, state, settings)

    def _refusing(self, turn: Turn, state: SpiralState, settings: SpiralSettings) -> set[str]:
        calls = self._proposed(turn, state, settings)
        return {
            name
            for name, preset in settings.presets.items()
            if all(
                (found := _find(call, turn, state, settings, preset.limits)) and found.refuse
                for call in calls
            )
        }

    def _proposed(self, turn: Turn, state: SpiralState, settings: SpiralSettings) -> list[Call]:
        read_for, calls = self._last_read
        if read_for and read_for() is turn:
            return calls
        calls, ignored = [], settings.ignore_tools
        for number, proposed in enumerate(turn.step.calls, turn.first_number):
            if not (ignored and names_tool(ignored, proposed.tool)):
                calls.append(_read_call(proposed, number, turn, state, settings))
        if len(calls) > _LARGEST_BATCH:
            calls = [_as_one(calls)]
        for call in calls:
            if call.polling_since is None:
                by_arguments.compare(call, state, settings.limits)
            if (call.closest == 1 or call.polling_since is not None) and (twin := state.latest(call.key)):
                waiting.resume(call, twin, state, turn.now)
        self._last_read = ref(turn), calls
        return calls


def _has_chat(turn: Turn, settings: SpiralSettings) -> bool:
    return bool(turn.step.chat) and not names_tool(
        [*settings.ignore_tools, *settings.polling_tools], chat.CHAT_TURN
    )


def _find(
    call: Call, turn: Turn, state: SpiralState, settings: SpiralSettings, limits: Limits
) -> Finding | None:
    if turn.step.is_shared:
        return shared.judge(call, state, turn.now, settings, limits)
    if call.polling_since is not None:
        return waiting.judge(call, state, turn.now, settings, limits.max_repeats)
    watched = watching.judge(call, turn.step.remark, state, max(settings.max_polls, limits.max_repeats))
    if watched and watched.refuse:
        return watched
    if not state.has_results():
        return by_arguments.judge(call, state, limits) or watched
    stalled = stall_score.judge(call, state, limits)
    if stalled and stalled.refuse:
        return stalled
    lull = nothing_new.judge(call, state, limits)
    return lull if lull and lull.refuse else stalled or watched or lull


def _read_call(
    call: wire.Call, number: int, turn: Turn, state: SpiralState, settings: SpiralSettings
) -> Call:
    tool = wire.label(call.tool)
    polled = settings.polling_tools and names_tool(settings.polling_tools, call.tool)
    if call.args is not None:
        key, form, wording = read_arguments(tool, call.args)
    else:
        # Calls with unknown arguments never match, except polls, which must still time out.
        identity = call.args_hash or ("" if polled else f"\0{number}")
        key, form, wording = digest(f"{tool}#{identity}".encode()), digest(tool.encode()), None
    read = Call(number, state.attempts + 1, tool, key, form, wording)
    read.new_subject = call.args is not None or bool(call.args_hash)
    if turn.step.is_shared:
        read.at = int(turn.now)
    if polled:
        read.polling_since = turn.now
    return read


def _as_one(calls: list[Call]) -> Call:
    first = calls[0]
    key = digest(b"%a" % sorted({call.key for call in calls}))
    form = digest(b"%a" % sorted({call.form for call in calls}))
    whole = Call(first.number, first.attempt, first.tool, key, form, None)
    whole.size = calls[-1].number - first.number + 1
    if all(call.polling_since is not None for call in calls):
        whole.polling_since = first.polling_since
    return whole


def _note_replies(turn: Turn, state: SpiralState, settings: SpiralSettings) -> None:
    to_assess: dict[int, tuple[Call, str]] = {}
    ignored = settings.ignore_tools
    for reply in turn.replies:
        call = reply.number and state.reopen(reply.number)
        if not call or (ignored and names_tool(ignored, reply.tool or "")):
            continue
        state.last_result = state.attempts
        watching.note_result(call, reply.result, state)
        result = standing_text.without_tally(reply.result, call, state) if call.size == 1 else reply.result
        outcome, is_plainly_new = skim_result(result, state.seen)
        # Skip the costly analysis of a new result unless there is a sign of a loop.
        is_bulk = call.size > _LARGEST_READ_CLOSELY and outcome.long and not result.error
        if not is_bulk and (not is_plainly_new or call.closest or state.may_know(outcome.exact)):
            outcome = _read_closely(result, call, outcome, state.seen)
            standing_text.see_past_banner(result, outcome, state)
        elif call.size == 1 and call.polling_since is None:
            call.outcome, call.novelty = outcome, ResultNovelty.NEW
            standing_text.see_past_banner(result, outcome, state)
            nothing_new.measure(call, result.text, state)
            continue
        call.outcome = call.outcome.joined(outcome) if call.outcome else outcome
        to_assess[call.number] = call, result.text
    if to_assess:
        _assess(to_assess, turn, state, settings)


def _assess(
    calls: dict[int, tuple[Call, str]], turn: Turn, state: SpiralState, settings: SpiralSettings
) -> None:
    unexplained = {
        reply.number
        for reply in turn.replies
        if reply.result.error and hides_cause(reply.result.text, reply.tool or "")
    }
    for _, (call, text) in sorted(calls.items()):
        if call.polls and not (call.outcome and call.outcome.waiting):
            call.polling_since, call.polls = None, 0  # the wait is over
        if call.polling_since is None:
            progress.assess(call, state, settings.threshold)
            if call.number in unexplained and progress.may_have_failed_anew(call, state):
                call.novelty = ResultNovelty.GAP
        else:
            waiting.assess(call, state, turn.now)
        nothing_new.measure(call, text, state)
        if stall_score.EFFECT[call.novelty][1]:
            state.last_stale = state.attempts


def _read_closely(
    result: wire.Result, call: Call, skimmed: ResultFingerprint, seen: Seen
) -> ResultFingerprint:
    wording = call.wording
    outcome = read_result(result, wording.echo, wording.names, seen) if wording else read_result(result)
    outcome.lines, outcome.new_lines = skimmed.lines, skimmed.new_lines
    outcome.stale |= skimmed.stale
    # Repeating a write does not count as polling.
    outcome.waiting = call.closest == 1 and not (wording and wording.is_write) and is_under_way(result)
    if call.closest == 1 or outcome.tone >= Tone.MISSING:
        outcome.shape = shape_of(result)
    if not wording:
        if outcome.tone is Tone.BRIEF and " " not in result.text:
            outcome.tone = Tone.RECEIPT  # one word, in whatever language
        return outcome
    if wording.is_write:
        if outcome.tone is Tone.EMPTY and not result.error:
            outcome.tone = Tone.RECEIPT  # an empty result is normal for a write
    elif wording.is_question and wording.is_prose and not result.text and not outcome.is_bad:
        outcome.tone = Tone.EMPTY  # an empty result for a query means that nothing was found
    return outcome


def _note_context(context: wire.ContextReport, state: SpiralState) -> None:
    agent = digest(context.agent.encode())
    peak = state.context_peaks.pop(agent, 0)
    if is_compaction(peak, context.tokens):
        state.compacted, state.seen, state.shingles, peak = state.attempts, Seen(), Seen(), 0
    if len(state.context_peaks) >= _AGENTS_KEPT:
        del state.context_peaks[next(iter(state.context_peaks))]
    state.context_peaks[agent] = max(peak, context.tokens)
