"""What the proxy needs to know of a provider's format. Readers skip whatever they do not understand."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Protocol

import msgspec
from msgspec import Raw, Struct

from runguard.checks.base import MAX_COUNT
from runguard.common.attachments import stand_in
from runguard.common.bodies.large_bodies import LARGE_BYTES
from runguard.common.bodies.lenient_json import as_text, decode_strictly, parse_json
from runguard.common.masking.stand_ins import with_stand_ins
from runguard.proxy.formats.providers import Provider
from runguard.wire import Usage, digest

Json = dict[str, Any]

WARNING_PREFIX = "[RunGuard]"
STOPPED = "RunGuard stopped this run."
NOT_BLANK = rb'\s*"(?!(?:\s|\\[nrt]|(?!))*+")'  # the start of a JSON string that holds more than white space
CALL_NAME = re.compile(rb'"name":\s*"([^"\\]{1,256})"')
ANSWER_START = 1024  # characters of text, by which an answer is known again
ARGUMENTS_READ = 8192  # and of its first call
_THOUGHTS_READ = 65_536
_LONGEST_NAME = 256

encode = msgspec.json.Encoder().encode


class ToolCall(Struct, array_like=True):
    id: str
    name: str
    args: Any


class ToolResult(Struct):
    id: str
    text: str
    is_error: bool = False
    tool: str = ""  # the kind of tool, where the result tells it


class Message(Struct):
    """One message of a conversation: the user's words, calls, or results."""

    said: str | None = None
    calls: Sequence[ToolCall] = ()
    results: Sequence[ToolResult] = ()
    remarks: int = 0  # texts beside the results that a person may have written
    # Responses only.
    is_reference: bool = False  # to an item that the provider keeps, which may be a call
    is_proposal: bool = (
        False  # its calls count only if they are turned down; otherwise the provider reports them
    )
    approves: str | None = None  # the id of a proposal


class Answer(Struct):
    """What is known so far of the provider's response."""

    id: str = ""
    model: str = ""
    usage: Json = {}
    usage_is_final: bool = False
    billing: Json = {}  # what else decides its price, such as its service tier
    has_failed: bool = False  # an error came in place of the answer, or of its rest
    is_deferred: bool = False  # the provider works on in the background, and states the usage later
    calls: list[ToolCall] = []
    is_finishing: bool = False  # all that was begun is written, so the usage probably comes next
    has_finish_reason: bool = False  # a client may take it as whole, and go on before the stream ends
    is_complete: bool = False
    has_content: bool = False  # text or a call; reasoning alone is of no use to the client
    continuation: str | None = None  # the token with which the client asks for the rest
    is_cut_off: bool = False  # at the output limit
    called: str = ""  # the name of a tool, also where `calls` is not read
    # For a request that names no session, or whose history the provider keeps.
    text: str = ""
    items: list[Json] = []  # Responses only
    approved: list[tuple[ToolCall, ToolResult]] = []  # the calls that the provider has run
    # What it takes to end a stream early.
    opening: Json = {}  # the event that began it
    open_part: Json = {}  # the event that began the block or item now being written
    closed_parts: list[Json] = []

    @property
    def has_long_text(self) -> bool:
        return len(self.text) >= ANSWER_START and len(without_thoughts(self.text)) >= ANSWER_START

    @property
    def is_start_known(self) -> bool:
        """Whether enough of a stream has been read to know the answer when a client sends it back."""
        if not self.calls:
            return self.has_long_text or len(self.text) > _THOUGHTS_READ
        args = self.calls[0].args
        return len(self.calls) > 1 or (isinstance(args, str) and len(args) > ARGUMENTS_READ)


class Cut(Struct):
    """Why and where RunGuard ends a stream."""

    note: str  # for the reader, as the answer's last words
    last_event: Json
    open_text: str  # what has been written of the open part
    output_tokens: int
    input_tokens: int
    reply_id: str  # for parts that RunGuard writes itself


class Asked(Protocol):
    """A request, as far as a format needs it."""

    def get(self, field: str) -> Any: ...

    def mentions(self, text: bytes) -> bool: ...


class Route(Struct):
    """What a request's path says."""

    path: str  # as the provider spells it
    model: str = ""
    streams: bool = False


