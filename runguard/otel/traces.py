"""A trace's spans as steps, though they come in any order, in several batches, and more than once."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct, field

from runguard.otel.sightings import Sighting, completed, same_call
from runguard.otel.spans import AgentSpan
from runguard.wire import ContextReport, Step, digest

_IDS_KEPT = 2048  # four of the SDKs' batches
_ID_BYTES = 8
_SIGHTINGS_KEPT = 128
_LARGEST_ROUND = 128
_NEAREST_REPEATS = 4
_ADVISORY = frozenset({"context"})  # as in the proxy: the ceiling is unknown unless someone has set it


class TimedStep(NamedTuple):
    at: float
    step: Step


class _Call(NamedTuple):
    span: AgentSpan
    sighting: Sighting


class Trace(Struct, array_like=True):
    """What must be remembered of one trace between batches. It is bounded, and holds no text."""

    seen: bytes = b""  # digests of the ids of its latest model and tool spans
    latest: list[Sighting] = field(default_factory=list)
    is_disordered: bool = False  # a tool's span has come in a later batch than one that ran after it

    def add(self, spans: Iterable[AgentSpan]) -> list[TimedStep]:
        """The steps that these spans add, in time order. Pass spans of every kind: they link the others."""
        by_id = {span.span_id: span for span in spans}
        is_first, earlier = not self.seen, [old for old in self.latest if old.is_counted]
        calls = self._new_calls(by_id)
        newest = max((old.start for old in earlier if old.is_tool), default=0)
        self.is_disordered |= any(new.is_tool and new.end < newest for _, new in calls)

        steps: list[TimedStep] = []
        for found in _rounds(calls, earlier):
            first = found[0].sighting
            if first.is_tool:
                is_rest = _continues_round(first, earlier)
                is_judged = not is_rest and not (self.is_disordered and self._may_be_progress(first))
                steps += _tool_steps([span for span, _ in found], is_judged)
            else:
                is_late = any(old.start > first.end and not old.is_tool for old in earlier)
                steps.append(_model_step(found[0].span, is_late))
        steps.sort(key=lambda timed: timed.at)
        # The outermost span names the flow, and only the first model call is sure to hold the run's prompt.
        named = min((span for span in by_id.values() if span.flow), key=lambda span: span.start, default=None)
        for _, step in steps:
            step.flow = named.flow if named else None
        if is_first and steps:
            steps[0].step.start = calls[0].span.opening
        return steps

    def _new_calls(self, by_id: dict[str, AgentSpan]) -> list[_Call]:
        """Each call that no earlier span has reported, in the order in which they began."""
        seen = {self.seen[at : at + _ID_BYTES] for at in range(0, len(self.seen), _ID_BYTES)}
        marked = {_mark(span): span for span in by_id.values() if span.usage or span.call}
        new = {mark: span for mark, span in marked.items() if mark not in seen}
        self.seen = (self.seen + b"".join(new))[-max(_IDS_KEPT, len(new)) * _ID_BYTES :]
        calls: dict[int, _Call] = {}
        # The innermost span comes first, since it is closest to what the provider said.
        for span in sorted(new.values(), key=lambda span: (span.end, -span.start, span.span_id)):
            sighting = Sighting.of(span, by_id)
            if (other := same_call(sighting, self.latest)) is None:
                calls[sighting.id] = _Call(span, sighting)
            else:
                sighting.counted_as = other.counted_as
                other.proposed = other.proposed or sighting.proposed
                if known := calls.get(other.counted_as):
                    calls[other.counted_as] = known._replace(span=completed(known.span, span))
            self.latest.append(sighting)
            del self.latest[:-_SIGHTINGS_KEPT]
        return sorted(calls.values(), key=lambda call: (call.span.start, call.sighting.is_tool))

    def _may_be_progress(self, call: Sighting) -> bool:
        """Whether something new was done between a call and its nearest repeats.

        The checks see calls as they arrive, and disorder can put four runs of the tests next to each other
        though an edit lay between each two.
        """
        tools = [old for old in self.latest if old.is_tool and old.is_counted]
        times = Counter((old.what, old.detail) for old in tools)
        starts = [old.start for old in tools if (old.what, old.detail) == (call.what, call.detail)]
        nearest = sorted([call.start, *starts], key=lambda at: abs(at - call.start))[: _NEAREST_REPEATS + 1]
        first, last = min(nearest), max(nearest)
        return first == last or any(
            first < old.start < last and times[old.what, old.detail] == 1 for old in tools
        )


def _mark(span: AgentSpan) -> bytes:
    return digest(span.span_id).to_bytes(_ID_BYTES)


def _rounds(calls: list[_Call], earlier: list[Sighting]) -> Iterator[list[_Call]]:
    """Each model call alone, and together the tool calls that one answer asked for or that ran side by side."""
    proposed = _proposal(calls[0].sighting, earlier)[1] if calls else 0
    found: list[_Call] = []
    for call in calls:
        new = call.sighting
        joins = new.is_tool and 0 < len(found) < _LARGEST_ROUND and found[0].sighting.is_tool
        if joins:
            is_inside = any(old.id in new.above for _, old in found)
            joins = not is_inside and (proposed > 0 or all(new.start < old.end for _, old in found))
        if found and not joins:
            yield found
            found = []
        found.append(call)
        proposed = proposed - 1 if new.is_tool else new.proposed
    if found:
        yield found


def _proposal(call: Sighting, earlier: list[Sighting]) -> tuple[list[Sighting], int]:
    """The tool calls between the latest model call and this one, and how many more that answer asked for."""
    before = [old for old in earlier if old.start <= call.start]
    model = max((old for old in before if not old.is_tool), key=lambda old: old.start, default=None)
    if model is None:
        return before, 0
    since = [old for old in before if old.is_tool and old.start >= model.start]
    return since, model.proposed - len(since)


def _continues_round(call: Sighting, earlier: list[Sighting]) -> bool:
    """Whether it belongs with calls of an earlier batch. Judged alone, it would look like their repeat."""
    since, still_proposed = _proposal(call, earlier)
    twins = (old for old in earlier if old.is_tool and old.what == call.what)
    return (bool(since) and still_proposed > 0) or any(
        old.start < call.end and call.start < old.end for old in twins
    )


def _model_step(span: AgentSpan, is_late: bool) -> TimedStep:
    step = Step(span.trace_id, usage=span.usage, advisory=_ADVISORY, asks_to_continue=True)
    if span.usage and span.usage.output_tokens and not is_late:
        # Only calls under one parent are sure to share a context. A sub-agent's would look like a compaction.
        step.context = ContextReport(span.usage.input_tokens, span.parent_id)
    return TimedStep(span.start, step)


def _tool_steps(spans: list[AgentSpan], is_judged: bool) -> Iterator[TimedStep]:
    """The results get a step of their own, because no text is kept until the next batch."""
    run_id = spans[0].trace_id
    calls = [span.call for span in spans if span.call]
    results = [span.result for span in spans if span.result]
    yield TimedStep(spans[0].start, Step(run_id, calls, own_results=results, judged=is_judged))
    yield TimedStep(max(span.end for span in spans), Step(run_id, results=results, judged=False))
