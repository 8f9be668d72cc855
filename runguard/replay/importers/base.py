"""What an importer takes and gives."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from runguard.replay.problems import Problem
from runguard.replay.recording import Recording

_NUMBER = re.compile(r"\d{1,18}(?:\.\d+)?")


class Record(NamedTuple):
    """A JSON value of a file. A list of records has been taken apart."""

    line: int
    place: str  # such as runs.json:1[7]
    value: Any


class Importer(ABC):
    """One instance reads all files of its format, so that it can count once what several of them repeat."""

    title: ClassVar[str]
    reads_live_logs: ClassVar[bool] = False  # a program may be writing the last line just now

    @abstractmethod
    def recognises(self, value: Any) -> bool: ...

    @abstractmethod
    def read(self, path: Path, records: Iterable[Record]) -> Iterator[Recording | Problem]: ...

    def finish(self) -> Iterator[Recording]:
        """The runs that it held back, in case a later file had more of them."""
        return iter(())


def figures_of(value: Any) -> dict[str, Any]:
    """An object of counts. Those that were saved as text are numbers again."""

    def read(item: Any) -> Any:
        if isinstance(item, dict):
            return figures_of(item)
        return float(item) if isinstance(item, str) and _NUMBER.fullmatch(item) else item

    return {name: read(item) for name, item in value.items()} if isinstance(value, dict) else {}
