"""The settings that say where an app's requests go, and the placeholders that stand for their URLs.

A URL's path or query may be a credential. So a stored policy holds only a placeholder, such as
https://mcp.example.com/(hidden-3f9a0c5e), and may be shown to anyone. `accounts/policy_urls.py` keeps the URL.
"""

import re
import secrets
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import unquote, urlsplit

_URL_SETTINGS = ("openai_upstream", "anthropic_upstream", "gemini_upstream")
_NAMED_SETTINGS = ("upstreams", "mcp_servers")
ROUTING = (*_URL_SETTINGS, *_NAMED_SETTINGS)
_LONGEST_HOST = 300  # so that a placeholder is never too long to be a policy's URL


def keep_routing(before: Mapping[str, Any], document: Mapping[str, Any]) -> dict[str, Any]:
    """What `document` makes of the policy `before`. Routing that it leaves out stays, and None removes it."""
    kept = {name: before[name] for name in ROUTING if name in before and name not in document}
    return {
        name: value for name, value in document.items() if name not in ROUTING or value is not None
    } | kept


def replace_urls(document: Mapping[str, Any], replace: Callable[[str, str], str]) -> dict[str, Any]:
    """`replace` gets each URL's dotted name and the URL."""
    replaced = dict(document)
    for name in _URL_SETTINGS:
        if url := document.get(name):
            replaced[name] = replace(name, url)
    for name in _NAMED_SETTINGS:
        if named := document.get(name):
            replaced[name] = {
                own: entry | {"url": replace(f"{name}.{own}.url", entry["url"])}
                for own, entry in named.items()
            }
    return replaced


def may_hold_secret(url: str) -> bool:
    return re.fullmatch(r"[^/]*//[^/?#@]*/?", url) is None


def is_placeholder(url: str) -> bool:
    """True too for one that has been edited, so that it is refused, and never taken for a real URL."""
    return "(hidden" in unquote(url).lower()


def new_placeholder(url: str) -> str:
    """Its id is random, since a hash would let a reader test guesses."""
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2][:_LONGEST_HOST]
    return f"{parts.scheme}://{host}/(hidden-{secrets.token_hex(4)})"
