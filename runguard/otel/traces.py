"""A trace's spans as steps, though they come in any order, in several batches, and more than once."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from runguard.otel.spans import AgentSpan
from runguard.wire import ContextReport, Step, Usage, digest

_IDS_KEPT = 2048  # four of the SDKs' batches
_ID_BYTES = 8
_CALLS_KEPT = 128
_DEEPEST = 32
_LARGEST_BATCH = 128


class TimedStep(NamedTuple):
    at: float
    step: Step


class Sighting(Struct, array_like=True):
    """A span of a model call or a tool call."""

    id: int
    above: list[int]  # the spans that it is known to lie in, nearest first
    start: float
    end: float
    layer: int
    is_tool: bool
    what: int  # a digest of the tool's name, or of the model call's counts
    name: int  # a digest of the call's or the answer's id, or 0
    model: int
    counted_as: int  # its own id, or that of another span of the same call


class Trace(Struct, array_like=True):
    """What must be remembered of one trace between batches. It is bounded, and holds no text."""

    seen: bytes = b""  # the ids of the latest spans that made or repeated a step
    latest: list[Sighting] = field(default_factory=list)

    def add(self, spans: Iterable[AgentSpan]) -> list[TimedStep]:
        """The steps that these spans add, in the order in which they ended. Pass spans of every kind."""
        by_id = {span.span_id: span for span in spans}
        seen = {self.seen[at : at + _ID_BYTES].hex() for at in range(0, len(self.seen), _ID_BYTES)}
        new = [span for span in by_id.values() if (span.usage or span.call) and span.span_id not in seen]
        new.sort(key=lambda span: (span.end, -span.start, span.span_id))
        is_first = not self.seen
        self.seen = self.seen[-_IDS_KEPT * _ID_BYTES :] + bytes.fromhex("".join(span.span_id for span in new))
        self.seen = self.seen[-max(_IDS_KEPT, len(new)) * _ID_BYTES :]

        counted: dict[int, tuple[AgentSpan, Sighting]] = {}
        for span in new:
            sighting = _sighting(span, by_id)
            if (other := self._same_call(sighting)) is None:
                counted[sighting.id] = span, sighting
            else:
                sighting.counted_as = other.counted_as
                if first := counted.get(other.counted_as):
                    counted[other.counted_as] = _completed(first[0], span), first[1]
            self.latest.append(sighting)
            del self.latest[:-_CALLS_KEPT]

        steps = [step for batch in _batches(counted.values()) for step in _steps(batch)]
        if is_first and steps and (opener := min(new, key=lambda span: span.start)).opening:
            steps[0].step.start = opener.opening
        return steps

    def _same_call(self, new: Sighting) -> Sighting | None:
        """An earlier span of the same call, from another layer of instrumentation."""
        near = [
            old
            for old in self.latest
            if old.start <= new.end and new.start <= old.end and old.is_tool == new.is_tool
        ]
        if not near:
            return None
        if not new.is_tool:
            # A model call around others is their sum, unless a tool that it ran has made them.
            tools = {old.id for old in self.latest if old.is_tool}
            for old in near:
                if _lies_in(old, new, tools) or (old.counted_as == old.id and _lies_in(new, old, tools)):
                    return old
        # Callbacks' spans are often no parents of the SDK's. But one layer reports a call only once.
        taken = {old.counted_as for old in near if old.layer == new.layer}
        twins = [old for old in near if old.counted_as not in taken and _are_alike(old, new)]
        return min(twins, key=lambda old: abs(old.end - new.end), default=None)


def _lies_in(inner: Sighting, outer: Sighting, barriers: set[int]) -> bool:
    return outer.id in inner.above and barriers.isdisjoint(inner.above[: inner.above.index(outer.id)])


def _are_alike(one: Sighting, other: Sighting) -> bool:
    if one.name and one.name == other.name and one.model == other.model and not one.is_tool:
        return True
    return one.what == other.what and (one.model == other.model or not one.model or not other.model)


def _sighting(span: AgentSpan, by_id: dict[str, AgentSpan]) -> Sighting:
    above: list[int] = []
    inner: AgentSpan | None = span
    while inner and inner.parent_id and len(above) < _DEEPEST:
        above.append(int(inner.parent_id, 16))
        inner = by_id.get(inner.parent_id)
    usage = span.usage or Usage()
    what = span.call.tool if span.call else f"{usage.input_tokens} {usage.output_tokens}"
    # One layer names the model that was asked for, and another the dated one that answered.
    family = (usage.model or "").rpartition("/")[2].partition("-")[0]
    own_id = int(span.span_id, 16)
    return Sighting(
        own_id,
        above,
        span.start,
        span.end,
        span.layer,
        span.call is not None,
        _short(what),
        _short(usage.response_id),
        _short(family),
        own_id,
    )


def _short(text: str | None) -> int:
    return digest(text) >> 32 if text else 0


def _completed(span: AgentSpan, repeat: AgentSpan) -> AgentSpan:
    """With what only another span of the same call says."""
    if span.call and span.call.args is None and repeat.call:
        return replace(span, call=repeat.call, result=repeat.result)
    if not (usage := span.usage) or not (other := repeat.usage):
        return span
    gaps = ["model", "provider", "response_id", "service_tier"]
    if usage.input_tokens == other.input_tokens:
        gaps += ["cached_input_tokens", "cache_write_tokens", "details"]
    filled = {gap: getattr(usage, gap) or getattr(other, gap) for gap in gaps}
    return replace(span, usage=replace(usage, **filled))


def _batches(counted: Iterable[tuple[AgentSpan, Sighting]]) -> Iterator[list[AgentSpan]]:
    """Each model call alone, and together the tool calls that ran side by side."""
    batch: list[AgentSpan] = []
    above: set[int] = set()
    for span, sighting in counted:
        is_beside = batch and batch[0].call and span.call and span.start < batch[0].end
        if batch and (not is_beside or sighting.id in above or len(batch) == _LARGEST_BATCH):
            yield batch
            batch, above = [], set()
        batch.append(span)
        above.update(sighting.above)
    if batch:
        yield batch


def _steps(batch: list[AgentSpan]) -> Iterator[TimedStep]:
    last = batch[-1]
    run_id, flow = last.trace_id, last.flow
    if usage := last.usage:
        # Only calls under one parent are sure to share a context. A sub-agent's would look like a compaction.
        context = ContextReport(usage.input_tokens, last.parent_id) if usage.output_tokens else None
        yield TimedStep(
            last.end,
            Step(
                run_id,
                usage=usage,
                context=context,
                advisory=frozenset({"context"}),
                asks_to_continue=True,
                flow=flow,
            ),
        )
        return
    batch = sorted(batch, key=lambda span: span.start)
    calls = [span.call for span in batch if span.call]
    results = [span.result for span in batch if span.result]
    yield TimedStep(last.end, Step(run_id, calls, own_results=results, flow=flow))
    yield TimedStep(last.end, Step(run_id, results=results, judged=False, flow=flow))
