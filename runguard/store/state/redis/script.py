"""The Lua scripts in this folder."""

import hashlib
from importlib.resources import files


class Script:
    def __init__(self, *names: str, frees_memory: bool = False) -> None:
        """The files are joined, so that a script can follow the functions that it shares with others."""
        # With this first line, a full Redis refuses the whole script, and never stops it halfway.
        first_line = b"#!lua flags=allow-oom" if frees_memory else b"#!lua"
        self.frees_memory = frees_memory
        self.source = b"\n".join(
            [first_line, *(files(__package__).joinpath(name).read_bytes() for name in names)]
        )
        self.sha = hashlib.sha1(self.source, usedforsecurity=False).hexdigest().encode()
