"""`runguard mcp`."""

import os
import re
import zlib
from pathlib import Path
from typing import Annotated

import typer

_DEFAULT_URL = "http://127.0.0.1:8000"
_NOT_FOUND, _NOT_EXECUTABLE = 127, 126  # as a shell exits


def _header_value(value: str | None) -> str | None:
    if value and not value.isprintable():
        raise typer.BadParameter("leave out line breaks and other control characters")
    return value


def _server_name(name: str | None) -> str | None:
    if name is not None and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name):
        raise typer.BadParameter("use up to 64 letters, digits, dots, dashes and underscores")
    return name


def mcp(
    command: Annotated[list[str], typer.Argument(help="The MCP server's command, after --.")],
    name: Annotated[
        str | None, typer.Option(callback=_server_name, help="The server's name in trips and timelines.")
    ] = None,
    session: Annotated[
        str | None,
        typer.Option(callback=_header_value, help="Default: the one that the key's clients share."),
    ] = None,
    run: Annotated[str | None, typer.Option(callback=_header_value, help="The task's id.")] = None,
    customer: Annotated[
        str | None, typer.Option(callback=_header_value, help="Whom the work is for.")
    ] = None,
) -> None:
    """Start a local MCP server, and guard its tools through RUNGUARD_URL and RUNGUARD_KEY."""
    from runguard.mcp.child import start_server
    from runguard.mcp.remote_gate import RemoteGate, SetupError, say
    from runguard.mcp.stdio import StdioRelay

    ids = {"X-Session-ID": session, "X-Run-ID": run, "X-Customer-ID": customer}
    try:
        gate = RemoteGate(
            os.environ.get("RUNGUARD_URL", "").strip() or _DEFAULT_URL,
            os.environ.get("RUNGUARD_KEY", "").strip(),
            name or _name_of(command),
            {header: value for header, value in ids.items() if value},
        )
        child = start_server(command)
    except SetupError as error:
        say(str(error))
        raise typer.Exit(2) from None
    except OSError as error:
        say(f"Cannot start {command[0]}: {error.strerror}.")
        raise typer.Exit(_NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE) from None
    raise typer.Exit(StdioRelay(gate, child).run())


def _name_of(command: list[str]) -> str:
    """A name such as npx-3fa2. The arguments tell servers apart, but are hashed since they may hold secrets."""
    program = re.sub(r"[^A-Za-z0-9]", "", Path(command[0]).stem)[:32] or "server"
    return f"{program}-{zlib.crc32(os.fsencode(' '.join(command))) & 0xFFFF:04x}"
