"""A quick reading of the commonest guard requests: clean JSON with one call and its predecessor's result.

It accepts only what needs no tidying. Everything else, and every error, is left to GuardRequest.
"""

import re
from decimal import Decimal
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from runguard.checks.base import MAX_COUNT
from runguard.lib.lenient_json import MAX_DEPTH, MAX_VALUES, count_brackets
from runguard.lib.money import MAX_USD, exact
from runguard.web.lenient import is_template
from runguard.wire import Call, ContextReport, Result, Step, Usage

_PLAIN_ID = re.compile(r"(?!undefined|sys\.|\d{13}\.)[\w.:/@-]{1,256}")
_IDS_KEPT = 8192
_Count = Annotated[int, Meta(ge=0, le=MAX_COUNT)]
_Usd = (
    Annotated[str, Meta(pattern=r"\A[0-9]{1,9}(?:\.[0-9]{1,20})?\Z")]
    | Annotated[float, Meta(ge=0, le=MAX_USD / 1000)]
)


class _Result(Struct, forbid_unknown_fields=True):
    output: Any = None
    error: bool | None = None
    call_id: str | None = None
    tool_name: str | None = None
    status_code: Annotated[int, Meta(ge=0, le=999)] | None = None


class _Usage(Struct, forbid_unknown_fields=True):
    cost_usd: _Usd


class _Context(Struct, forbid_unknown_fields=True):
    tokens: _Count


class _Request(Struct, forbid_unknown_fields=True):
    session_id: str
    tool_name: str
    run_id: str | None = None
    tool_args: Any = None
    call_id: str | None = None
    worker: str | None = None
    results: list[_Result] | _Result | None = None
    usage: _Usage | None = None
    context: _Context | None = None


_decode = msgspec.json.Decoder(_Request).decode
_plain_ids: set[str | None] = {None}  # ids come again and again, and a look-up is quicker than the pattern


def read_clean(body: bytes) -> tuple[str, Step] | None:
    """The session id and the step, or None if the body needs a closer look."""
    if len(body) > MAX_VALUES:
        return None
    try:
        return _read(_decode(body), body)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None


def _read(request: _Request, body: bytes) -> tuple[str, Step] | None:
    call = Call.of(request.tool_name, request.tool_args, request.call_id)
    step = Step(request.run_id, [call], None, request.worker)
    ids = {request.session_id, request.run_id, request.tool_name, request.call_id, request.worker}
    may_be_deep = len(call.text) > MAX_DEPTH
    if reported := request.results:
        step.results = results = []
        for result in reported if isinstance(reported, list) else (reported,):
            if type(result.output) is not str:
                may_be_deep = True
            elif is_template(result.output):
                return None
            ids.update((result.call_id, result.tool_name))
            results.append(
                Result.of(result.output, result.error, result.call_id, result.tool_name, result.status_code)
            )
    if is_template(request.tool_args) or (may_be_deep and count_brackets(body) > MAX_DEPTH):
        return None
    if not ids <= _plain_ids and not _are_plain(ids):
        return None
    if request.usage is not None:
        step.usage = Usage(exact(Decimal(str(request.usage.cost_usd))))
    if request.context is not None:
        step.context = ContextReport(request.context.tokens)
    return request.session_id, step


def _are_plain(ids: set[str | None]) -> bool:
    if not all(name is None or _PLAIN_ID.fullmatch(name) for name in ids - _plain_ids):
        return False
    if len(_plain_ids) > _IDS_KEPT:
        _plain_ids.clear()
    _plain_ids.update(ids)
    return True
