"""Finds the price list's id for a provider, however a framework spells its name."""

import re
from functools import lru_cache

from genai_prices.data_snapshot import get_snapshot

from runguard.checks.budget.price_list import price_list
from runguard.checks.budget.surcharges import VERTEX

_OTHER_NAMES = {
    "amazon": "aws",
    "bedrock": "aws",
    "copilot": "github-copilot",
    "gemini": "google",
}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_MOST_WORDS = 8


def identify_provider(names: list[str]) -> tuple[str, str | None]:
    """A known address, which tells the region too. Failing that, the id of the first provider that is named.

    Takes `groq`, `groq.chat`, `ChatGroq`, `google_genai`, `api.groq.com`, or a base URL.
    """
    for name in names:
        url = name.lower() if "://" in name else f"https://{name.lower()}"
        if price_list().provider_at(url):
            return url, None
    return "", next(filter(None, (_first_named(name) for name in names if "://" not in name)), None)


@lru_cache(maxsize=256)
def _first_named(name: str) -> str | None:
    """The host comes before the format that it speaks, as in `AzureChatOpenAI`."""
    if "vertex" in name.lower():
        return VERTEX
    ids = {_stem(provider.id): provider.id for provider in get_snapshot().providers} | _OTHER_NAMES
    words = _WORD.findall(name)[:_MOST_WORDS]
    for start in range(len(words)):
        for end in range(len(words), start, -1):
            if found := ids.get(_stem("".join(words[start:end]))):
                return found
    return None


def _stem(name: str) -> str:
    """Frameworks add and drop "AI" freely, but `open`, `x` and `z` alone name nobody."""
    letters = re.sub(r"[^a-z0-9]", "", name.lower()).removeprefix("chat")
    return letters.removesuffix("ai") if len(letters) > len("openai") else letters
