"""Google's generateContent, on the Gemini API and Vertex AI."""

import re
from typing import Any

from runguard.checks.budget.surcharges import VERTEX
from runguard.common.attachments import stand_in
from runguard.common.bodies.lenient_json import as_text
from runguard.proxy.formats.base import (
    CALL_NAME,
    WARNING_PREFIX,
    Answer,
    Cut,
    Format,
    Json,
    Message,
    Route,
    ToolCall,
    ToolResult,
    count_of,
    encode,
    generated_text,
    name_of,
    object_of,
    objects_of,
    usage_details,
    user_message,
)
from runguard.proxy.formats.charges import google_tier
from runguard.proxy.formats.providers import Provider
from runguard.wire import Usage, digest

# Vertex puts a project and a publisher before the model, and calls a tuned model an endpoint.
_METHOD = re.compile(r"((?:[^/]+/)*?)((?:models|tunedModels|endpoints)/([^/:]+)):(\w+)", re.IGNORECASE)
COUNT_TOKENS = "count-tokens"  # in the place of a Claude model, which the body names
_ON_VERTEX = re.compile(r"projects/[^/]+/locations/.+|publishers/[^/]+/models(?:/.+)?")
_ATTACHMENTS = ("inlineData", "fileData")
_REQUEST_FIELDS = ("systemInstruction", "generationConfig", "cachedContent", "continuationToken")
_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
}
_CAPITAL = re.compile("[A-Z]")
_SNAKE_CASE = {
    name: _CAPITAL.sub(r"_\g<0>", name).lower()
    for name in ("functionCall", "functionResponse", *_REQUEST_FIELDS, *_ATTACHMENTS)
}


class Google(Provider):
    name = "gemini"
    url = "https://generativelanguage.googleapis.com"
    roots = ("v1beta", "v1beta1", "v1alpha", "v1beta/openai")
    routes = re.compile(
        r"(?:agents|auth_tokens|batches|batchpredictionjobs|cachedcontents|credentials|decisions|environments"
        r"|files|filesearchstores|interactions|models|operations|triggers|tunedmodels|tuningjobs|voices"
        r"|webhooks)(?:[/:].+)?"
    )
    own_routes = re.compile(
        rf"{_ON_VERTEX.pattern}|(?:models|tunedmodels|endpoints)/[^/:]+"
        r":(?:embedcontent|batchembedcontents|counttokens|predict|predictlongrunning)"
    )
    own_headers = (b"x-goog-api-key", b"x-goog-api-client")
    key_prefixes = ("AIza", "AQ.", "ya29.")
    key_headers = (b"authorization", b"x-goog-api-key")
    key_parameter = "key"
    trip_status = 400  # its SDK retries a 429 whatever the headers say

    def lacks(self, route: str) -> str | None:
        if not _ON_VERTEX.fullmatch(route):
            return None
        return "This route is Vertex AI's, and gemini_upstream is the Gemini API. Set it to your region's endpoint"

    def split_model(self, root: str, route: str) -> tuple[str, str, str]:
        if (found := _METHOD.fullmatch(route)) is None:
            return "", route, ""
        return found[1], route[found.start(2) :], "" if found[3].lower() == COUNT_TOKENS else found[3]

    def error(self, status: int, code: str, message: str) -> Json:
        kind = _STATUSES.get(status, "INVALID_ARGUMENT")
        if code == "insufficient_quota":
            kind = "FAILED_PRECONDITION"
        return {"error": {"code": status, "message": message, "status": kind}}


