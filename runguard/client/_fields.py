"""The fields of POST /api/guard, for type checkers."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, Required, TypedDict

Money = Decimal | float | str


class ToolCall(TypedDict, total=False):
    tool_name: Required[str]
    tool_args: Any
    tool_args_hash: str
    call_id: str | None


class Result(TypedDict, total=False):
    call_id: str | None
    tool_name: str
    output: Any
    error: bool | str | BaseException | None
    status_code: int | None
    http_error: bool | str | BaseException | None
    retry_after: float | str | None


class Usage(TypedDict, total=False):
    cost_usd: Money
    model: str | None
    input_tokens: int
    output_tokens: int
    cached_input_tokens: int
    cache_write_tokens: int
    cache_write_1h_tokens: int
    audio_input_tokens: int
    audio_output_tokens: int
    cached_audio_input_tokens: int
    image_input_tokens: int
    image_output_tokens: int
    web_searches: int
    file_searches: int
    service_tier: str | None
    speed: str | None
    provider: str | Sequence[str] | None
    response_id: str | None
    raw: Any  # the provider's answer, or its usage object; no text of it is sent
    hold_id: str | None


class Context(TypedDict, total=False):
    tokens: int
    messages: Any
    model: str | None
    agent: str | None
    automatic: bool


class DelegationData(TypedDict, total=False):
    total: int
    per_worker: Mapping[str, int]


class Report(TypedDict, total=False):
    results: Result | Sequence[Result] | None
    usage: Usage | None
    context: Context | None
    flow: str | None


class Question(Report, total=False):
    call_id: str | None
    tool_args_hash: str | None
    tool_calls: Sequence[ToolCall] | None
    remark: str | None
    call_count: int | None
    worker: str | None
    delegation_data: DelegationData | None
    reserve_usd: Money | None
