"""Traces in OTLP's JSON, as the collector and Tempo write them. Each trace is a run."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from cachetools import FIFOCache

from runguard.guard.answers import SHORTEST_UNIQUE_ID
from runguard.otel.decode import ExportError, from_json, is_export
from runguard.otel.spans import AgentSpan, read_span
from runguard.otel.traces import Trace
from runguard.replay.importers.base import Importer, Record
from runguard.replay.problems import Problem
from runguard.replay.recording import Recording
from runguard.wire import Step

_SPANS_HELD = 20_000
_TRACES_REMEMBERED = 10_000
_ANSWERS_REMEMBERED = 50_000


class Traces(Importer):
    """A trace's spans may lie anywhere, so it is held back until many other spans have come after its last."""

    title = "OTLP traces (Tempo's too)"
    reads_live_logs = True

    def __init__(self) -> None:
        self._held: dict[str, list[AgentSpan]] = {}  # by trace, the one with the latest span last
        self._span_count = 0
        self._played: dict[str, Trace] = {}  # so that a span which comes again still counts once
        self._answers: FIFOCache[str, bool] = FIFOCache(_ANSWERS_REMEMBERED)

    def recognises(self, value: Any) -> bool:
        return is_export(value) and "calls" not in value

    def read(self, path: Path, records: Iterable[Record]) -> Iterator[Recording | Problem]:
        for line, _, value in records:
            try:
                spans = from_json(value)
            except ExportError as error:
                yield Problem(str(path), line, f"not an export of spans: {error}")
                continue
            for span in spans:
                if not span.is_valid:
                    yield Problem(str(path), line, "a span has no valid traceId or spanId")
                    continue
                held = self._held[span.trace_id] = self._held.pop(span.trace_id, [])
                held.append(read_span(span))
                self._span_count += 1
            while self._span_count > _SPANS_HELD and len(self._held) > 1:
                yield from self._release(next(iter(self._held)))

    def finish(self) -> Iterator[Recording]:
        for trace_id in sorted(self._held, key=lambda name: min(span.start for span in self._held[name])):
            yield from self._release(trace_id)

    def _release(self, trace_id: str) -> Iterator[Recording]:
        spans = self._held.pop(trace_id)
        self._span_count -= len(spans)
        trace = self._played.get(trace_id) or Trace()
        if steps := [(at, step) for at, step in trace.add(spans) if not self._is_repeat(step)]:
            self._played[trace_id] = trace
            if len(self._played) > _TRACES_REMEMBERED:
                del self._played[next(iter(self._played))]
            session = next((span.conversation_id for span in spans if span.conversation_id), trace_id)
            yield Recording(trace_id, "otlp", None, steps, session=session)

    def _is_repeat(self, step: Step) -> bool:
        """An SDK's span may lie in another trace than the framework's span of the same call."""
        answer = (step.usage and step.usage.response_id) or ""
        if answer in self._answers:
            return True
        if len(answer) >= SHORTEST_UNIQUE_ID:
            self._answers[answer] = True
        return False
