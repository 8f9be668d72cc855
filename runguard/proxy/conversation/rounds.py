"""The current run of a conversation, read from its end and only as far back as someone asks."""

from collections.abc import Iterator, Sequence

from msgspec import Raw, Struct
from msgspec.structs import replace
from xxhash import xxh3_64, xxh3_64_intdigest

from runguard.common.bodies.large_bodies import SLICE
from runguard.common.bodies.lenient_json import encode_sorted
from runguard.proxy.formats.base import Format, ToolCall, ToolResult, decode, object_of
from runguard.wire import Call, Result, digest

WAIT_TOOL = "wait"  # Anthropic's
UNSEEN = ("unseen",)  # the arguments of a call that the request only refers to
HIDDEN_RESULT = "[RunGuard was not shown this result]"
_LARGEST_BATCH = 128
_LONGEST_ARGUMENTS = 1 << 20  # longer text is only compared whole, which spares two more copies


class Round:
    """The calls of one assistant turn, with their results."""

    __slots__ = (
        "_proposed",
        "calls",
        "fingerprint",
        "has_references",
        "mark",
        "position",
        "remark",
        "results",
    )

    def __init__(
        self, position: int, calls: list[ToolCall], results: list[ToolResult], origin: int = 0
    ) -> None:
        self.position = position  # of its first message
        self.calls = calls
        self.results = results
        self.remark = ""  # what the model wrote beside the calls
        self.has_references = False  # in place of calls
        # The mark stays the same when the history around it is trimmed, or its results are cleared.
        self.mark = xxh3_64_intdigest(encode_sorted([[call.id, call.name, call.args] for call in calls]))
        self.fingerprint = _digest_of(f"{origin}:{position}:{self.mark}:", results)
        self._proposed: list[Call] | None = None

    def proposed(self) -> list[Call]:
        """Calls are named by their place in the batch, since providers' ids repeat or are missing."""
        if self._proposed is None:
            self._proposed = [
                _call(call, str(place)) for place, call in enumerate(self.calls[:_LARGEST_BATCH])
            ]
        return self._proposed

    def forget_contents(self) -> None:
        self.calls, self.results, self._proposed, self.remark = [], [], None, ""

    def reported(self) -> list[Result]:
        unanswered = dict(enumerate(self.calls[:_LARGEST_BATCH]))
        answers: dict[int, ToolResult] = {}
        late = [""]  # news of earlier calls, which is what a wait brings
        for result in self.results[:_LARGEST_BATCH]:
            places = (
                place
                for place, call in unanswered.items()
                if call.id == result.id or not (result.id and call.id)
            )
            if (place := next(places, None)) is None:
                late.append(result.text)
            else:
                del unanswered[place]
                answers[place] = result
        return [
            Result(
                result.text + "\n".join(late) if self.calls[place].name == WAIT_TOOL else result.text,
                result.is_error,
                str(place),
            )
            for place, result in answers.items()
            if result.text != HIDDEN_RESULT
        ]


def _digest_of(start: str, results: list[ToolResult]) -> int:
    """In slices, since joining or encoding a long text would copy it."""
    hashed = xxh3_64(start.encode())
    for result in results:
        for at in range(0, len(result.text), SLICE):
            hashed.update(result.text[at : at + SLICE].encode("utf-8", "surrogatepass"))
    return hashed.intdigest()


def _call(call: ToolCall, call_id: str) -> Call:
    if type(call.args) is str and len(call.args) > _LONGEST_ARGUMENTS:
        return replace(Call.of(call.name or "tool", None, call_id), args=call.args, text=call.args)
    return Call.of(call.name or "tool", None if call.args is UNSEEN else call.args or {}, call_id)


class Task(Struct, frozen=True):
    """The user's message that began the run."""

    position: int
    mark: int


class Transcript:
    """`task` and `loose_results` are known once `rounds` has been read to its end."""

    def __init__(self, shape: Format, messages: Sequence[Raw], agent: int) -> None:
        self.task: Task | None = None
        self.loose_results: list[ToolResult] = []  # their calls are not in the request
        self.approvals: list[str] = []  # of calls that are not in the request
        self._read: list[Round] = []
        # Conversations that began differently stay apart, even where a round and its ids are the same.
        self._origin = xxh3_64_intdigest(b"".join(messages[:2]), agent)
        self._shape = shape
        self._messages = messages
        self._unread = len(messages)

    def rounds(self) -> Iterator[Round]:
        """The rounds since the user last spoke, latest first."""
        yield from self._read
        while self._unread and (found := self._next_round()):
            self._read.append(found)
            yield found

    def forget_contents(self) -> None:
        """Keep the rounds' places and marks, and drop their arguments and results."""
        for found in self._read:
            found.forget_contents()
        self.loose_results = [replace(result, text="") for result in self.loose_results]

    def _next_round(self) -> Round | None:
        shape, messages = self._shape, self._messages
        calls: list[ToolCall] = []
        results: list[ToolResult] = []
        written: list[str] = []
        start = remarks = remarked_at = 0
        has_references = False
        unread, self._unread = self._unread, 0
        for position in reversed(range(unread)):
            entry = object_of(decode(messages[position]))
            message = shape.read_message(entry)
            if results and not (message and message.is_reference) and (text := shape.model_text(entry)):
                written.append(text)
            if message is None:
                continue
            if message.said is not None:
                self.task = Task(position, digest(message.said))
                break
            if message.approves is not None:
                self.approvals.append(message.approves)
                continue
            if not message.results and (message.calls or message.is_reference):
                if message.is_proposal and all(result.id != message.calls[0].id for result in results):
                    continue
                if results and (message.calls or not calls):
                    start = position
                if results:
                    calls += reversed(message.calls)
                    has_references |= message.is_reference
                continue
            if calls or has_references:
                found = self._round(start, calls, results, written, has_references)
                if remarks > message.remarks:
                    # Text beside results, where the round before had none: the user has cut in.
                    self.task = Task(remarked_at, found.mark)
                    return None
                self._unread = position + 1
                return found
            results += reversed(message.results)
            if message.calls:
                start, calls = position, list(message.calls)
            if message.remarks:
                remarks, remarked_at = remarks + message.remarks, position
        if calls or has_references:
            return self._round(start, calls, results, written, has_references)
        self.loose_results = results[::-1]
        return None

    def _round(
        self,
        start: int,
        calls: list[ToolCall],
        results: list[ToolResult],
        written: list[str],
        has_references: bool,
    ) -> Round:
        """The lists come latest first."""
        if has_references := has_references and len(calls) < len(results):
            seen = {call.id for call in calls}
            calls = calls + [
                ToolCall(result.id, result.tool, UNSEEN) for result in results if result.id not in seen
            ]
        found = Round(start, calls[::-1], results[::-1], self._origin)
        found.has_references, found.remark = has_references, "\n".join(reversed(written)).strip()
        return found
