"""The headers that carry ids, and guesses at what a misspelt one was meant to be."""

from collections.abc import Collection
from difflib import get_close_matches
from functools import lru_cache

from runguard.accounts.key_cache import App
from runguard.services import Services

SESSION_HEADER = "X-Session-ID"
RUN_HEADER = "X-Run-ID"
CUSTOMER_HEADER = "X-Customer-ID"
FLOW_HEADER = "X-RunGuard-Flow"
AGENT_SESSION_HEADERS = ("x-claude-code-session-id", "session-id")  # Claude Code's and Codex's own

_LONGEST_NAME = 80
_AGENT_SESSIONS = {name.encode() for name in AGENT_SESSION_HEADERS}
_HEADERS = {
    "sessionid": SESSION_HEADER,
    "runid": RUN_HEADER,
    "customerid": CUSTOMER_HEADER,
    "runguardflow": FLOW_HEADER,
}


def note_misspelt_headers(services: Services, app: App, names: Collection[bytes]) -> None:
    """`names` are in lower case."""
    for name in names:
        if len(name) <= _LONGEST_NAME and (meant := _likely_header(name)):
            has_own_session = meant == SESSION_HEADER and not _AGENT_SESSIONS.isdisjoint(names)
            if meant.lower().encode() not in names and not has_own_session:
                services.setup_status.ignored_field(app.uid, name.decode("latin-1"), meant)


@lru_cache(maxsize=1024)
def _likely_header(name: bytes) -> str | None:
    text = name.decode("latin-1").replace("-", "").replace("_", "").removeprefix("x")
    for word in (text, text.removeprefix("runguard")):
        # Stricter than for fields: other software adds headers such as X-Customer-Tier.
        if meant := closest(word, _HEADERS, 0.87) or _HEADERS.get(f"{word}id"):
            return None if meant.lower().encode() == name else meant
    return None


def closest(word: str, meanings: dict[str, str], likeness: float) -> str | None:
    """In a short word, two swapped letters count for too much, so they are looked for apart."""
    swapped = (known for known in meanings if sorted(known) == sorted(word))
    close = get_close_matches(word, meanings, 1, likeness) or [*swapped]
    return meanings[close[0]] if close else None
