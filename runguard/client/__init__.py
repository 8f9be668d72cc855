"""The Python client. Importing it loads none of the server."""

from runguard.client._decision import (
    ConfigurationError,
    Decision,
    Notice,
    RunGuardError,
    Tripped,
    Unavailable,
)
from runguard.client._guard import RunGuard
from runguard.client._run import Run

__all__ = [
    "ConfigurationError",
    "Decision",
    "Notice",
    "Run",
    "RunGuard",
    "RunGuardError",
    "Tripped",
    "Unavailable",
]
