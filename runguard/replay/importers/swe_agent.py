"""SWE-agent's trajectories. Each is one run."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from runguard.common.bodies.lenient_json import as_text, parse_embedded
from runguard.proxy.formats import CHAT
from runguard.proxy.formats.base import Json, count_of, name_of, object_of, objects_of, text_of
from runguard.replay.importers.base import Importer, Record, figures_of
from runguard.replay.problems import Problem
from runguard.replay.recording import Recording, RunOutcome
from runguard.wire import Call, Result, Step, Usage

_LIMITS = ("exit_cost", "exit_context", "exit_total_execution_time")
_NANO = 10**9


@dataclass
class _Round:
    remark: str
    calls: list[Call]
    results: list[Result] = field(default_factory=list)

    @property
    def written(self) -> int:
        return 1 + len(self.remark) + sum(len(call.text) for call in self.calls)


class Trajectories(Importer):
    title = "SWE-agent's trajectories"

    def recognises(self, value: Any) -> bool:
        record = object_of(value)
        if "calls" in record or "messages" in record:
            return False
        entries = objects_of(record.get("trajectory")) + objects_of(record.get("history"))
        has_stats = "trajectory" in record and "model_stats" in object_of(record.get("info"))
        return has_stats or any(
            "tool_call_ids" in entry or ("action" in entry and ("observation" in entry or "role" in entry))
            for entry in entries
        )

    def read(self, path: Path, records: Iterable[Record]) -> Iterator[Recording | Problem]:
        for number, (line, place, record) in enumerate(records):
            if not self.recognises(record):
                yield Problem(str(path), line, 'expected a trajectory, with "trajectory" or "history"')
                continue
            rounds = _rounds(record) or [_Round("", [])]
            reported = [[], *(each.results for each in rounds)]
            steps = [
                (0.0, Step("replay", each.calls, results=results, usage=usage, remark=each.remark))
                for each, results, usage in zip(rounds, reported, _usages(record, rounds), strict=False)
            ]
            yield Recording(place if number else path.name, "swe-agent", _outcome(record), steps)


def _rounds(record: Json) -> list[_Round]:
    """`history` and `trajectory` tell the same steps. Only the first has the calls' names and arguments."""
    history = [message for message in objects_of(record.get("history")) if not message.get("is_demo")]
    trajectory = objects_of(record.get("trajectory"))
    if trajectory and not any(message.get("tool_calls") for message in history):
        return [
            _Round(as_text(step.get("thought")), calls, [Result.of(step.get("observation"))] * len(calls))
            for step in trajectory
            for calls in [_action(step)]
        ]
    rounds: list[_Round] = []
    for message in history:
        text = text_of(message.get("content"))
        if message.get("role") == "assistant":
            read = CHAT.read_message(message)
            calls = [
                Call.of(call.name or "unknown", call.args or {}) for call in (read.calls if read else ())
            ]
            rounds.append(_Round(text, calls or _action(message)))
        elif rounds and len(rounds[-1].results) < len(rounds[-1].calls):
            rounds[-1].results.append(Result.of(text))  # paired by order, since `tool_call_ids` are reused
    return rounds


def _action(step: Json) -> list[Call]:
    """Without function calling, every action is a line for the shell, which also has the editor's commands."""
    command = as_text(step.get("action")).strip()
    return [Call.of("bash", {"command": command})] if command else []


def _usages(record: Json, rounds: list[_Round]) -> list[Usage | None]:
    """Only the run's totals are recorded. They are shared out by how much each step read and wrote."""
    stats = figures_of(object_of(record.get("info")).get("model_stats"))
    sent, received = count_of(stats.get("tokens_sent")), count_of(stats.get("tokens_received"))
    cost = stats.get("instance_cost")  # `total_cost` includes the batch's earlier runs
    nano_usd = round(cost * _NANO) if isinstance(cost, int | float) and 0 < cost <= 10**9 else 0
    if not (sent or received or nano_usd):
        return [None] * len(rounds)
    config = object_of(parse_embedded(record.get("replay_config")))
    model = name_of(object_of(object_of(config.get("agent")).get("model")).get("name")) or None
    opening = 1 + sum(len(text_of(each.get("content"))) for each in objects_of(record.get("history"))[:2])
    growth = (each.written + sum(len(result.text) for result in each.results) for each in rounds[:-1])
    read = list(accumulate(growth, initial=opening))
    return [
        Usage(Decimal(usd) / _NANO if nano_usd else None, model, tokens_in, tokens_out)
        for usd, tokens_in, tokens_out in zip(
            _shares(nano_usd, read),
            _shares(sent, read),
            _shares(received, [each.written for each in rounds]),
            strict=True,
        )
    ]


def _shares(total: int, weights: list[int]) -> list[int]:
    """Whole numbers that add up to the total."""
    whole = sum(weights)
    marks = (total * part // whole for part in accumulate(weights, initial=0))
    return [end - start for start, end in pairwise(marks)]


def _outcome(record: Json) -> RunOutcome | None:
    """`submitted` does not say whether the patch was right."""
    status = name_of(object_of(record.get("info")).get("exit_status"))
    if any(limit in status for limit in _LIMITS):
        return "limit"
    return "failure" if status.startswith(("exit_", "early_exit")) and status != "exit_command" else None
