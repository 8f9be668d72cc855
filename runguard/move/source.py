"""The data folder. SQLite changes files that it merely opens, so it is only ever given copies."""

import contextlib
import os
import shutil
import struct
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from xxhash import xxh3_64, xxh3_64_hexdigest

from runguard.move.base import MoveError

DATABASE_FILE = "runguard.sqlite3"
STATE_FILE = "state.sqlite3"
_FILES = (DATABASE_FILE, STATE_FILE)
_SUFFIXES = ("", "-wal", "-journal")  # after a crash, the latest commits are only in the log
_BLOCK_BYTES = 1 << 20


class Source:
    def __init__(self, folder: Path, copies: Path) -> None:
        self.folder = folder
        self.copies = copies
        self._stamps = self._stamp()

    def has(self, name: str) -> bool:
        return (self.folder / name).is_file()

    def fingerprint(self) -> str:
        """It changes whenever the database file is written to."""
        digest = xxh3_64()
        for path in self._parts(DATABASE_FILE):
            with path.open("rb") as file:
                while block := file.read(_BLOCK_BYTES):
                    digest.update(block)
        return digest.hexdigest()

    def copy(self) -> None:
        try:
            for path in (path for name in _FILES for path in self._parts(name)):
                shutil.copyfile(path, self.copies / path.name)
        except OSError as error:
            raise MoveError(
                f"{self.folder} cannot be copied to {self.copies.parent}: {error.strerror}. "
                "The move works from a copy, so TMPDIR must name a folder with room for one."
            ) from None
        self.check_is_at_rest()

    def check_is_at_rest(self) -> None:
        for name in _FILES:
            if self.has(name) and _is_open_elsewhere(self.folder / name):
                raise MoveError(
                    f"A server, or another program, is still using {self.folder / name}. What it writes "
                    "would be left behind. Stop it, then run `runguard move` again."
                )
        if self._stamp() != self._stamps:
            raise MoveError(
                f"Something wrote to {self.folder} during the move. Stop every server that uses this "
                "folder, then run `runguard move` again."
            )

    def _parts(self, name: str) -> list[Path]:
        return [path for suffix in _SUFFIXES if (path := self.folder / f"{name}{suffix}").is_file()]

    def _stamp(self) -> list[tuple[Path, int, int]]:
        stats = ((path, path.stat()) for name in _FILES for path in self._parts(name))
        return [(path, stat.st_size, stat.st_mtime_ns) for path, stat in stats]


@contextlib.contextmanager
def open_source(folder: Path) -> Iterator[Source]:
    prefix = f"runguard-move-{xxh3_64_hexdigest(os.fsencode(folder.resolve()))}-"
    with _alone_in(folder):
        for left_by_a_kill in Path(tempfile.gettempdir()).glob(f"{prefix}*"):
            shutil.rmtree(left_by_a_kill, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=True) as copies:
            source = Source(folder, Path(copies))
            source.check_is_at_rest()
            yield source


@contextlib.contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise MoveError(f"Another `runguard move` is reading {folder}. Wait for it to end.") from None
        yield
    finally:
        os.close(descriptor)


def _is_open_elsewhere(path: Path) -> bool:
    """With a write-ahead log, SQLite holds a lock on a file for as long as it has it open."""
    if sys.platform == "win32":
        return False
    import fcntl

    # The C struct `flock`, for a write lock on the whole file. Linux begins with its type, and the BSDs end so.
    layout, place = ("hhqqi4x", 0) if sys.platform == "linux" else ("qqihh8x", 3)
    wanted = [fcntl.F_WRLCK if field == place else 0 for field in range(5)]
    with path.open("rb") as file:
        in_the_way = fcntl.fcntl(file, fcntl.F_GETLK, struct.pack(layout, *wanted))
    return bool(struct.unpack(layout, in_the_way)[place] != fcntl.F_UNLCK)
