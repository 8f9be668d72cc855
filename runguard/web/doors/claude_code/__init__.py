"""Claude Code's HTTP hooks."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from pydantic import BaseModel
from starlette.responses import Response
from xxhash import xxh3_64_intdigest

from runguard.accounts.key_cache import App
from runguard.coding_agents import ADVISORY, for_coding
from runguard.coding_agents import claude_code as tools
from runguard.common.bodies.lenient_json import as_text
from runguard.common.bodies.off_loop import off_loop_if_large
from runguard.common.token_estimates import estimate_text
from runguard.engine.refusals import STOPPED
from runguard.engine.session import RUN_IDLE_SECONDS
from runguard.guard.request import Request
from runguard.policy import Policy
from runguard.web import customer_ids
from runguard.web.body import parse_body
from runguard.web.door import Door
from runguard.web.endpoint import Endpoint
from runguard.web.errors import ApiError, json_response
from runguard.web.headers import CUSTOMER_HEADER
from runguard.web.lenient import Id, validate
from runguard.wire import ContextReport, Decision, Notice, Start, Step, digest

_ALWAYS_DENIED = ("rate_limited", "busy", "overloaded", "store_unavailable")
_IS_PRE_TOOL_USE = re.compile(rb'"hook_event_name"\s*:\s*"PreToolUse"')  # of a body that was not parsed
_MEMO = "claude-code"
_AGENTS_KEPT = 16
_WARNINGS_KEPT = 16
_CONTINUATIONS_KEPT = 8
_BATCH_SECONDS = 10
_LARGEST_BATCH = 10
_TOOL_EVENTS = ("PreToolUse", "PostToolUse", "PostToolUseFailure")
_EVENTS = (*_TOOL_EVENTS, "UserPromptSubmit", "PostCompact")
# The `source` of prompts that Claude Code gives itself.
_CONTINUATIONS = ("system", "poll_event")
_WAKE_UPS = ("loop_wakeup", "schedule_wakeup")


class HookEvent(BaseModel):
    """The fields of a hook's input that RunGuard reads."""

    hook_event_name: str
    session_id: Id
    prompt_id: Id | None = None
    agent_id: Id | None = None
    prompt: Any = None
    source: Any = None
    cwd: Any = None
    compact_summary: Any = None
    tool_name: str = ""
    tool_input: Any = None
    tool_use_id: str | None = None
    tool_response: Any = None
    error: Any = None
    is_interrupt: bool | None = None


class _Reading(NamedTuple):
    step: Step
    tokens: int  # what the event adds to its agent's context
    call_mark: int = 0  # the same for identical calls


class _Agent(msgspec.Struct, array_like=True):
    tokens: int = 0  # its estimated context
    running: list[int] = []  # its latest calls that have no result yet
    running_since: float = 0


class _Memo(msgspec.Struct):
    prompt_id: str = ""  # of the prompt that began the run
    is_guessed: bool = True  # no prompt has been seen, so runs are told apart by pauses
    last_at: float = 0
    agents: dict[int, _Agent] = {}
    warned: list[int] = []
    continuations: list[int] = []  # digests of the ids of the latest prompts that carried the run on
    has_failed: bool = False  # a call has failed or been denied since the latest prompt


class ClaudeCodeDoor(Door):
    max_body_bytes = 32 << 20
    _text = b""

    async def answer(self) -> Response:
        self._text = await self.read_body()
        data = await parse_body(self._text)
        if isinstance(name := data.get("hook_event_name"), str) and name not in _EVENTS:
            return json_response({})
        event = validate(
            HookEvent, {name: data[name] for name in HookEvent.model_fields if data.get(name, "") != ""}
        )
        self.check_rate(self.is_stopped(event.session_id))
        reading = await off_loop_if_large(_read, event)
        policy = for_coding(self.app.policy, tools.POLLING_TOOLS)
        tracker = _PromptTracker(event, reading, policy)
        request = Request(self.app, event.session_id, reading.step, policy, tracker, key_id=self.key_id)
        request.customer_id = self.id_header(CUSTOMER_HEADER)
        decision = await self.services.guard.decide(request)
        return json_response(_answer(event.hook_event_name, decision))

    async def refuse(self, failure: ApiError, app: App | None) -> Response:
        """An error status lets the tool run, so a call that must not run unchecked is denied instead."""
        if failure.code == "rate_limited" and not self._text:
            with contextlib.suppress(ApiError):  # the request has been rejected once already
                self._text = await self.read_body()
        fails_closed = app is not None and app.policy.general.on_store_failure == "deny"
        must_deny = fails_closed or failure.code in _ALWAYS_DENIED
        if must_deny and _IS_PRE_TOOL_USE.search(self._text or self.body.start):
            return json_response(_deny(failure.detail))
        return failure.response()


