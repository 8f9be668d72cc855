"""Tells whether two spans describe one call, as when a framework and the SDK under it are both instrumented."""

import re
from collections.abc import Mapping, Sequence
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from runguard.otel.spans import AgentSpan
from runguard.wire import Usage, digest

_DEEPEST = 8
# One layer names the model that was asked for, and another the dated one that answered.
_VERSION = re.compile(r"[-@](?:\d{4}-\d\d-\d\d|\d{3,8}|latest)$")


class Sighting(Struct, array_like=True):
    """A span of a model call or a tool call, with digests in place of its text."""

    id: int
    above: list[int]  # the spans that it is known to lie in, nearest first
    start: float
    end: float
    layer: int
    is_tool: bool
    what: int  # the tool's name, or the model call's counts
    detail: int  # the tool's arguments, or the model. 0 if unknown
    answer: int  # the tool's result, or the response's id. 0 if unknown
    proposed: int
    counted_as: int  # its own id, or that of another span of the same call

    @classmethod
    def of(cls, span: AgentSpan, by_id: Mapping[str, AgentSpan]) -> Self:
        above: list[int] = []
        inner: AgentSpan | None = span
        while inner and inner.parent_id and len(above) < _DEEPEST:
            above.append(int(inner.parent_id, 16))
            inner = by_id.get(inner.parent_id)
        if span.call:
            texts = span.call.tool, span.call.text, span.result.text if span.result else None
        else:
            usage = span.usage or Usage()
            model = _VERSION.sub("", (usage.model or "").rpartition("/")[2])
            texts = f"{usage.input_tokens} {usage.output_tokens}", model, usage.response_id
        what, detail, answer = (digest(text) >> 32 if text else 0 for text in texts)
        own, is_tool = int(span.span_id, 16), span.call is not None
        return cls(
            own, above, span.start, span.end, span.layer, is_tool, what, detail, answer, span.proposed, own
        )

    @property
    def is_counted(self) -> bool:
        return self.counted_as == self.id


def same_call(new: Sighting, earlier: Sequence[Sighting]) -> Sighting | None:
    near = [
        old for old in earlier if old.end >= new.start and old.start <= new.end and old.is_tool == new.is_tool
    ]
    if near and not new.is_tool:
        # A model call around others is their sum, unless a tool that it ran has made them.
        tools = {old.id for old in earlier if old.is_tool}
        for old in near:
            if _lies_in(old, new, tools) or (old.is_counted and _lies_in(new, old, tools)):
                return old
    # A callback's span is often no parent of the SDK's. But one layer reports a call only once.
    taken = {old.counted_as for old in near if old.layer == new.layer}
    twins = [old for old in near if old.counted_as not in taken and _are_alike(old, new)]
    return min(twins, key=lambda old: abs(old.end - new.end), default=None)


def completed(span: AgentSpan, repeat: AgentSpan) -> AgentSpan:
    """With what only another span of the same call says."""
    if span.call and span.call.args is None and repeat.call:
        return replace(span, call=repeat.call, result=repeat.result)
    if not (usage := span.usage) or not (other := repeat.usage):
        return span
    gaps = ["model", "provider", "response_id", "service_tier"]
    if usage.input_tokens == other.input_tokens:
        gaps += ["cached_input_tokens", "cache_write_tokens", "details"]
    filled = {gap: getattr(usage, gap) or getattr(other, gap) for gap in gaps}
    return replace(span, usage=replace(usage, **filled), opening=span.opening or repeat.opening)


def _lies_in(inner: Sighting, outer: Sighting, barriers: set[int]) -> bool:
    return outer.id in inner.above and barriers.isdisjoint(inner.above[: inner.above.index(outer.id)])


def _are_alike(one: Sighting, other: Sighting) -> bool:
    inner, outer = sorted((one, other), key=lambda span: span.end - span.start)
    if not outer.start <= (inner.start + inner.end) / 2 <= outer.end:  # their clocks may differ a little
        return False
    if one.is_tool:  # each layer writes the arguments in its own way
        return one.what == other.what
    if one.detail and other.detail and one.detail != other.detail:
        return False
    return one.answer == other.answer if one.answer and other.answer else one.what == other.what
