"""What every door hands to the engine (a Step) and what it gets back (a Decision)."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from enum import StrEnum
from typing import Any, Literal, Self

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from runguard.common.bodies.lenient_json import as_text, parse_embedded
from runguard.common.limits import LIMITS, Period, Scope
from runguard.common.masking.redact import mask_name
from runguard.common.masking.stand_ins import with_stand_ins
from runguard.common.times import tidy_retry_after

Status = Literal["passed", "warned", "tripped", "shadow", "skipped", "error"]


def digest(text: str) -> int:
    """A 64-bit hash that is the same in every process and release."""
    return xxh3_64_intdigest(text.encode("utf-8", "surrogatepass"))


def label(name: str) -> str:
    """A name cut to at most 64 bytes for stored state. Different names keep different labels."""
    if len(name) <= 16 or len(encoded := name.encode()) <= 64:
        return name
    return f"{encoded[:52].decode(errors='ignore')}…{digest(name) >> 32:08x}"


def kept_name(name: str) -> str:
    """A tool's or a worker's name without its secrets."""
    return with_stand_ins(mask_name(name))


class Call(Struct, frozen=True):
    """A tool call that the agent is about to make. Build it with `Call.of`."""

    tool: str
    args: Any = None  # None: unknown, which is not the same as empty
    text: str = ""  # the arguments as text, with sorted keys
    args_hash: str | None = None
    call_id: str | None = None

    @classmethod
    def of(
        cls, tool: str, args: Any = None, call_id: str | None = None, args_hash: str | None = None
    ) -> Self:
        args = None if args == "" else parse_embedded(args)
        return cls(
            kept_name(tool),
            args,
            as_text(args),
            args_hash,
            call_id and with_stand_ins(call_id),
        )


class Result(Struct, frozen=True):
    """What a call returned. Build it with `Result.of`."""

    text: str = ""  # the output, and the error's message if there is one
    error: bool = False
    call_id: str | None = None
    tool: str | None = None
    status_code: int | None = None
    http_error: bool = False
    retry_after: str | None = None  # seconds or an HTTP date
    never_ran: bool = False  # the client was sent to sign in or to connect again, so this was no attempt

    @classmethod
    def of(
        cls,
        output: Any = None,
        error: Any = None,
        call_id: str | None = None,
        tool: str | None = None,
        status_code: int | None = None,
        http_error: Any = None,
        retry_after: Any = None,
    ) -> Self:
        """`error` and `http_error` are each a flag or a message."""
        text = as_text(output)
        for problem in (error, http_error):
            if problem and problem is not True:
                text = f"{text}\n{as_text(problem)}" if text else as_text(problem)
        call_id, tool = call_id and with_stand_ins(call_id), tool and kept_name(tool)
        wait = None if retry_after is None else tidy_retry_after(retry_after)
        return cls(text, bool(error), call_id, tool, status_code, bool(http_error), wait)


class Usage(Struct, frozen=True):
    """What a model call cost. `input_tokens` includes the tokens read from and written to a cache."""

    cost_usd: Decimal | None = None
    model: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cached_input_tokens: int = 0
    cache_write_tokens: int = 0
    hold_id: str | None = None
    price_is_fallback: bool = False
    details: Mapping[str, int] | None = None  # further genai-prices units, such as cache_write_1h_tokens
    service_tier: str | None = None  # such as flex, priority or batch
    speed: str | None = None  # Anthropic's fast mode
    provider: str | None = None  # genai-prices' id of who serves the model, if not its maker
    extras: Sequence["Usage"] = ()  # billed beside these tokens, such as a compaction or a hosted tool
    prepaid_usd: Decimal = Decimal(0)  # the part of its cost that was charged in instalments
    response_id: str | None = None  # the provider's, so that an answer which is reported twice counts once
    region: str | None = None  # where the caller had it processed, such as us or europe-west4
    prompt_sample: Sequence[int] = ()  # sorted hashes of parts of its prompt, from a door that has seen it
    ended_at: float | None = None  # by its span, which helps to recognise an answer that has no id

    @property
    def due_usd(self) -> Decimal:
        """Below zero if the instalments, which are estimates, came to more than the cost."""
        return (self.cost_usd or 0) - self.prepaid_usd


class ContextReport(Struct, frozen=True):
    tokens: int
    agent: str = ""  # contexts of different agents are never compared


class Collapse(Struct, frozen=True):
    """The end of a streamed answer, which says one thing again and again."""

    characters: int
    repeats: int


class Speech(Struct, frozen=True, array_like=True):
    """A message as hashes. Build it with the spiral check's `read_speech`."""

    whole: int
    words: bytes = b""  # this and `phrases` are empty if it is only compared whole
    phrases: bytes = b""