def _read(event: HookEvent) -> _Reading:
    step = Step(_run_id(event, event.prompt_id or ""), advisory=ADVISORY)
    if event.hook_event_name not in _TOOL_EVENTS:
        return _Reading(step, estimate_text(as_text(event.prompt or event.compact_summary)))
    call = tools.read_call(event.tool_name[:256] or "unknown", event.tool_input, event.tool_use_id)
    mark = xxh3_64_intdigest(f"{call.tool}:".encode() + call.text.encode()) >> 32
    if event.hook_event_name == "PreToolUse":
        step.calls, step.worker = [call], tools.worker_of(call)
        return _Reading(step, estimate_text(call.text), mark)
    if event.is_interrupt:  # the user's doing, which says nothing about the call
        return _Reading(step, 0, mark)
    if event.hook_event_name == "PostToolUse":
        result = tools.read_response(call, event.tool_response)
    else:
        result = tools.read_failure(call, event.error)
    # Claude goes on after this result, so a circuit that it opens is a warning and not yet a refusal.
    step.results, step.asks_to_continue = [result], True
    return _Reading(step, estimate_text(result.text), mark)


class _PromptTracker:
    """Follows a session's prompts and subagents, since each hook tells of one event alone."""

    def __init__(self, event: HookEvent, reading: _Reading, policy: Policy) -> None:
        self._event, self._reading, self._policy = event, reading, policy

    def steps(self, step: Step, memos: dict[str, bytes], now: float) -> Sequence[Step]:
        event, reading = self._event, self._reading
        memo = _Memo()
        with contextlib.suppress(KeyError, msgspec.DecodeError):
            memo = msgspec.msgpack.decode(memos[_MEMO], type=_Memo)
        earlier_prompt = memo.prompt_id
        _follow_prompts(memo, event, now)

        key = digest(event.agent_id or "")
        agent = memo.agents.pop(key, None) or _Agent()
        memo.agents = dict([*memo.agents.items()][1 - _AGENTS_KEPT :]) | {key: agent}
        agent.tokens = reading.tokens + (0 if event.hook_event_name == "PostCompact" else agent.tokens)
        if now - agent.running_since > _BATCH_SECONDS or len(agent.running) >= _LARGEST_BATCH:
            agent.running = []
        self._memo, self._agent = memo, agent

        step = msgspec.structs.replace(step, run_id=_run_id(event, memo.prompt_id))
        if event.hook_event_name == "UserPromptSubmit" and event.prompt and memo.prompt_id != earlier_prompt:
            is_continued = bool(earlier_prompt) and event.source not in _WAKE_UPS
            step.start = Start(as_text(event.prompt), digest(as_text(event.cwd)), is_continued)
        if step.calls:
            step.context = ContextReport(agent.tokens)
            # Parallel calls arrive one by one. They are one attempt, which was judged at its first call.
            if agent.running and reading.call_mark not in agent.running:
                step.only = frozenset(self._policy.settings) - {"spiral"}
        return (step,)

    def answer(self, decisions: Sequence[Decision], memos: dict[str, bytes], now: float) -> Decision:
        (decision,) = decisions
        memo, agent, reading = self._memo, self._agent, self._reading
        if not reading.step.calls:
            agent.running = [mark for mark in agent.running if mark != reading.call_mark]
        elif decision.allowed:
            agent.running_since = agent.running_since if agent.running else now
            agent.running.append(reading.call_mark)
        memo.has_failed |= not decision.allowed or any(result.error for result in reading.step.results)
        run_id = _run_id(self._event, memo.prompt_id)
        decision.warnings = [w for w in decision.warnings if _is_worth_saying(w, run_id, memo, self._policy)]
        memos[_MEMO] = msgspec.msgpack.encode(memo)
        return decision


