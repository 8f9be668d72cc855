"""Codex's session logs, which it calls rollouts. Each user turn is a run."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from operator import sub
from pathlib import Path
from typing import Any, NamedTuple, Self

from runguard.coding_agents import codex as tools
from runguard.common.bodies.lenient_json import as_text
from runguard.proxy.formats import RESPONSES
from runguard.proxy.formats.base import Json, count_of, name_of, object_of, text_of
from runguard.replay.importers.base import Importer, Record, figures_of
from runguard.replay.importers.coding_run import Agent, CodingRun, time_of
from runguard.replay.recording import Recording
from runguard.wire import ContextReport, Start, Step, Usage, digest

_AGENT = Agent("codex", tools.POLLING_TOOLS, tools.worker_of)
_KINDS = ("session_meta", "turn_context", "response_item", "event_msg")
_TURN_EVENTS = ("user_message", "task_started", "turn_started")
# Context that Codex gives the model in the user's name.
_INJECTED = re.compile(
    r"\s*(?:<[a-z]+_\w+[ >]|<skill>|# AGENTS\.md instructions|Another language model started)"
)
_COUNTERS_KEPT = 8


class _Tokens(NamedTuple):
    """Input includes both kinds of cached tokens, and output includes reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_input_tokens: int = 0
    cache_write_input_tokens: int = 0

    @classmethod
    def of(cls, reported: Any) -> Self:
        figures = figures_of(reported)
        return cls(*(count_of(figures.get(name)) for name in cls._fields))

    def less(self, other: Self) -> "_Tokens":
        return _Tokens(*map(sub, self, other))


class _Totals:
    """Codex repeats its running total at will. A resume restarts it, and a review keeps a second one."""

    def __init__(self) -> None:
        self._counters: deque[_Tokens] = deque(maxlen=_COUNTERS_KEPT)  # where each stands, the latest last

    def added_by(self, total: _Tokens, last: _Tokens) -> _Tokens | None:
        total = _Tokens(*map(max, total, last))  # in case it lacks a count
        counters, before = self._counters, total.less(last)
        if not any(total) or total in counters:
            return None
        added = last if any(last) else total
        if before in counters:
            counters.remove(before)
        elif any(before) and counters and min(before.less(counters[-1])) >= 0:
            added = total.less(counters.pop())  # the log lacks some events
        counters.append(total)
        return added


class CodexLogs(Importer):
    title = "Codex's logs"
    reads_live_logs = True

    def __init__(self) -> None:
        self.families: dict[str, str] = {}  # for each fork, the session that it descends from
        self.first_seen: dict[int, Path] = {}  # the file of each call and each count of tokens

    def recognises(self, value: Any) -> bool:
        record = object_of(value)
        is_early = record.get("record_type") == "state"  # early versions wrote bare items between these
        return is_early or (record.get("type") in _KINDS and isinstance(record.get("payload"), dict))

    def read(self, path: Path, records: Iterable[Record]) -> Iterator[Recording]:
        rollout = _Rollout(self, path)
        for _, place, value in records:
            yield from rollout.add(object_of(value), place)
        yield from rollout.run.ended()


