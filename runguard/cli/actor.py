"""The audit log's actor for a command-line action."""

import getpass
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from runguard.accounts.audit import Actor


def command_line(account_id: int) -> "Actor":
    from runguard.accounts.audit import Actor

    try:
        name = f"Command line ({getpass.getuser()})"
    except (KeyError, OSError):  # a container's user may have no name
        name = "Command line"
    return Actor(account_id, name, time.time())
