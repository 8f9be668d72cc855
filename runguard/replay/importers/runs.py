"""RunGuard's own runs and exports, and message logs. One file may mix them."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from runguard.proxy.formats.base import objects_of
from runguard.replay.conversations import conversation_steps, is_conversation, is_message
from runguard.replay.importers.base import Importer, Record
from runguard.replay.problems import Problem
from runguard.replay.recording import RecordError, Recording, read_labels, trace_steps
from runguard.replay.steps import ExportedRecording, RecordedStep, read_export

_STEP_FIELDS = frozenset(RecordedStep.__struct_fields__) - {"id"}


class Runs(Importer):
    title = "OpenAI or Anthropic messages, and RunGuard's own runs and exports"

    def recognises(self, value: Any) -> bool:
        if not isinstance(value, dict):
            return is_conversation(value)
        steps = objects_of(value.get("steps"))
        is_export = "caveats" in value or any(not _STEP_FIELDS.isdisjoint(step) for step in steps)
        return "calls" in value or is_export or is_message(value) or is_conversation(_messages(value))

    def read(self, path: Path, records: Iterable[Record]) -> Iterator[Recording | Problem]:
        source = Path(path.name.removesuffix(".gz")).stem
        messages: list[Any] = []  # a log with one message on each line is one conversation
        first_message = 1

        def run_of(record: Record) -> Recording | Problem:
            try:
                return _recording(record, source)
            except RecordError as error:
                return Problem(str(path), record.line, str(error))

        for record in records:
            if is_message(record.value):
                first_message = first_message if messages else record.line
                messages.append(record.value)
            else:
                yield run_of(record)
        if messages:
            yield run_of(Record(first_message, path.name, messages))


def _messages(value: dict[str, Any]) -> Any:
    return value.get("messages", value.get("input"))


def _recording(record: Record, source: str) -> Recording:
    line, place, value = record
    if isinstance(value, list):
        value = {"messages": value}
    if not isinstance(value, dict):
        raise RecordError('expected an object with "calls" or "messages"')
    if "calls" in value:
        steps = trace_steps(value)
    elif isinstance(messages := _messages(value), list):
        steps = conversation_steps(messages)
    elif value.get("steps") or "caveats" in value:
        labelled = read_labels(value).of([], place, source)
        return ExportedRecording(labelled.id, labelled.source, labelled.outcome, [], read_export(value), line)
    else:
        raise RecordError('expected a list under "calls" or "messages", or an export\'s "steps"')
    return read_labels(value).of(steps, place, source)
