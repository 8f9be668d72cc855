"""RunGuard's answer, and the exceptions that stand for the other outcomes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple


class Notice(NamedTuple):
    """A warning, written to be put into a prompt."""

    check: str
    message: str


@dataclass(frozen=True, kw_only=True)
class Decision:
    allowed: bool
    degraded: bool = False  # RunGuard or its store is down, so the checks were skipped, unless `local` is set
    unreachable: bool = False  # the server gave no answer, so the client made this one up or remembered it
    reason: str | None = None
    message: str = ""
    user_message: str = ""  # on a refusal: one sentence that is safe to show to the agent's end user
    halt: bool = False
    retryable: bool = False
    warnings: tuple[Notice, ...] = ()
    checks: Mapping[str, str] = field(default_factory=dict)
    evidence: Mapping[str, Any] = field(default_factory=dict)
    budget: Mapping[str, str] = field(default_factory=dict)
    backoff_ms: int | None = None
    hold_id: str | None = None
    decision_id: str | None = None
    event_id: str | None = None
    local: bool = False  # degraded but checked: the server decided without its usual store


def read_decision(answer: Mapping[str, Any]) -> Decision:
    """Fields that a later server adds are left out."""
    known = {f.name: answer[f.name] for f in fields(Decision) if answer.get(f.name) is not None}
    known["warnings"] = tuple(Notice(w["check"], w["message"]) for w in known.get("warnings", ()))
    return Decision(**known)


class RunGuardError(Exception):
    """The base of every exception that the client raises."""


class Tripped(RunGuardError):
    """A check refused the step. The exception's text is written for the agent to read."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision)
        self.decision = decision

    def __str__(self) -> str:
        return self.decision.message

    @property
    def user_message(self) -> str:
        """For the agent's end user. It holds no amounts, tool names or arguments."""
        return self.decision.user_message


class Unavailable(RunGuardError):
    """Nothing could be checked, and the client or the app's policy fails closed."""


class ConfigurationError(RunGuardError):
    """The key, the URL or a field is wrong. It never fails open, because waiting would not cure it."""
