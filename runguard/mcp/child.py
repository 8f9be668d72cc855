"""Starts a local MCP server so that it ends when this process does."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence

_PASSED_SIGNALS = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT")
_PR_SET_PDEATHSIG = 1


def start_server(command: Sequence[str]) -> subprocess.Popen[bytes]:
    """Start the server with our stderr and process group, but without RunGuard's key. Raises OSError."""
    child = subprocess.Popen(
        command,
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={name: value for name, value in os.environ.items() if name != "RUNGUARD_KEY"},
        preexec_fn=_dying_with_parent(),
    )
    for name in _PASSED_SIGNALS:
        if number := getattr(signal, name, None):
            signal.signal(number, lambda received, _: child.send_signal(received))
    return child


def _dying_with_parent() -> Callable[[], object] | None:
    """Kill the child when the parent dies, since SIGKILL cannot be forwarded. Outside Linux it only sees EOF."""
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