class Gemini(Format):
    route = "models/{model}:generateContent"
    stream_route = "models/{model}:streamGenerateContent"
    event_stream_query = "alt=sse"
    provider = Google()
    history_field = "contents"
    system_field = "systemInstruction"
    aliases = tuple((_SNAKE_CASE[name], name) for name in _REQUEST_FIELDS)
    limit_fields = ("generationConfig.maxOutputTokens", "generationConfig.max_output_tokens")
    count_fields = ("generationConfig.candidateCount", "generationConfig.candidate_count")
    text_joint = ""  # the SDK's chat keeps each chunk of a stream as a message
    notable = re.compile(rb'"(?:candidates|usageMetadata|promptFeedback|error)"')
    # A call arrives whole, and its arguments are not a string, so the rest of its line stands for them.
    generated = re.compile(rb'"(?:text": ?"|args": ?)((?<=")(?:[^"\\]++|\\.|(?!))++|\{[^\n]*+)')
    content = re.compile(rb'"(?:functionCall|inlineData|fileData|executableCode)":\s*\{')
    call_name = CALL_NAME
    prose = generated_text("text")

    def match(self, route: str) -> Route | None:
        if (found := _METHOD.fullmatch(route)) is None:
            return None
        for method, streams in (("generateContent", False), ("streamGenerateContent", True)):
            if found[4].lower() == method.lower():
                return Route(f"{found[1]}{found[2]}:{method}", found[3], streams)
        return None

    def read_message(self, message: Json) -> Message | None:
        parts = _parts(message)
        if message.get("role") == "model":
            calls = _calls(message)
            return Message(calls=calls) if calls else None
        results = [_result(found) for part in parts if (found := _field(part, "functionResponse"))]
        if not results:
            return user_message("\n".join(map(_part_text, parts)))
        results[-1].text += _attachments(parts)  # a screenshot may come beside the result that it belongs to
        return Message(results=results, remarks=sum(map(_is_remark, parts)))

    def model_text(self, message: Json) -> str | None:
        return _written(message) if message.get("role") == "model" else None

    def has_prose(self, event: Json) -> bool:
        return "candidates" in event

    def read_event(self, event: Json, answer: Answer) -> None:
        answer.model = name_of(event.get("modelVersion")).removeprefix("models/") or answer.model
        answer.has_failed |= bool(event.get("error"))
        candidates = objects_of(event.get("candidates"))
        answer.id = name_of(event.get("responseId")) or answer.id
        if any(one.get("finishReason") for one in candidates):
            answer.is_finishing = answer.has_finish_reason = True
        if candidates and not candidates[0].get("index") and not answer.is_start_known:
            content = object_of(candidates[0].get("content"))
            answer.text += _written(content)
            answer.calls += _calls(content)
        if not answer.has_content:
            answer.has_content = any(_written(object_of(one.get("content"))).strip() for one in candidates)
        for candidate in candidates:
            answer.is_cut_off |= candidate.get("finishReason") == "MAX_TOKENS"
            _note_grounding(object_of(candidate.get("groundingMetadata")), answer)
            if type(token := candidate.get("continuationToken")) is str and token:
                answer.continuation = token
            if candidate.get("finishReason") not in (None, "CONTINUATION"):
                answer.continuation = None  # it was a stream's checkpoint
        # Every chunk may carry the totals so far.
        totals = object_of(event.get("usageMetadata"))
        answer.usage = answer.usage | totals
        if any(not one.get("finishReason") for one in candidates):
            answer.usage_is_final = False
        elif totals.get("promptTokenCount") or totals.get("totalTokenCount"):
            answer.usage_is_final = True

    def read_end(self, answer: Answer) -> None:
        """No event marks the end: one candidate may finish before another, and the usage may follow both."""
        answer.is_complete = True
        answer.usage_is_final |= "candidatesTokenCount" in answer.usage

    def read_response(self, response: Json, answer: Answer) -> None:
        self.read_event(response, answer)
        answer.usage_is_final = bool(answer.usage)

    def usage(self, answer: Answer) -> Usage:
        reported = answer.usage
        read = count_of(reported.get("promptTokenCount")) + count_of(reported.get("toolUsePromptTokenCount"))
        wrote = count_of(reported.get("candidatesTokenCount")) + count_of(reported.get("thoughtsTokenCount"))
        return Usage(
            input_tokens=read,
            output_tokens=wrote,
            cached_input_tokens=count_of(reported.get("cachedContentTokenCount")),
            service_tier=google_tier(reported.get("serviceTier") or reported.get("trafficType")),
            provider=VERTEX if reported.get("trafficType") else None,
            details=usage_details(
                **_searches(answer),
                input_audio_tokens=_tokens_of("AUDIO", reported.get("promptTokensDetails")),
                cache_audio_read_tokens=_tokens_of("AUDIO", reported.get("cacheTokensDetails")),
                output_audio_tokens=_tokens_of("AUDIO", reported.get("candidatesTokensDetails")),
                output_image_tokens=_tokens_of("IMAGE", reported.get("candidatesTokensDetails")),
            ),
        )

    def user_entry(self, text: str) -> Json:
        return {"role": "user", "parts": [{"text": text}]}

    def with_warning(self, last: Json, text: str) -> list[Json]:
        if last.get("role") == "model" or not (parts := _parts(last)):
            return [last]
        return [last | {"parts": [*parts, {"text": text}]}]

    def reply(self, text: str, model: str, reply_id: str, now: int) -> Json:
        return _response(text, "STOP", 0, 0) | {"modelVersion": model, "responseId": reply_id}

    def stream(self, reply: Json, with_usage: bool) -> bytes:
        return b"data: %b\r\n\r\n" % encode(reply)

    def ending(self, answer: Answer, cut: Cut, with_usage: bool) -> bytes:
        names = {key: cut.last_event[key] for key in ("modelVersion", "responseId") if key in cut.last_event}
        known = self.usage(answer)
        read, wrote = known.input_tokens or cut.input_tokens, max(known.output_tokens, cut.output_tokens)
        return self.stream(_response(f"\n\n{cut.note}", "MAX_TOKENS", read, wrote) | names, True)


