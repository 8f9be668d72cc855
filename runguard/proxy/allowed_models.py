"""Holds a request to the policy's `allowed_models`: every model that it names, wherever it names one."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import translate
from functools import lru_cache
from typing import Any

from runguard.common.bodies.lenient_json import as_text

_LONGEST_NAME = 256
_MOST_MODELS = 1000
_SHOWN_PATTERNS = 10
# Routers take a list to fall back on, and Gemini takes an agent in a model's place.
_NAMING = ("model", "models", "agent", "fallbacks", "context_window_fallbacks", "content_policy_fallbacks")
# Where a part of the request has a model of its own: a hosted tool, an item of a batch, a router's options.
_HOLDING = (
    *("tools", "requests", "params", "session", "batch", "extra_body", "generatecontentrequest"),
    *("provideroptions", "gateway", "plugins"),
)
_IN_PATH = re.compile(r"(?:^|/)models/(?!$|count-tokens:)(.+?)(?:/operations(?:/.*)?)?$", re.IGNORECASE)


def model_in_path(route: str) -> str:
    """For a route that describes a model, or one of its operations."""
    found = _IN_PATH.search(route[: _LONGEST_NAME * 4])
    return found[1] if found else ""


def models_in(names: Iterable[str], get: Callable[[str], Any]) -> list[str]:
    """In a body with these fields. Some servers read a field's name in any letter case."""
    fields = {name: get(name) for name in names if name.lower() in _NAMING or name.lower() in _HOLDING}
    return list(dict.fromkeys(_named(fields)))


def has_main_model(get: Callable[[str], Any]) -> bool:
    """Without one the provider picks a default, whatever a tool or a fallback names."""
    return any(map(get, ("model", "models", "agent", "requests", "session.model")))


def refusal(patterns: Sequence[str], models: Sequence[str], lacks_model: bool) -> str | None:
    """Why the request may not go; None if it may."""
    allowed = _matcher(tuple(patterns))
    if len(models) > _MOST_MODELS:
        problem = f"This request names more than {_MOST_MODELS:,} models."
    elif other := next((model for model in models if not allowed(model)), None):
        problem = f'The model "{other[:80]}" is not allowed for this app.'
    elif lacks_model:
        problem = "This request names no model, so RunGuard cannot tell that it would use an allowed one."
    else:
        return None
    shown = ", ".join(patterns[:_SHOWN_PATTERNS]) + (", …" if len(patterns) > _SHOWN_PATTERNS else "")
    return f"{problem} Name one that matches the policy's allowed_models: {shown}."


@lru_cache(maxsize=256)
def _matcher(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    """Only `*` is special, since names such as sonnet[1m] have brackets."""
    globs = (re.sub(r"[\[?]", r"[\g<0>]", _plain(pattern)) for pattern in patterns)
    match = re.compile("|".join(map(translate, globs))).match
    return lambda model: len(model) <= _LONGEST_NAME and match(_plain(model)) is not None


def _plain(name: str) -> str:
    return name.strip().lower().removeprefix("models/")  # Gemini takes both forms


def _named(fields: dict[str, Any]) -> Iterator[str]:
    unread: list[tuple[Any, bool]] = [(fields, False)]  # with whether a text there is a model
    while unread:
        value, is_model = unread.pop()
        if isinstance(value, list):
            unread += ((item, is_model) for item in value)
        elif isinstance(value, dict):
            # A fallback is a request with a `model`, or a map from one model to others.
            is_map = is_model and "model" not in value
            for name, inner in value.items():
                if is_map or name.lower() in _NAMING:
                    unread.append((inner, True))
                elif name.lower() in _HOLDING:
                    unread.append((inner, False))
        elif is_model and value not in (None, ""):
            # LiteLLM asks each model of a list with commas.
            yield from (part or "," for part in as_text(value).split(",", _MOST_MODELS))
