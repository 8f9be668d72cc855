"""One run of a coding agent, gathered from its log as the steps that the hooks would have made."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from runguard.checks import installed_checks
from runguard.coding_agents import ADVISORY, for_coding
from runguard.policy import Policy
from runguard.replay.recording import Recording
from runguard.wire import Call, Result, Start, Step


@dataclass(frozen=True)
class Agent:
    source: str
    polling_tools: tuple[str, ...]
    worker_of: Callable[[Call], str | None]

    def adapt(self, policy: Policy) -> Policy:
        return _adapted(policy, self.polling_tools)


@lru_cache(maxsize=16)
def _adapted(policy: Policy, polling_tools: tuple[str, ...]) -> Policy:
    """A day's healthy work passes the default budget of a session, which the hooks never apply."""
    return for_coding(policy.with_defaults({"budget": {"max_usd": "unlimited"}}), polling_tools)


@dataclass
class CodingRun:
    agent: Agent
    id: str
    session: str
    start: Start | None = None
    now: float = 0
    steps: list[tuple[float, Step]] = field(default_factory=list)
    _waiting: dict[str, Call] = field(default_factory=dict)

    def add_reply(self) -> Step:
        """A reply of the model. Its usage and its parallel calls are filled in as the log tells them."""
        self.steps.append((self.now, Step(self.id, advisory=ADVISORY)))
        return self.steps[-1][1]

    def add_call(self, reply: Step, call_id: str, call: Call) -> None:
        reply.calls = [*reply.calls, call]
        self._waiting[call_id] = call

    def take_call(self, call_id: str) -> Call | None:
        return self._waiting.pop(call_id, None)

    def add_result(self, result: Result) -> None:
        """The agent goes on after a result, so a circuit that it opens is not yet a refusal."""
        self.steps.append(
            (self.now, Step(self.id, results=[result], advisory=ADVISORY, asks_to_continue=True))
        )

    def ended(self) -> Iterator[Recording]:
        """Nothing, if the model never replied."""
        if not self.steps:
            return
        steps = [(at, part) for at, step in self.steps for part in self._by_worker(step)]
        if self.start is not None:
            steps.insert(0, (steps[0][0], Step(self.id, start=self.start)))
        yield Recording(self.id, self.agent.source, None, steps, session=self.session, adapt=self.agent.adapt)

    def _by_worker(self, step: Step) -> list[Step]:
        """A step names one worker, so each delegation gets its own. Together they are still one attempt."""
        workers = [(call, self.agent.worker_of(call)) for call in step.calls]
        batches: list[tuple[list[Call], str | None]] = [([call], name) for call, name in workers if name]
        if not batches:
            return [step]
        if own := [call for call, worker in workers if not worker]:
            batches.insert(0, (own, None))
        (calls, worker), *rest = batches
        later = Step(self.id, advisory=ADVISORY, only=frozenset(installed_checks()) - {"spiral"})
        return [
            replace(step, calls=calls, worker=worker),
            *(replace(later, calls=calls, worker=worker) for calls, worker in rest),
        ]


def time_of(record: dict[str, Any]) -> float:
    """0 if it has none. Both agents write UTC."""
    try:
        moment = datetime.fromisoformat(record["timestamp"])
    except (KeyError, TypeError, ValueError):
        return 0
    return min(max(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), 0), 1e11)
