"""Guesses what an unknown field or header was meant to be."""

from collections.abc import Collection, Iterator
from difflib import get_close_matches
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from runguard.accounts.key_cache import App
from runguard.lib.lenient_json import parse_embedded
from runguard.runtime.services import Services
from runguard.web import customer_ids
from runguard.web.api.guard_request import PARTS, GuardRequest
from runguard.web.headers import AGENT_SESSION_HEADERS, FLOW_HEADER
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
    **dict.fromkeys(("output", "status_code", "http_error"), "results"),
    "per_worker": "delegation_data",
    "messages": "context",
}
# Providers' usage objects hold these, and are often passed on whole.
_HARMLESS_ENDINGS = ("total_tokens", "_details")
_AGENT_SESSIONS = {name.encode() for name in AGENT_SESSION_HEADERS}
_HEADERS = {
    "sessionid": "X-Session-ID",
    "runid": "X-Run-ID",
    "customerid": customer_ids.HEADER,
    "runguardflow": FLOW_HEADER,
}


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
        _closest(name.removesuffix("_id"), stems, 0.75) or _closest(name, fields, 0.82) or fields.get(synonym)
    )


def note_misspelt_headers(services: Services, app: App, names: Collection[bytes]) -> None:
    """`names` are in lower case."""
    for name in names:
        if len(name) <= _LONGEST_NAME and (meant := _likely_header(name)):
            has_own_session = meant == "X-Session-ID" and not _AGENT_SESSIONS.isdisjoint(names)
            if meant.lower().encode() not in names and not has_own_session:
                services.setup_status.ignored_field(app.uid, name.decode("latin-1"), meant)


@lru_cache(maxsize=1024)
def _likely_header(name: bytes) -> str | None:
    text = name.decode("latin-1").replace("-", "").replace("_", "").removeprefix("x")
    for word in (text, text.removeprefix("runguard")):
        # Stricter than for fields: other software adds headers such as X-Customer-Tier.
        if meant := _closest(word, _HEADERS, 0.87) or _HEADERS.get(f"{word}id"):
            return None if meant.lower().encode() == name else meant
    return None


def _closest(word: str, meanings: dict[str, str], likeness: float) -> str | None:
    """In a short word, two swapped letters count for too much, so they are looked for apart."""
    swapped = (known for known in meanings if sorted(known) == sorted(word))
    close = get_close_matches(word, meanings, 1, likeness) or [*swapped]
    return meanings[close[0]] if close else None
