"""Guesses what an unknown field of a guard request was meant to be."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from runguard.common.bodies.lenient_json import parse_embedded
from runguard.web.doors.guard.request import PARTS, GuardRequest
from runguard.web.headers import closest
from runguard.web.lenient import Lenient, snake_case

NAMES_SHOWN = 20
_NAMES_READ = 50  # each new name costs a fraction of a millisecond
_LONGEST_NAME = 80
# Other APIs' words for a field, which no measure of spelling would find.
_OTHER_WORDS = {
    "tool_args": ("args", "arguments", "input", "params", "parameters", "tool_input", "tool_params"),
    "tool_name": ("tool", "name", "function"),
    "tool_calls": ("calls", "tools"),
    "call_id": ("tool_call_id", "tool_use_id"),
    "results": ("tool_result", "tool_results", "tool_output"),
    "output": ("result", "content", "response"),
    "status_code": ("status", "http_status"),
    "cost_usd": ("cost", "usd", "total_cost"),
    "cached_input_tokens": ("cached_tokens", "cache_read_input_tokens"),
    "cache_write_tokens": ("cache_creation_input_tokens",),
}
_BY_OTHER_WORD = {word: field for field, words in _OTHER_WORDS.items() for word in words}
_MISPLACED = {
    **dict.fromkeys(("cost_usd", "input_tokens", "output_tokens"), "usage"),
    **dict.fromkeys(("output", "status_code", "http_error", "retry_after"), "results"),
    "per_worker": "delegation_data",
    "messages": "context",
}
# Providers' usage objects hold these, and are often passed on whole.
_HARMLESS_ENDINGS = ("total_tokens", "_details")


class Ignored(NamedTuple):
    name: str  # with its place, as in usage.input_token
    meant: str | None


def hints(fields: list[Ignored]) -> list[str]:
    return [f"By {field.name}, did you mean {field.meant}?" for field in fields if field.meant]


def ignored_fields(data: dict[str, Any]) -> list[Ignored]:
    """The unknown fields of a guard request, which need not be valid. Those with a likely spelling come first."""
    found = dict.fromkeys(islice(_ignored(data, GuardRequest, ""), _NAMES_READ))
    return sorted(found, key=lambda field: field.meant is None)[:NAMES_SHOWN]


def _ignored(data: dict[str, Any], model: type[Lenient], place: str) -> Iterator[Ignored]:
    known: dict[str, Any] = {}
    unknown = []
    for name, value in data.items():
        if value is None or value == "":
            continue
        field = model.synonyms.get(tidy := snake_case(name), tidy)
        if field in model.model_fields and (field == name or data.get(field) in (None, "")):
            known[field] = value
        else:
            unknown.append(name[:_LONGEST_NAME])
    for name in unknown[:_NAMES_READ]:
        meant = _likely_field(name, model)
        is_lacking = meant is not None and meant.partition(".")[0] not in known
        yield Ignored(place + name, f"{place}{meant}" if is_lacking else None)
    for name, part_model in PARTS.items() if model is GuardRequest else ():
        parts = parse_embedded(known.get(name))
        for part in parts[:_NAMES_READ] if isinstance(parts, list) else (parts,):
            if isinstance(part, dict):
                yield from _ignored(part, part_model, f"{name}.")


@lru_cache(maxsize=1024)
def _likely_field(name: str, model: type[Lenient]) -> str | None:
    name = snake_case(name).partition(".")[0]
    fields = {field: field for field in model.model_fields} | model.synonyms
    if model is GuardRequest:
        fields |= {field: f"{part}.{field}" for field, part in _MISPLACED.items()}
    if name.endswith(_HARMLESS_ENDINGS):
        return None
    if (synonym := _BY_OTHER_WORD.get(name, "")) in model.model_fields:
        return synonym
    # Without the ending that they share, user_id is nothing like run_id.
    stems = {field.removesuffix("_id"): meant for field, meant in fields.items()}
    return (
        closest(name.removesuffix("_id"), stems, 0.75) or closest(name, fields, 0.82) or fields.get(synonym)
    )
