"""What a batch says of one trace, and the record that a trace has between batches."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal

import msgspec
from msgspec import Struct, field

from runguard.common.ids import scoped_key
from runguard.common.money import ZERO
from runguard.guard.history_rows import SpendRow
from runguard.otel.spans import AgentSpan
from runguard.otel.traces import Trace
from runguard.state.base import Record

# One commit takes no more. The default batch of the SDKs has 512 spans.
_MOST_SPANS = 512
_MOST_TRACES = 64
_PROVISIONAL_KEPT = 32


class Excerpt(Struct):
    """The spans of one trace that have come together."""

    trace_id: str
    spans: Sequence[AgentSpan]
    conversation_id: str | None = None
    customer_id: str | None = None
    flow: str | None = None

    @property
    def has_work(self) -> bool:
        return any(map(is_work, self.spans))


class TraceRecord(Struct, array_like=True):
    """Fields may be added, with defaults, and never reordered."""

    session_id: str  # the trace's own id until a span names its conversation
    trace: Trace = field(default_factory=Trace)
    clock_offset: float | None = None  # from its spans' times to this server's
    customer: str = ""  # a tag, by which an erasure finds it
    # What it alone has been charged, which follows it to a conversation or a customer that is named late.
    usd: Decimal = ZERO
    tokens: int = 0
    provisional: list[SpendRow] = []  # charged to its session's latest customer, or to none
    names_customer: bool = False

    def note_provisional(self, charge: SpendRow) -> None:
        label = _label(charge)
        if row := next((row for row in self.provisional if _label(row) == label), None):
            row.cost_usd += charge.cost_usd
            row.input_tokens += charge.input_tokens
            row.output_tokens += charge.output_tokens
        elif len(self.provisional) < _PROVISIONAL_KEPT:
            self.provisional.append(msgspec.structs.replace(charge))


_unpack = msgspec.msgpack.Decoder(TraceRecord).decode


def is_work(span: AgentSpan) -> bool:
    return span.usage is not None or span.call is not None


def traces_of(app_uid: str) -> str:
    """How the keys of an app's traces begin."""
    return f"{app_uid}-trace"


def trace_key(app_uid: str, trace_id: str) -> str:
    return scoped_key(traces_of(app_uid), trace_id)


def read_trace(record: Record | None) -> TraceRecord | None:
    with contextlib.suppress(msgspec.DecodeError, UnicodeError):
        return _unpack(record.value) if record else None
    return None


def portions(excerpts: Iterable[Excerpt]) -> Iterator[list[Excerpt]]:
    """What each commit takes. A trace is in a portion once, and a batch that is sent again is cut alike."""
    portion: list[Excerpt] = []
    size = 0
    for excerpt in excerpts:
        for piece, count in _pieces(excerpt):
            if portion and (size + count > _MOST_SPANS or len(portion) == _MOST_TRACES):
                yield portion
                portion, size = [], 0
            portion.append(piece)
            size += count
    if portion:
        yield portion


def _pieces(excerpt: Excerpt) -> Iterator[tuple[Excerpt, int]]:
    """Each with its number of model and tool calls. All but the last are full."""
    spans: list[AgentSpan] = []
    count = 0
    for span in sorted(excerpt.spans, key=lambda span: span.end):
        if is_work(span):
            if count == _MOST_SPANS:
                yield msgspec.structs.replace(excerpt, spans=spans), count
                spans, count = [], 0
            count += 1
        spans.append(span)
    yield msgspec.structs.replace(excerpt, spans=spans), count


def _label(row: SpendRow) -> tuple[object, ...]:
    return row.day, row.hour, row.model, row.is_fallback, row.key_id
