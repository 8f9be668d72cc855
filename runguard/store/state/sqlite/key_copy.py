"""The copy of the keys and policies is two marks that never expire."""

from runguard.store.state.sqlite.file import StateFile
from runguard.store.state.sqlite.marks import Marks

_LISTING = "directory"
_REVISION = "directory:revision"


class SqliteKeyCopy:
    def __init__(self, file: StateFile) -> None:
        self._file = file
        self._marks = Marks(file)

    async def save(self, revision: str, listing: bytes) -> None:
        def put_both() -> None:
            self._marks.put(_REVISION, revision.encode())
            self._marks.put(_LISTING, listing)

        await self._file.write(put_both)

    async def revision(self) -> str | None:
        revision = self._marks.get(_REVISION)
        return revision.decode(errors="replace") if revision else None

    async def load(self) -> bytes | None:
        return self._marks.get(_LISTING)
