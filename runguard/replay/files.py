"""Finding recorded runs in files: JSON or JSON Lines, gzipped or not."""

import gzip
import json
import zlib
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import Any

from runguard.common.bodies.lenient_json import JsonError, parse_json
from runguard.replay.conversations import conversation_steps, is_message
from runguard.replay.recording import RecordError, Recording, read_labels, trace_steps
from runguard.replay.steps import ExportedRecording, read_export

_SUFFIXES = (".json", ".jsonl", ".ndjson")


@dataclass(frozen=True)
class Problem:
    file: str
    line: int
    problem: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.problem}"


def files_in(paths: Iterable[Path]) -> list[Path]:
    """Each named file, and the JSON files under each named folder."""
    files = []
    for path in paths:
        if path.is_dir():
            named = (
                file for file in path.rglob("*") if file.name.lower().removesuffix(".gz").endswith(_SUFFIXES)
            )
            files += sorted(file for file in named if file.is_file())
        else:
            files.append(path)
    return list(dict.fromkeys(files))


def read_runs(path: Path, stream: BufferedReader) -> Iterator[Recording | Problem]:
    """The runs in an open file, and a problem for each record that is not one."""
    source = Path(path.name.removesuffix(".gz")).stem
    messages: list[Any] = []  # a log with one message on each line is one conversation
    first_message = 1

    def read(record: Any, line: int, place: str) -> Recording | Problem:
        try:
            return _recording(record, place, source, line)
        except RecordError as error:
            return Problem(str(path), line, str(error))

    for line, value in _values(stream):
        place = f"{path.name}:{line}"
        if isinstance(value, Exception):
            yield Problem(str(path), line, str(value))
        elif is_message(value):
            first_message = first_message if messages else line
            messages.append(value)
        elif isinstance(value, list) and not any(map(is_message, value)):
            yield from (read(record, line, f"{place}[{n}]") for n, record in enumerate(value))
        else:
            yield read(value, line, place)
    if messages:
        yield read(messages, first_message, path.name)


def _recording(record: Any, place: str, source: str, line: int) -> Recording:
    if isinstance(record, list):
        record = {"messages": record}
    if not isinstance(record, dict):
        raise RecordError('expected an object with "calls" or "messages"')
    if "calls" in record:
        steps = trace_steps(record)
    elif isinstance(messages := record.get("messages", record.get("input")), list):
        steps = conversation_steps(messages)
    elif record.get("steps") or "caveats" in record:
        labelled = read_labels(record).of([], place, source)
        return ExportedRecording(
            labelled.id, labelled.source, labelled.outcome, [], read_export(record), line
        )
    else:
        raise RecordError('expected a list under "calls" or "messages", or an export\'s "steps"')
    return read_labels(record).of(steps, place, source)


def _values(stream: BufferedReader) -> Iterator[tuple[int, Any]]:
    """Each JSON value with its line number, or the exception that says why there is none."""
    file = gzip.open(stream) if stream.peek(2)[:2] == b"\x1f\x8b" else stream  # noqa: SIM115
    number = 0
    try:
        lines = ((number, line) for number, line in enumerate(_in_utf8(file), 1) if line.strip())
        for count, (number, line) in enumerate(lines):
            value = _parsed(line)
            if count == 0 and isinstance(value, Exception):
                yield from _document_or_lines([(number, line), *lines])
            else:
                yield number, value
    except (OSError, EOFError, zlib.error) as error:
        yield number + 1, RecordError(f"the rest of the file cannot be read: {error}")


def _in_utf8(file: BufferedReader | gzip.GzipFile) -> Iterable[bytes]:
    if file.peek(2)[:2] in (BOM_UTF16_LE, BOM_UTF16_BE):  # as Windows PowerShell writes files
        return file.read().decode("utf-16", "replace").encode().splitlines(keepends=True)
    return file


def _document_or_lines(lines: list[tuple[int, bytes]]) -> list[tuple[int, Any]]:
    """The first line is not JSON by itself: either one value spans the lines, or that line is bad."""
    document = b"".join(line for _, line in lines)
    whole = _parsed(document)
    if not isinstance(whole, Exception):
        return [(lines[0][0], whole)]
    opens_document = lines[0][1].strip(b"\xef\xbb\xbf \t\r\n") in (b"[", b"{")
    if not opens_document and any(line.startswith((b"{", b"[")) for _, line in lines[1:]):
        return [(number, _parsed(line)) for number, line in lines]
    with suppress(UnicodeError, RecursionError):
        try:
            json.loads(document, strict=False)
        except json.JSONDecodeError as error:
            return [(lines[min(error.lineno, len(lines)) - 1][0], RecordError(f"not JSON: {error.msg}"))]
    return [(lines[0][0], whole)]


def _parsed(data: bytes) -> Any:
    try:
        return parse_json(data)
    except JsonError as error:
        return RecordError(f"not JSON: {str(error).partition(': line')[0]}")
