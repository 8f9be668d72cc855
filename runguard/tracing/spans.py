"""What a span says about one request at a door.

No attribute is named `gen_ai.*`. The caller's own span reports the model call, and a backend would count it twice.
"""

import asyncio
import time
from collections.abc import Sequence
from contextvars import ContextVar
from functools import lru_cache
from typing import Protocol

from runguard.common.masking.redact import mask, mask_name
from runguard.guard.history_rows import SpendRow
from runguard.wire import Decision, Step

_LONGEST_NAME = 256

Attributes = dict[str, str | int | float | bool | Sequence[str]]


class Tracer(Protocol):
    def send(self, span: "Span") -> None:
        """Never waits."""

    async def close(self) -> None:
        """Sends what is left, within a few seconds."""


class Span:
    """It is handed to the SDK only when it is complete, since its parent may be named in the request's body.

    Work on the request is done within `with span`. The charge of a stream whose client has left outlasts the door.
    """

    def __init__(self, tracer: Tracer, name: str, attributes: Attributes) -> None:
        self.name = name
        self.attributes = attributes
        self.started_ns = self.ended_ns = time.time_ns()
        self.traceparent = self.tracestate = ""
        self._tracer: Tracer | None = tracer  # None once it is sent or dropped
        self._decision: Decision | None = None
        self._charges: list[SpendRow] = []
        self._at_work = 0

    def __enter__(self) -> None:
        self._at_work += 1

    def __exit__(self, *_: object) -> None:
        self._at_work -= 1
        if not self._at_work:  # after any task that has just been started, which may take the work up
            asyncio.get_running_loop().call_soon(self._send_if_done)

    def drop(self) -> None:
        self._tracer = None

    def asked(self, step: Step) -> None:
        if model := step.model or (step.usage and step.usage.model):
            self.attributes.setdefault("runguard.model", _shown(model))
        if step.calls:
            self.attributes.setdefault("runguard.tool", _shown(step.calls[0].tool))

    def decided(self, decision: Decision, is_binding: bool = True) -> None:
        """The first decision stands, unless a later one cuts the request short."""
        if self._decision is None or (self._decision.allowed and is_binding and not decision.allowed):
            self._decision = decision

    def undecided(self, code: str) -> None:
        """A store has failed. A charge that follows a decision is only late."""
        if self._decision is None:
            self.ended_in_error(503, code)

    def ended_in_error(self, status: int, code: str) -> None:
        self.attributes["runguard.outcome"] = "failed" if status >= 500 else "rejected"
        self.attributes["runguard.reason"] = code
        if status >= 500:
            self.attributes["error.type"] = code

    def charged(self, rows: Sequence[SpendRow]) -> None:
        if self._tracer is not None:
            self._charges += rows

    def _send_if_done(self) -> None:
        if self._at_work or (tracer := self._tracer) is None:
            return
        self._tracer = None
        if self._decision is not None:
            self.attributes = _of_decision(self._decision) | self.attributes
        if self._charges:
            self.attributes |= _of_charges(self._charges)
        tracer.send(self)


CURRENT_SPAN: ContextVar[Span | None] = ContextVar("span", default=None)


def _of_decision(decision: Decision) -> Attributes:
    """Without its messages and evidence, which quote arguments and results."""
    attributes: Attributes = {
        "runguard.outcome": "allowed" if decision.allowed else "refused",
        "runguard.decision_id": decision.decision_id,
    }
    if decision.reason:
        attributes["runguard.reason"] = decision.reason
    if decision.event_id:
        attributes["runguard.event_id"] = decision.event_id
    if decision.degraded:
        attributes["runguard.degraded"] = True
    for wanted in ("warned", "shadow"):
        if checks := [check for check, status in decision.checks.items() if status == wanted]:
            attributes[f"runguard.{wanted}"] = checks
    return attributes


def _of_charges(rows: Sequence[SpendRow]) -> Attributes:
    attributes: Attributes = {
        "runguard.input_tokens": sum(row.input_tokens for row in rows),
        "runguard.output_tokens": sum(row.output_tokens for row in rows),
        "runguard.cost_usd": float(sum(row.cost_usd for row in rows)),
    }
    if model := rows[-1].model:
        attributes["runguard.model"] = _shown(model)
    return attributes


@lru_cache(maxsize=1024)
def _shown(name: str) -> str:
    return mask(mask_name(name))[:_LONGEST_NAME]