class ChatTurn(Struct, frozen=True):
    """What the model said, and the user message that followed, whoever wrote it."""

    model: Speech
    user: Speech
    work: int = 0  # a digest of the turn's calls and results


class Start(Struct, frozen=True):
    """What has started a run, from a door that sees it."""

    prompt: str
    setting: int = 0  # a digest of what else makes it this task, such as the instructions and the model
    is_continued: bool = False  # it follows earlier turns of its conversation
    sees_answer: bool = False  # its door will tell how the run ends
    is_resent: bool = False  # a request in the middle of a run, which is a task only once it has got stuck


class Ending(StrEnum):
    """How a run has ended. A door reports the first four, and the others are inferred."""

    ANSWERED = "answered"
    DELIVERED = "delivered"  # its last call may be its answer, unless the run goes on
    CUT_OFF = "cut_off"  # in the middle of a tool call, at the output limit
    EMPTY = "empty"
    FAILED = "failed"  # its last result was an error
    REFUSED = "refused"
    ABANDONED = "abandoned"
    IDLE = "idle"  # it was told to go on, and nothing had changed
    FED = "fed_itself"


class Recap(Struct, frozen=True):
    """What led up to a step that is no part of its run's record, such as a turn of a chat.

    The step is judged after these alone. It leaves no count behind, and never halts its run.
    """

    steps: Sequence["Step"]


class Step(Struct):
    """What has happened since the last step, and what the agent is about to do."""

    run_id: str | None = None
    # About to do.
    calls: Sequence[Call] = ()
    call_count: int | None = None
    worker: str | None = None
    task: Call | None = None  # a delegation's task, when no tool call carries it
    delegations: int | None = None
    delegations_per_worker: Mapping[str, int] | None = None
    reserve_usd: Decimal | None = None  # the hold that it wants
    # Has happened.
    results: Sequence[Result] = ()
    usage: Usage | None = None
    context: ContextReport | None = None
    # How to judge it.
    only: frozenset[str] | None = None  # the checks that its door has it judged by. None: all
    advisory: frozenset[str] = frozenset()  # checks whose limits only warn unless someone has set them
    judged: bool = True  # False: it has already happened, and is only recorded
    asks_to_continue: bool = False  # an action even if it proposes nothing, so a halted run refuses it
    least_reserve_usd: Decimal | None = None  # it may go if this much is free, though it holds more
    own_results: Sequence[Result] = ()  # of `calls`, from a door that learns of calls after they have run
    collapse: Collapse | None = None  # a refusal means that the stream must be cut
    is_instalment: bool = False  # a stream pays for what it has written so far, and renews its hold
    recap: Recap | None = None
    model: str | None = None  # that it is about to call
    flow: str | None = None  # the name of the workflow that the run belongs to
    overrides: Mapping[str, Any] | None = None  # that its request asked for, kept for a replay
    is_shared: bool = False  # its run mixes the calls of clients that cannot be told apart, so it never halts
    guard_types: frozenset[str] | None = None  # the checks that its request asked for. None: all
    remark: str = ""  # what the model wrote beside `calls`
    chat: Sequence[ChatTurn] = ()  # the conversation's latest turns, oldest first
    start: Start | None = None
    ending: Ending | None = None
    ended_request: Start | None = None  # the request that was cut off or got an empty answer
    is_observed: bool = False  # known from spans, so a trip is recorded as in shadow mode

    def asks_for(self, check: str, is_binding: bool) -> bool:
        is_for_check = self.judged and (self.only is None or check in self.only)
        return is_for_check and (is_binding or not self.leaves_out(check))

    def leaves_out(self, check: str) -> bool:
        return self.guard_types is not None and check not in self.guard_types

    @property
    def least_usd(self) -> Decimal:
        """What must be neither spent nor held for it to go."""
        return (self.reserve_usd if self.least_reserve_usd is None else self.least_reserve_usd) or Decimal(0)

    @property
    def delegates(self) -> bool:
        return self.worker is not None or self.delegations is not None or bool(self.delegations_per_worker)

    @property
    def is_action(self) -> bool:
        return (
            bool(self.calls)
            or self.asks_to_continue
            or self.reserve_usd is not None
            or self.call_count is not None
            or self.delegates
        )


