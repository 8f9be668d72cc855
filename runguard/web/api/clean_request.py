"""A quick reading of the commonest guard requests: clean JSON with one call and its predecessor's result.

It accepts only what needs no tidying. Everything else, and every error, is left to GuardRequest.
"""

from decimal import Decimal
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from runguard.checks.base import MAX_COUNT
from runguard.jsonish import MAX_DEPTH, MAX_VALUES, count_brackets
from runguard.money import MAX_USD, exact
from runguard.web.lenient import is_template
from runguard.wire import Call, ContextReport, Result, Step, Usage

_Id = Annotated[str, Meta(pattern=r"\A(?!undefined|sys\.|\d{13}\.)[\w.:/@-]{1,256}\Z")]
_Count = Annotated[int, Meta(ge=0, le=MAX_COUNT)]
_Usd = (
    Annotated[str, Meta(pattern=r"\A[0-9]{1,9}(?:\.[0-9]{1,20})?\Z")]
    | Annotated[float, Meta(ge=0, le=MAX_USD / 1000)]
)


class _Result(Struct, forbid_unknown_fields=True):
    output: Any = None
    error: bool | None = None
    call_id: _Id | None = None
    tool_name: _Id | None = None
    status_code: Annotated[int, Meta(ge=0, le=999)] | None = None


class _Usage(Struct, forbid_unknown_fields=True):
    cost_usd: _Usd


class _Context(Struct, forbid_unknown_fields=True):
    tokens: _Count


class _Request(Struct, forbid_unknown_fields=True):
    session_id: _Id
    tool_name: _Id
    run_id: _Id | None = None
    tool_args: Any = None
    call_id: _Id | None = None
    results: list[_Result] | _Result | None = None
    usage: _Usage | None = None
    context: _Context | None = None


_decode = msgspec.json.Decoder(_Request).decode


def read_clean(body: bytes) -> tuple[str, Step] | None:
    """The session id and the step, or None if the body needs a closer look."""
    if len(body) > MAX_VALUES or count_brackets(body) > MAX_DEPTH:
        return None
    try:
        request = _decode(body)
    except (msgspec.DecodeError, UnicodeError):
        return None
    if is_template(request.tool_args):
        return None
    step = Step(request.run_id, [Call.of(request.tool_name, request.tool_args, request.call_id)])
    if reported := request.results:
        step.results = results = []
        for result in reported if isinstance(reported, list) else (reported,):
            if is_template(result.output):
                return None
            results.append(
                Result.of(result.output, result.error, result.call_id, result.tool_name, result.status_code)
            )
    if request.usage is not None:
        step.usage = Usage(exact(Decimal(str(request.usage.cost_usd))))
    if request.context is not None:
        step.context = ContextReport(request.context.tokens)
    return request.session_id, step