def _response(text: str, finish_reason: str, read: int, wrote: int) -> Json:
    content = {"role": "model", "parts": [{"text": text}]}
    return {
        "candidates": [{"content": content, "finishReason": finish_reason, "index": 0}],
        "usageMetadata": {
            "promptTokenCount": read,
            "candidatesTokenCount": wrote,
            "totalTokenCount": read + wrote,
        },
    }


def _field(part: Json, name: str) -> Json:
    """Google takes every field in both spellings."""
    return object_of(part.get(name) or part.get(_SNAKE_CASE[name]))


def _parts(content: Json) -> list[Json]:
    parts = content.get("parts")
    return [parts] if type(parts) is dict else objects_of(parts)


def _calls(content: Json) -> list[ToolCall]:
    return [
        ToolCall(name_of(call.get("id")), name_of(call.get("name")), call.get("args"))
        for part in _parts(content)
        if (call := _field(part, "functionCall"))
    ]


def _written(content: Json) -> str:
    said = (part.get("text") for part in _parts(content) if not part.get("thought"))
    return "".join(text for text in said if type(text) is str)


def _part_text(part: Json) -> str:
    text = part.get("text")
    return text if type(text) is str else stand_in(digest(as_text(part)))


def _attachments(parts: list[Json]) -> str:
    return "".join(f"\n{_part_text(part)}" for part in parts if any(_field(part, n) for n in _ATTACHMENTS))


def _result(found: Json) -> ToolResult:
    """A response must be an object, so clients wrap a tool's text in one."""
    output = found.get("response")
    fields = object_of(output)
    if len(fields) == 1 and fields.keys() <= {"result", "output", "content", "error"}:
        (output,) = fields.values()
    text = as_text(output) + _attachments(_parts(found))
    return ToolResult(name_of(found.get("id")), text, bool(fields.get("error")))


def _is_remark(part: Json) -> bool:
    """Agent frameworks wrap their own reminders in tags."""
    text = part.get("text")
    return isinstance(text, str) and not text.lstrip().startswith(("<", WARNING_PREFIX))


def _note_grounding(grounding: Json, answer: Answer) -> None:
    """Google bills each distinct query that is not empty. A stream may name one several times."""
    for field in ("webSearchQueries", "imageSearchQueries"):
        if type(queries := grounding.get(field)) is list:
            answer.billing.setdefault("queries", set()).update(filter(None, map(name_of, queries)))
    for chunk in objects_of(grounding.get("groundingChunks")):
        answer.billing.setdefault("sources", set()).update(chunk.keys() & {"web", "maps"})


def _searches(answer: Answer) -> dict[str, int]:
    queries, sources = len(answer.billing.get("queries", ())), answer.billing.get("sources", set())
    if sources == {"maps"}:  # its queries are listed as the web's
        return {"maps_searches": max(queries, 1)}
    return {"web_searches": max(queries, int("web" in sources)), "maps_searches": int("maps" in sources)}


def _tokens_of(modality: str, details: Any) -> int:
    return sum(
        count_of(row.get("tokenCount")) for row in objects_of(details) if row.get("modality") == modality
    )