class Format(ABC):
    route: ClassVar[str]  # below /v1
    stream_route: ClassVar[str | None] = None  # if streams have one of their own
    event_stream_query: ClassVar[str | None] = None  # without it in the query, a stream is a JSON array
    streams_usage_on_request: ClassVar[bool] = False  # only with `stream_options.include_usage`
    provider: ClassVar[Provider]
    aliases: ClassVar[tuple[tuple[str, str], ...]] = ()  # other spellings of fields, each with the usual one
    count_fields: ClassVar[tuple[str, ...]] = ("n",)  # a dot leads into an object, in `limit_fields` too
    has_wait_tool: ClassVar[bool] = False
    text_joint: ClassVar[str] = "\n"  # between the messages of one turn of the model
    history_field: ClassVar[str] = "messages"
    system_field: ClassVar[str | None] = None
    limit_fields: ClassVar[tuple[str, ...]]
    # Finds the streamed events that are worth parsing. It is four times as quick if all matches start alike.
    notable: ClassVar[re.Pattern[bytes]]
    last_data: ClassVar[bytes | None] = None  # of the event that ends a stream, if that is not JSON
    generated: ClassVar[re.Pattern[bytes]]  # captures streamed output, for an estimate
    prose: ClassVar[re.Pattern[bytes]]  # captures its text and reasoning, without tool arguments
    content: ClassVar[re.Pattern[bytes]]  # finds what makes an answer not empty, beside what the readers note
    call_name: ClassVar[re.Pattern[bytes] | None] = None  # captures it, where not every call is read
    fragments: ClassVar[re.Pattern[bytes] | None] = (
        None  # finds the further events that `text` and `calls` need
    )

    def signs_prefix(self, request: Asked) -> bool:
        """Whether the provider may refuse a later request in which this one's messages have changed."""
        return False

    def match(self, route: str) -> Route | None:
        return Route(self.route) if route.lower() == self.route else None

    @abstractmethod
    def read_message(self, message: Json) -> Message | None: ...

    def model_text(self, message: Json) -> str | None:
        """What the model wrote in a message of the history. None if the message is not the model's."""
        if message.get("type") == "item_reference":
            return as_text(message.get("id"))  # unknown, and so like no other
        if message.get("role") != "assistant":
            return None
        if isinstance(content := message.get("content"), str):
            return content
        return written(objects_of(content)) or as_text(message.get("audio"))

    def user_entry(self, text: str) -> Json:
        return {"role": "user", "content": text}

    def has_prose(self, event: Json) -> bool:
        """Whether a notable event brings new text, as where a provider puts its running usage on every chunk."""
        return bool(event.get("choices")) or event.get("type") == "content_block_delta"

    def read_end(self, answer: Answer) -> None:  # noqa: B027
        """A stream has ended properly. This is for formats in which no event says so."""

    @abstractmethod
    def read_event(self, event: Json, answer: Answer) -> None: ...

    def read_response(self, response: Json, answer: Answer) -> None:
        answer.id = name_of(response.get("id")) or answer.id
        answer.model = name_of(response.get("model")) or answer.model
        if usage := object_of(response.get("usage")):
            answer.usage, answer.usage_is_final = usage, True

    @abstractmethod
    def usage(self, answer: Answer) -> Usage: ...

    @abstractmethod
    def with_warning(self, last: Json, text: str) -> list[Json]:
        """What replaces a conversation's last message, so that the model reads `text` next."""

    @abstractmethod
    def reply(self, text: str, model: str, reply_id: str, now: int) -> Json:
        """An ordinary response in which the assistant says `text`."""

    @abstractmethod
    def stream(self, reply: Json, with_usage: bool) -> bytes:
        """The same reply as server-sent events."""

    @abstractmethod
    def ending(self, answer: Answer, cut: Cut, with_usage: bool) -> bytes:
        """The events that end a stream as the provider would at its output limit."""


def decode(part: Raw) -> Any:
    """Quicker than `parse_json`, but it does not limit the nesting of a small part."""
    try:
        return decode_strictly(part) if len(part) <= LARGE_BYTES else parse_json(bytes(part))
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return parse_json(bytes(part))


def object_of(value: Any) -> Json:
    return value if type(value) is dict else {}


def objects_of(value: Any) -> list[Json]:
    return [item for item in value if type(item) is dict] if type(value) is list else []


def name_of(value: Any) -> str:
    return with_stand_ins(str(value)[:_LONGEST_NAME]) if type(value) in (str, int) else ""


def count_of(value: Any) -> int:
    return int(min(value, MAX_COUNT)) if type(value) in (int, float) and value > 0 else 0


def text_of(content: Any) -> str:
    """Content as text. An attachment becomes a stand-in with its digest."""
    if type(content) is not list:
        return as_text(content)
    return "\n".join(map(_part_text, content))


def written(parts: list[Json]) -> str:
    """The text of an answer, without its reasoning and calls."""
    return "\n".join(text for part in parts if type(text := part.get("text")) is str)


def without_thoughts(text: str) -> str:
    """Some models write their reasoning at the start of their text, and clients take it out."""
    text = text.lstrip()
    return text.partition("</think>")[2].lstrip() if text.startswith("<think>") else text


def user_message(content: Any) -> Message | None:
    said = text_of(content)
    return None if said.startswith(WARNING_PREFIX) else Message(said)


def usage_details(**counts: Any) -> dict[str, int] | None:
    """The further units that genai-prices knows, as far as they were used."""
    return {unit: count_of(count) for unit, count in counts.items() if count_of(count)} or None


def generated_text(*fields: str, after: bytes = b"") -> re.Pattern[bytes]:
    """Captures those fields' strings, even one that the end of the stream cuts off."""
    names = "|".join(fields).encode()
    return re.compile(rb'%b"(?:%b)": ?"((?:[^"\\]++|\\.|(?!))++)(?:"|\\?\Z)' % (after, names))


def named_events(events: list[Json]) -> bytes:
    return b"".join(b"event: %b\ndata: %b\n\n" % (event["type"].encode(), encode(event)) for event in events)


def _part_text(part: Any) -> str:
    if type(part) is not dict:
        return as_text(part)
    if type(text := part.get("text")) is str:
        return text
    # Clients move their cache breakpoints from one request to the next.
    text = as_text({key: value for key, value in part.items() if key != "cache_control"})
    is_attachment = not part.keys().isdisjoint(("source", "image_url", "file", "file_data", "input_audio"))
    return stand_in(digest(text)) if is_attachment else text
