"""Masks secrets, known by their name, their place or their shape, and makes short previews."""

import re
from typing import Any
from urllib.parse import quote, unquote_plus

from xxhash import xxh32_hexdigest

from runguard.common.masking.named_values import is_secret_name, mask_named
from runguard.common.masking.personal_numbers import mask_numbers
from runguard.common.masking.shapes import mask_shapes
from runguard.common.masking.spans import MASK
from runguard.common.masking.typed_passwords import mask_typed
from runguard.common.masking.url_passwords import mask_logins

__all__ = ["MASK", "PREVIEW_CHARACTERS", "mask", "mask_name", "mask_within", "preview"]

PREVIEW_CHARACTERS = 300
# Masking sees past the cut, so that a secret which straddles it is still recognised.
_MASKED_CHARACTERS = PREVIEW_CHARACTERS + 100
_REST_OF_WORD = re.compile(r'[^\s"]{0,4096}(?: \d{1,6}){0,8}')  # or of a number in groups
_PERCENT_ENCODED = re.compile(r"(?<![\w.~+*%-])[\w.~+*-]*+%[0-9A-Fa-f]{2}[\w.~+*%-]*+")
_MOST_ENCODINGS = 3


def preview(text: str) -> str:
    seen = text[:_MASKED_CHARACTERS]
    shown = mask(seen)
    is_cut = len(text) > _MASKED_CHARACTERS
    # Masking can shorten the text, and a URL's password shows only at its "@", so read to the word's end.
    if is_cut and (shown != seen or (":" in seen and "://" in seen.rpartition(" ")[2])):
        rest = _REST_OF_WORD.match(text, _MASKED_CHARACTERS)
        if rest and rest[0]:
            shown = mask(mask_named(mask_logins(seen + rest[0]))[: 2 * _MASKED_CHARACTERS])
    return shown[:PREVIEW_CHARACTERS] + "…" if is_cut or len(shown) > PREVIEW_CHARACTERS else shown


def mask(text: str, encodings: int = _MOST_ENCODINGS) -> str:
    text = mask_named(mask_logins(text))
    if encodings and "%" in text:
        text = _PERCENT_ENCODED.sub(lambda found: _mask_encoded(found[0], encodings - 1), text)
    return mask_shapes(mask_typed(mask_numbers(text)))


def mask_name(name: str) -> str:
    """Some flows name a tool or a worker after its URL or its command. Other names, such as token:refresh, stay."""
    if "=" not in name and "://" not in name:
        return name
    named = mask_named(mask_logins(name))
    shown = mask(named)
    # The checks compare names, and what only looks like a secret may be all that tells two tools apart.
    return named if shown == named else f"{shown} #{xxh32_hexdigest(named.encode(errors='replace'))[:6]}"


def mask_within(value: Any) -> Any:
    """A JSON value with its texts masked, and whatever stands under a secret name."""
    if isinstance(value, dict):
        return {name: MASK if is_secret_name(str(name)) else mask_within(value[name]) for name in value}
    if isinstance(value, list | tuple):
        return [mask_within(item) for item in value]
    return mask(value) if isinstance(value, str) else value


def _mask_encoded(encoded: str, encodings: int) -> str:
    decoded = unquote_plus(encoded)
    shown = mask(decoded, encodings)
    return encoded if shown == decoded else quote(shown, safe="[]", errors="replace")