class _Rollout:
    def __init__(self, logs: CodexLogs, path: Path) -> None:
        self._logs, self._path = logs, path
        self._id = ""
        self._family = str(path)
        self._context: Json = {}  # the latest model and folder
        self._totals = _Totals()
        self._has_turn_events = self._has_usage_records = self._has_turns = False
        self._reply: Step | None = None
        self._remark = ""
        self.run = CodingRun(_AGENT, path.name, str(path))

    def add(self, record: Json, place: str) -> Iterator[Recording]:
        kind, payload = record.get("type"), object_of(record.get("payload", record))
        event = payload.get("type") if kind == "event_msg" else None
        if (prompt := self._prompt(payload, event)) is not None:
            yield from self._start_turn(prompt, place)
        self.run.now = max(self.run.now, time_of(record))
        if kind == "session_meta":
            self._note_session(payload)
        elif kind == "turn_context":
            self._note_context(payload)
        elif event == "thread_settings_applied":
            self._note_context(object_of(payload.get("thread_settings")))
        elif event == "token_count":
            self._count_total(object_of(payload.get("info")))
        elif kind == "token_usage_record":
            # Later versions write one before each new total. Only these include compactions.
            self._has_usage_records = True
            if not self._is_copy(payload.get("response_id") or payload):
                self._charge(_Tokens.of(payload.get("usage")))
        elif kind == "response_item" or "payload" not in record:
            self._add_item(payload)

    def _prompt(self, payload: Json, event: Any) -> str | None:
        """Events tell of turns. Only in a log without them do the user's messages count."""
        if event in _TURN_EVENTS:
            self._has_turn_events = True
            return as_text(payload.get("message"))
        if self._has_turn_events or payload.get("role") != "user":
            return None
        text = text_of(payload.get("content"))
        return None if _INJECTED.match(text) else text

    def _start_turn(self, prompt: str, place: str) -> Iterator[Recording]:
        """A turn is announced several times, which does no harm: a run with no reply is dropped."""
        self._has_turns |= bool(self.run.steps)
        yield from self.run.ended()
        start = Start(prompt, digest(as_text(self._context.get("cwd"))), self._has_turns) if prompt else None
        self.run = CodingRun(_AGENT, place, self.run.session, start, self.run.now)
        self._reply, self._remark = None, ""

    def _note_session(self, meta: Json) -> None:
        """A fork's own `session_meta` is followed by a copy of its parent's log, with new times."""
        named = name_of(meta.get("id"))
        if named and not self._id:
            self._id = named
            self.run.session = name_of(meta.get("session_id")) or named
        if ancestor := name_of(meta.get("forked_from_id")) or named:
            families = self._logs.families
            self._family = families[self._id] = families.get(ancestor, ancestor)
        self._note_context(meta)

    def _note_context(self, payload: Json) -> None:
        self._context |= {name: payload[name] for name in ("model", "cwd") if payload.get(name)}
        if "service_tier" in payload:
            self._context["service_tier"] = payload["service_tier"]

    def _is_copy(self, identity: Any) -> bool:
        """Only within a family, since unrelated sessions may have equal counts or ids by chance."""
        key = digest(f"{self._family} {identity}")
        return self._logs.first_seen.setdefault(key, self._path) != self._path

    def _count_total(self, info: Json) -> None:
        total, last = _Tokens.of(info.get("total_token_usage")), _Tokens.of(info.get("last_token_usage"))
        added = self._totals.added_by(total, last)
        if added is not None and not self._is_copy(total) and not self._has_usage_records:
            self._charge(added, last.input_tokens)

    def _charge(self, tokens: _Tokens, context_tokens: int | None = None) -> None:
        """By version, a reply's count comes before its calls, after them, or after their outputs."""
        if self._reply is None or self._reply.usage is not None:
            self._reply = self.run.add_reply()
        model, tier = (name_of(self._context.get(name)) or None for name in ("model", "service_tier"))
        self._reply.usage = Usage(None, model, *tokens, service_tier=tier)
        if size := tokens.input_tokens if context_tokens is None else context_tokens:
            self._reply.context = ContextReport(size)

    def _add_item(self, item: Json) -> None:
        if item.get("role") == "assistant":
            self._remark = text_of(item.get("content"))
        if (message := RESPONSES.read_message(item)) is None:
            return
        for called in message.calls:
            if self._is_copy(called.id):
                continue
            if self._reply is None or self._reply is not self.run.steps[-1][1]:
                self._reply = self.run.add_reply()
            self._reply.remark, self._remark = self._remark or self._reply.remark, ""
            self.run.add_call(self._reply, called.id, tools.read_call(called.name, called.args, called.id))
        for output in message.results:
            if call := self.run.take_call(output.id):
                self.run.add_result(tools.read_output(call, output.text))
