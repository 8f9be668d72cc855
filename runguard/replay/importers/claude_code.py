"""Claude Code's session logs. Each prompt starts a run, and so does each sub-agent."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from runguard.coding_agents import claude_code as tools
from runguard.common.bodies.lenient_json import as_text
from runguard.engine.session import RUN_IDLE_SECONDS
from runguard.proxy.formats import MESSAGES
from runguard.proxy.formats.base import Answer, Json, name_of, object_of, objects_of, text_of, written
from runguard.replay.importers.base import Importer, Record, figures_of
from runguard.replay.importers.coding_run import Agent, CodingRun, time_of
from runguard.replay.recording import Recording
from runguard.wire import Call, ContextReport, Result, Start, Step, Usage, digest

_AGENT = Agent("claude-code", tools.POLLING_TOOLS, tools.worker_of)
# What Claude Code writes in the user's name, without marking it as `isMeta`.
_NO_PROMPT = (
    "[Request interrupted by user",
    "This session is being continued from a previous conversation",
    "<task-notification>",
    "<bash-notification>",
    "<local-command-",
    "Stop hook feedback:",
)
# The errors of calls that a person declined or interrupted, or that a parallel call's failure cancelled.
_NEVER_RAN = (
    "The user doesn't want to",
    "[Request interrupted by user",
    "<tool_use_error>Sibling tool call errored",
    "<tool_use_error>Cancelled: parallel tool call",
)


class ClaudeCodeLogs(Importer):
    title = "Claude Code's logs"
    reads_live_logs = True

    def __init__(self) -> None:
        self._counted: dict[int, int] = {}  # the output tokens of each reply, by the digest of its id

    def recognises(self, value: Any) -> bool:
        record = object_of(value)
        if record.get("type") in ("user", "assistant"):
            return isinstance(record.get("message"), dict) and (
                "sessionId" in record or "timestamp" in record
            )
        return "type" in record and not record.keys().isdisjoint(
            ("sessionId", "leafUuid", "isSnapshotUpdate")
        )

    def read(self, path: Path, records: Iterable[Record]) -> Iterator[Recording]:
        threads: dict[str, _Thread] = {}  # "" is the main agent
        sidechains: dict[str, str] = {}  # the thread of each record, where sub-agents have no id
        for _, place, value in records:
            record = object_of(value)
            name = _thread_name(record, sidechains)
            is_wake_up = record.get("subtype") == "scheduled_task_fire"
            if not (is_wake_up or record.get("type") in ("user", "assistant")):
                continue
            prompt, thread = _prompt(record), threads.get(name)
            if thread is None or prompt is not None or is_wake_up or thread.is_woken_by(record):
                if thread is not None:
                    for ended in [name] if name else list(threads):
                        yield from threads.pop(ended).run.ended()
                run = CodingRun(_AGENT, place, name_of(record.get("sessionId")) or str(path))
                if prompt and not name:
                    run.start = Start(prompt, digest(as_text(record.get("cwd"))), thread is not None)
                thread = threads[name] = _Thread(run, self._counted)
            thread.add(record, f"{path}/{place}")
        for thread in threads.values():
            yield from thread.run.ended()


def _thread_name(record: Json, sidechains: dict[str, str]) -> str:
    if not record.get("isSidechain"):
        return ""
    if agent := name_of(record.get("agentId")):
        return agent
    own = name_of(record.get("uuid")) or "sidechain"
    sidechains[own] = sidechains.get(name_of(record.get("parentUuid")), own)
    return sidechains[own]


def _prompt(record: Json) -> str | None:
    if record.get("type") != "user" or record.get("isMeta") or record.get("isCompactSummary"):
        return None
    content = object_of(record.get("message")).get("content")
    if _blocks(content, "tool_result"):
        return None
    text = text_of(content)
    return None if text.lstrip().startswith(_NO_PROMPT) else text


def _blocks(content: Any, kind: str) -> list[Json]:
    return [block for block in objects_of(content) if block.get("type") == kind]


class _Thread:
    """An agent's current run. One reply takes several lines, and results may come between them."""

    def __init__(self, run: CodingRun, counted: dict[int, int]) -> None:
        self.run, self._counted = run, counted
        self._replies: dict[int, Step] = {}
        self._has_answered = False

    def is_woken_by(self, record: Json) -> bool:
        """As in the hooks, whatever comes long after the answer starts a new run."""
        return (
            self._has_answered
            and time_of(record) - self.run.now >= RUN_IDLE_SECONDS
            and record["type"] == "user"
        )

    def add(self, record: Json, fallback_id: str) -> None:
        self.run.now = max(self.run.now, time_of(record))
        message = object_of(record.get("message"))
        if record.get("type") != "assistant":
            results = _blocks(message.get("content"), "tool_result")
            for block in results:
                if call := self.run.take_call(name_of(block.get("tool_use_id"))):
                    response = record.get("toolUseResult") if len(results) == 1 else None
                    self.run.add_result(_result(call, block, response))
        elif message.get("model") != "<synthetic>" and not record.get("isApiErrorMessage"):
            self._add_reply(message, digest(name_of(message.get("id") or record.get("uuid")) or fallback_id))

    def _add_reply(self, message: Json, key: int) -> None:
        usage = _usage(message, figures_of(message.get("usage")))
        counted = self._counted.get(key)
        self._counted[key] = max(usage.output_tokens, counted or 0)
        if counted is None:
            self._replies[key] = self.run.add_reply()
        if (reply := self._replies.get(key)) is None:
            # A resumed or forked session repeats it. The copy that was read first may lack the final count.
            if more := self._counted[key] - (counted or 0):
                rest = Usage(model=usage.model, output_tokens=more, speed=usage.speed, region=usage.region)
                self.run.add_reply().usage = rest
            return
        if (usage.input_tokens or usage.output_tokens) and usage.output_tokens >= (counted or 0):
            reply.usage = usage
        reply.remark = written(objects_of(message.get("content"))) or reply.remark
        for block in _blocks(message.get("content"), "tool_use"):
            call_id = name_of(block.get("id"))
            call = tools.read_call(name_of(block.get("name")) or "unknown", block.get("input"), call_id)
            if call not in reply.calls:
                self.run.add_call(reply, call_id, call)
        if reply.calls and usage.input_tokens:
            reply.context = ContextReport(_context_tokens(message) or usage.input_tokens)
        self._has_answered = not reply.calls


def _usage(message: Json, reported: Json) -> Usage:
    return replace(MESSAGES.usage(Answer(usage=reported)), model=name_of(message.get("model")) or None)


def _context_tokens(message: Json) -> int | None:
    """A reply that took several passes, as with an advisor, reports the sum of their inputs."""
    passes = _blocks(object_of(message.get("usage")).get("iterations"), "message")
    return _usage(message, passes[-1]).input_tokens if passes else None


def _result(call: Call, block: Json, response: Any) -> Result:
    """`response` is what a hook would have got. Sub-agents' logs often leave it out."""
    text = text_of(block.get("content"))
    if not block.get("is_error"):
        return tools.read_response(call, response if isinstance(response, dict) else text)
    if text.startswith(_NEVER_RAN):
        return Result(call_id=call.call_id, tool=call.tool, never_ran=True)
    return tools.read_failure(call, text)
