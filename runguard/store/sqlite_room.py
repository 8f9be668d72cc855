"""Whether a SQLite file has room to grow.

A write through SQLite cannot tell: a small one may still fit into its log when the disk has long been full.
"""

import errno
import os
import sys
import tempfile
from pathlib import Path

_ROOM_BYTES = 256 << 10


def why_it_cannot_grow(path: Path) -> str | None:
    """In the system's words, such as "No space left on device" or "Read-only file system"."""
    try:
        with tempfile.TemporaryFile(dir=path.parent) as scratch:
            scratch.write(bytes(_ROOM_BYTES))
    except OSError as error:
        # A process that has run out of descriptors can still write to the files that it has open.
        return None if error.errno in (errno.EMFILE, errno.ENFILE) else error.strerror
    return os.strerror(errno.EFBIG) if _is_at_size_limit(path) else None


def _is_at_size_limit(path: Path) -> bool:
    """The limit that `ulimit -f` and systemd's LimitFSIZE set."""
    if sys.platform == "win32":
        return False
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    return limit != resource.RLIM_INFINITY and any(
        file.exists() and file.stat().st_size + _ROOM_BYTES > limit for file in (path, Path(f"{path}-wal"))
    )