class CapBalance(Struct):
    """One cap on money, with what counts against it."""

    setting: str  # such as app_daily_usd
    cap: Decimal
    spent: Decimal
    held: Decimal
    key_id: str | None = None  # if it is a key's


class Spend(Struct):
    """What counts against a session's budget and the shared caps. A hold that the step settles is left out."""

    usd: Decimal = Decimal(0)
    held_usd: Decimal = Decimal(0)
    tokens: int = 0
    shared: Sequence[CapBalance] = ()
    is_repeat: bool = False  # the step's usage has been counted before

    def add(self, usage: Usage) -> None:
        due = usage.due_usd
        self.usd = max(self.usd + due, Decimal(0))
        self.tokens += usage.input_tokens + usage.output_tokens
        for balance in self.shared:
            balance.spent = max(balance.spent + due, Decimal(0))


class CapUse(Struct, frozen=True):
    """How much of a cap is spent."""

    app_uid: str  # for the account's cap, any of its apps
    setting: str
    owner_id: str | None  # of a key or a customer
    began: str  # see `Period.began`
    spent_usd: Decimal
    cap_usd: Decimal

    @property
    def scope(self) -> Scope:
        return LIMITS[self.setting].scope

    @property
    def period(self) -> Period:
        return LIMITS[self.setting].period

    @property
    def customer_id(self) -> str | None:
        return self.owner_id if self.scope.name == "customer" else None

    @property
    def key_id(self) -> str | None:
        return self.owner_id if self.scope.name == "key" else None

    @property
    def began_at(self) -> float:
        return datetime.fromisoformat(self.began).replace(tzinfo=UTC).timestamp()

    @property
    def resets_at(self) -> float:
        return self.period.end(self.began_at)


class Notice(Struct, omit_defaults=True):
    """A warning, written to be put into a prompt."""

    check: str
    message: str
    evidence: dict[str, Any] | None = None


class Decision(Struct, omit_defaults=True):
    """The answer, field for field as the API sends it."""

    allowed: bool
    decision_id: str
    checks: dict[str, Status]
    warnings: list[Notice]
    reason: str | None = None
    detail: str | None = None
    message: str | None = None
    halt: bool | None = None
    retryable: bool | None = None
    event_id: str | None = None
    evidence: dict[str, Any] | None = None
    hold_id: str | None = None
    budget: dict[str, str] | None = None
    backoff_ms: int | None = None
    degraded: bool = False
    hold_usd: str | None = None
    user_message: str | None = None
    local: bool = False  # with `degraded`: the step was checked and counted without the usual store

    @property
    def is_held_back(self) -> bool:
        """Only other requests' holds stand in its way."""
        return self.reason == "budget" and bool(self.retryable)

    @property
    def is_unchecked(self) -> bool:
        """No check has seen the step, and nothing of it is recorded."""
        return self.degraded and not self.local


class TripEvent(Struct):
    """The first trip of an episode."""

    id: str
    at: float
    decision_id: str
    run_id: str | None
    reason: str
    detail: str
    evidence: dict[str, Any]
    tool_name: str | None = None
    worker: str | None = None
    shadow: bool = False
    halt: bool = False
    retryable: bool = False
    customer_id: str | None = None
    model: str | None = None  # the latest that its run has used
    flow: str | None = None
    observed: bool = False  # in spans. It is a shadow trip too
    would_refuse: bool = False  # it was observed by a check that is enforced, so it is alerted


class Trip(Struct):
    """An event with its owner, as it is queued for the database."""

    app_uid: str
    session_id: str
    event: TripEvent
