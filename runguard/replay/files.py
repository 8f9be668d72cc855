"""Finding recorded runs in files, whose format is told from their content."""

from collections.abc import Callable, Iterable, Iterator
from io import BufferedReader
from itertools import chain
from pathlib import Path

from runguard.replay.conversations import is_conversation
from runguard.replay.importers import IMPORTERS
from runguard.replay.importers.base import Importer, Record
from runguard.replay.json_values import CutShortError, json_values
from runguard.replay.problems import Problem
from runguard.replay.recording import Recording

SUFFIXES = (".json", ".jsonl", ".ndjson", ".traj")
_KNOWN = f"Replay reads JSON or JSON Lines: {', '.join(importer.title for importer in IMPORTERS)}."
_RECORDS_TO_TELL = 200


def files_in(paths: Iterable[Path]) -> list[Path]:
    """Each named file, and the JSON files under each named folder."""
    files = []
    for path in paths:
        if path.is_dir():
            named = (
                file for file in path.rglob("*") if file.name.lower().removesuffix(".gz").endswith(SUFFIXES)
            )
            files += sorted(file for file in named if file.is_file())
        else:
            files.append(path)
    return list(dict.fromkeys(files))


def read_files(
    files: Iterable[Path], advance: Callable[[int], None] = lambda _: None
) -> Iterator[tuple[Path, Recording | Problem]]:
    """The runs in the files, and what is wrong with them. `advance` is told how many more bytes are read."""
    importers = [importer() for importer in IMPORTERS]
    unknown: list[Path] = []
    read: dict[Importer, Path] = {}  # the latest file of each format
    for path in files:
        try:
            with path.open("rb") as stream:
                records = _records(path, stream, advance)
                head, importer = _recognise(records, importers)
                if importer is not None:
                    read[importer] = path
                    yield from ((path, found) for found in _import(importer, path, chain(head, records)))
                elif head and isinstance(head[0].value, Exception):
                    yield path, Problem(str(path), head[0].line, f"{_reason(head[0].value)}. {_KNOWN}")
                elif head:
                    unknown.append(path)
        except OSError as error:
            yield path, Problem(str(path), 1, f"cannot be read: {error.strerror}")
        except RecursionError:
            yield path, Problem(str(path), 1, "cannot be read to its end: it is nested too deeply")
    for importer, path in read.items():
        yield from ((path, recording) for recording in importer.finish())
    if unknown:
        others = f", like {len(unknown) - 1:,} more of the files" if unknown[1:] else ""
        text = f"skipped, as it is in no known format{others}. {_KNOWN}"
        yield unknown[0], Problem(str(unknown[0]), 1, text, is_note=bool(read))


def _reason(error: Exception) -> str:
    return "not JSON: it is cut short" if isinstance(error, CutShortError) else str(error)


def _records(path: Path, stream: BufferedReader, advance: Callable[[int], None]) -> Iterator[Record]:
    done, can_tell = 0, stream.seekable()
    for line, value in json_values(stream):
        place = f"{path.name}:{line}"
        if isinstance(value, list) and not is_conversation(value):
            yield from (Record(line, f"{place}[{n}]", item) for n, item in enumerate(value))
        else:
            yield Record(line, place, value)
        if can_tell and not stream.closed and (position := stream.tell()) > done + (1 << 16):
            advance(position - done)
            done = position
    advance(max(path.stat().st_size - done, 0))


def _recognise(records: Iterator[Record], importers: list[Importer]) -> tuple[list[Record], Importer | None]:
    """The records that it took to tell the format, and its importer."""
    head = []
    for record in records:
        head.append(record)
        importer = next((each for each in importers if each.recognises(record.value)), None)
        if importer is not None or len(head) == _RECORDS_TO_TELL:
            return head, importer
    return head, None


def _import(importer: Importer, path: Path, records: Iterable[Record]) -> Iterator[Recording | Problem]:
    unreadable: list[Problem] = []

    def readable() -> Iterator[Record]:
        for record in records:
            if isinstance(error := record.value, Exception):
                is_note = isinstance(error, CutShortError) and importer.reads_live_logs
                unreadable.append(Problem(str(path), record.line, str(error), is_note))
            else:
                yield record

    for found in importer.read(path, readable()):
        yield from unreadable
        unreadable.clear()
        yield found
    yield from unreadable
