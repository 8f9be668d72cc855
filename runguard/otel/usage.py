"""What a model call's span says that it used."""

from typing import Any

from runguard.checks.budget.price_list import price_list
from runguard.checks.budget.provider_names import identify_provider
from runguard.otel import names
from runguard.otel.attributes import Attributes, count, name, structure
from runguard.wire import Usage


def read_usage(attributes: Attributes, ended_at: float) -> Usage | None:
    """None if it has no counts, as when the call has failed."""
    read, wrote = count(attributes, names.INPUT_TOKENS), count(attributes, names.OUTPUT_TOKENS)
    cache_read = count(attributes, names.CACHE_READ_TOKENS)
    cache_write = count(attributes, names.CACHE_WRITE_TOKENS)
    cached, reasoning = cache_read + cache_write, count(attributes, names.REASONING_TOKENS)
    # Every convention counts cached and reasoning tokens as a part of the input and output, but some
    # instrumentations pass on Anthropic's and Gemini's own counts, which leave them out. The sums show it.
    unexplained = count(attributes, names.TOTAL_TOKENS) - read - wrote
    if cached > read or unexplained in (cached, cached + reasoning):
        read += cached
    if reasoning > wrote or unexplained in (reasoning, cached + reasoning):
        wrote += reasoning
    if not read and not wrote:
        return None
    answer = _answer(attributes)
    units = {unit: found for unit, row in names.UNITS.items() if (found := count(attributes, row))}
    return Usage(
        model=name(attributes, names.RESPONSE_MODEL + names.REQUEST_MODEL),
        input_tokens=read,
        output_tokens=wrote,
        cached_input_tokens=cache_read,
        cache_write_tokens=cache_write,
        details=units or None,
        service_tier=name(attributes, names.SERVICE_TIER) or name(answer, ("service_tier",)),
        provider=_provider(attributes),
        response_id=_response_id(attributes, answer),
        ended_at=ended_at,
    )


def _response_id(attributes: Attributes, answer: dict[str, Any]) -> str | None:
    found = name(attributes, names.RESPONSE_ID) or name(answer, ("id", "response_id"))
    return None if found is None or found.startswith(names.MADE_UP_RESPONSE_IDS) else found


def _provider(attributes: Attributes) -> str | None:
    """The address comes first, since one provider's SDK often calls another."""
    hints = [found for key in names.ADDRESS + names.PROVIDER if (found := name(attributes, (key,)))]
    url, provider = identify_provider(hints)
    return price_list().provider_at(url) if url else provider


def _answer(attributes: Attributes) -> dict[str, Any]:
    """The provider's answer, or what LangChain has kept of it."""
    answer = structure(attributes, names.ANSWER)
    match answer:
        case {"generations": [[{"message": {"kwargs": {"response_metadata": dict(kept)}}}, *_], *_]}:
            return kept
    return answer if type(answer) is dict else {}
