"""A record is a mark that expires."""

from runguard.store.state.sqlite.file import StateFile
from runguard.store.state.sqlite.marks import Marks

_PREFIX = "record:"


class SqliteRecords:
    def __init__(self, file: StateFile) -> None:
        self._file = file
        self._marks = Marks(file)

    async def put(self, key: str, value: bytes, seconds: int) -> None:
        await self._file.write(lambda: self._marks.put(_PREFIX + key, value, seconds))

    async def get(self, key: str) -> bytes | None:
        return self._marks.get(_PREFIX + key)

    async def delete(self, key: str) -> None:
        await self._file.write(lambda: self._marks.delete(_PREFIX + key))
