"""What starts a conversation's run, and how an answer ends it."""

import re
from itertools import islice

from runguard.checks.spiral.repeats.marks import mark_of, mark_of_instructions
from runguard.common.bodies.lenient_json import as_text
from runguard.proxy.conversation import stored_responses
from runguard.proxy.conversation.request import ModelRequest
from runguard.proxy.formats.base import Answer
from runguard.wire import Ending, Start

_MESSAGES_READ = 32
_KEPT_INPUT = (
    "prompt",
    "cachedContent",
    "continuationToken",
)  # the provider has it, and a request only names it
_AGENTS_KEPT = 4096
_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LOOKS = re.compile(r"get|list|read|search|find|fetch|look|lookup|query|view|check|grep|glob|browse")
_DELIVERS = re.compile(
    r"final|answer|finish|done|complet|submit|respon|reply|send|post|terminat|structured|json|output|result|report"
    r"|summar|return|exit|end$|notif|alert|e?mail|publish|save|store|record|write|creat|add$|append|insert|up(?:date|load|sert)"
    r"|transfer|hand|escalat|route|format|render|show|display|present|emit|deliver|ask"
)
_LONGEST_QUESTION = 120  # characters of arguments
_FIELDS_IN_A_QUESTION = 2
_FORCED = re.compile(r'"(?:required|any|tool|function)"', re.IGNORECASE)

_instructions: dict[int, int] = {}  # by the digest of the system prompt as it came


def start_of(request: ModelRequest, sees_answer: bool) -> Start:
    """For a request with no new tool round. Its prompt is all that the user has said since the model last spoke."""
    said: list[str] = []
    is_continued = stored_responses.is_chained(request)
    for shape, entry in islice(request.latest_first(), _MESSAGES_READ):
        message = shape.read_message(entry)
        if message is not None and message.said is not None:
            said.append(message.said)
        elif said and (message is not None or shape.model_text(entry)):
            is_continued = True
            break
        elif message is not None:
            break
    if not said or request.wants_no_answer:
        return resent(request, sees_answer)
    kept = [request.get(field) for field in _KEPT_INPUT]
    setting = mark_of(request.model, request.output_limit, _instructions_of(request), kept)
    prompt = "\n".join(dict.fromkeys(reversed(said)))
    return Start(prompt, setting, is_continued, sees_answer and not _may_end_unseen(request))


def resent(request: ModelRequest, sees_answer: bool = True) -> Start:
    """A request in the middle of a run, as a task of its own."""
    sees_answer = sees_answer and not _may_end_unseen(request)
    return Start("", request.question_digest, sees_answer=sees_answer, is_resent=True)


def ending_of(request: ModelRequest, answer: Answer) -> Ending | None:
    """None if the run goes on, or the provider has failed."""
    has_advanced = answer.continuation not in (None, request.get("continuationToken"))
    if answer.has_failed or answer.is_deferred or has_advanced or request.wants_no_answer:
        return None
    if called := answer.calls[-1].name if answer.calls else answer.called:
        if answer.is_cut_off:
            return Ending.CUT_OFF
        return Ending.DELIVERED if _may_be_last(called, answer) or _may_end_unseen(request) else None
    if answer.has_content:
        return Ending.ANSWERED
    return Ending.EMPTY if answer.is_complete else None


def _may_be_last(tool: str, answer: Answer) -> bool:
    """A host may stop at a call that hands work over. A call that asks for something needs its result."""
    words = [word.lower() for word in _NAME_WORD.findall(tool[:128])]
    if "final" not in words and any(map(_LOOKS.fullmatch, words)):
        return False
    if tool[0].isupper() or any(map(_DELIVERS.match, words)):  # a schema is named like its class
        return True
    args = as_text(answer.calls[-1].args) if answer.calls else ""
    return len(args) > _LONGEST_QUESTION or args.count('":') > _FIELDS_IN_A_QUESTION


def _may_end_unseen(request: ModelRequest) -> bool:
    """A model that must call a tool gives its answer as a call, under any name."""
    choice = as_text([request.get("tool_choice"), request.get("toolConfig"), request.get("tool_config")])
    return request.get("background") is True or _FORCED.search(choice) is not None


def _instructions_of(request: ModelRequest) -> int:
    if (mark := _instructions.get(request.agent)) is None:
        if len(_instructions) >= _AGENTS_KEPT:
            _instructions.clear()
        mark = _instructions[request.agent] = mark_of_instructions(request.instructions)
    return mark