def _follow_prompts(memo: _Memo, event: HookEvent, now: float) -> None:
    """Older versions send no prompt_id."""
    is_prompt = event.hook_event_name == "UserPromptSubmit"
    is_after_pause = now - memo.last_at >= RUN_IDLE_SECONDS
    mark = digest(event.prompt_id or "")
    if is_prompt and not is_after_pause and _carries_on(event, memo):
        if event.prompt_id:
            memo.continuations = [*memo.continuations[1 - _CONTINUATIONS_KEPT :], mark]
    elif is_prompt or (
        mark not in memo.continuations if event.prompt_id else memo.is_guessed and is_after_pause
    ):
        memo.prompt_id = event.prompt_id or f"prompt-{digest(f'{memo.prompt_id}{now}'):016x}"
        memo.is_guessed = not (event.prompt_id or is_prompt)
    memo.last_at = now
    memo.has_failed &= not is_prompt


def _carries_on(prompt: HookEvent, memo: _Memo) -> bool:
    """A wake-up after a turn that went well is a scheduled job, which may do the same every time."""
    return prompt.source in _CONTINUATIONS or (prompt.source in _WAKE_UPS and memo.has_failed)


def _run_id(event: HookEvent, prompt_id: str) -> str:
    return f"{prompt_id[:127]}/{event.agent_id[:128]}" if event.agent_id else prompt_id


def _is_worth_saying(warning: Notice, run_id: str, memo: _Memo, policy: Policy) -> bool:
    """A warning stays in Claude's context, so one that would come with every call is given once a run."""
    if warning.check == "context" and "max_tokens" not in policy.settings["context"].model_fields_set:
        return False  # Claude Code manages its own window, which is far larger than the default ceiling
    if warning.check not in ("budget", "context", "delegation"):
        return True
    if (mark := digest(f"{run_id}:{warning.check}")) in memo.warned:
        return False
    memo.warned = [*memo.warned[1 - _WARNINGS_KEPT :], mark]
    return True


def _answer(event_name: str, decision: Decision) -> dict[str, Any]:
    """Never "allow", which would skip the user's permission prompt."""
    if decision.reason == STOPPED and event_name == "UserPromptSubmit":
        return {"decision": "block", "reason": "RunGuard: an operator has stopped this session."}
    if decision.is_unchecked and event_name == "UserPromptSubmit":
        return {"systemMessage": "RunGuard's state store is down, so this prompt runs unguarded."}
    if not decision.allowed and event_name == "UserPromptSubmit":
        return {"decision": "block", "reason": f"RunGuard: {decision.message}"}
    if event_name not in _TOOL_EVENTS:
        return {}
    message = decision.message or " ".join(warning.message for warning in decision.warnings)
    if not decision.allowed and event_name == "PreToolUse":
        answer = _deny(message)
    elif message:
        answer = {
            "hookSpecificOutput": {"hookEventName": event_name, "additionalContext": f"RunGuard: {message}"}
        }
    else:
        return {}
    if decision.halt:
        answer |= {"continue": False, "stopReason": f"RunGuard stopped this run. {message}"}
    return answer


def _deny(message: str) -> dict[str, Any]:
    return {
        "hookSpecificOutput": {
            "hookEventName": "PreToolUse",
            "permissionDecision": "deny",
            "permissionDecisionReason": f"RunGuard: {message}",
        }
    }


ENDPOINTS = [
    Endpoint(
        "POST",
        "/api/hooks/claude-code",
        ClaudeCodeDoor,
        "Receive a Claude Code hook, and answer in its protocol",
        body=HookEvent,
        headers={CUSTOMER_HEADER: customer_ids.PURPOSE},
        response={
            "type": "object",
            "description": "A hook's JSON output. An empty object lets the call pass.",
        },
    )
]
