"""Masks secrets, known by their name, their place or their shape, and makes short previews."""

import re
from functools import reduce
from operator import or_
from typing import Any
from urllib.parse import quote, unquote_plus

from xxhash import xxh32_hexdigest

from runguard.common.masking.named_values import NAME_CUE, NAME_HINT, is_secret_name, mask_named
from runguard.common.masking.personal_numbers import NUMBER_CUE, mask_numbers
from runguard.common.masking.shapes import SHORTEST_SHAPE, has_shape, mask_shapes
from runguard.common.masking.spans import MASK
from runguard.common.masking.typed_passwords import TYPED_CUE, mask_typed
from runguard.common.masking.url_passwords import mask_logins

__all__ = ["MASK", "PREVIEW_CHARACTERS", "mask", "mask_name", "mask_within", "preview"]

PREVIEW_CHARACTERS = 300
# Masking sees past the cut, so that a secret which straddles it is still recognised.
_MASKED_CHARACTERS = PREVIEW_CHARACTERS + 100
_REST_OF_WORD = re.compile(r'[^\s"]{0,4096}(?: \d{1,6}){0,8}')  # or of a number in groups
_PERCENT_ENCODED = re.compile(r"(?<![\w.~+*%-])[\w.~+*-]*+%[0-9A-Fa-f]{2}[\w.~+*%-]*+")
_MOST_ENCODINGS = 3
# A rule can apply only to a text in which some word has its cue.
_NAMED, _TYPED, _NUMBER, _SHAPE = 1, 2, 4, 8
_CUES = ((_NAMED, re.compile(NAME_CUE)), (_TYPED, re.compile(TYPED_CUE)), (_NUMBER, re.compile(NUMBER_CUE)))
# Each branch starts with a literal, which keeps the search quick.
_ANY_CUE = re.compile(f"{NAME_HINT}|{TYPED_CUE}|{NUMBER_CUE}")
_REMEMBERED_WORDS = 50_000
_LONGEST_REMEMBERED = 64


class _Rules(dict[str, int]):
    """The rules that each word calls for. Most words recur and call for none, so ordinary text meets few patterns."""

    def __missing__(self, word: str) -> int:
        rules = _SHAPE if len(word) >= SHORTEST_SHAPE and has_shape(word) else 0
        bare = word.rstrip("\\")  # the escape of a quote after it
        lowered = bare if len(bare) == 2 and bare[0] == "-" else bare.lower()  # grep's -A is not -a
        if _ANY_CUE.search(lowered):
            rules += sum(rule for rule, cue in _CUES if cue.search(lowered))
        if len(word) <= _LONGEST_REMEMBERED:
            if len(self) >= _REMEMBERED_WORDS:
                self.clear()
            self[word] = rules
        return rules


_rules_for = _Rules().__getitem__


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
    if "&quot;" in text and (shown := mask(unescaped := text.replace("&quot;", '"'), encodings)) != unescaped:
        return shown
    words = text.replace('"', " ").replace("'", " ").replace("\\n", " ").split()
    rules = reduce(or_, filter(None, map(_rules_for, words)), 0)
    text = mask_logins(text)
    if rules & _NAMED:
        text = mask_named(text)
    if encodings and "%" in text:
        text = _PERCENT_ENCODED.sub(lambda encoded: _mask_encoded(encoded[0], encodings - 1), text)
    text = mask_numbers(text, bool(rules & _NUMBER))
    if rules & _TYPED:
        text = mask_typed(text)
    return mask_shapes(text) if rules & _SHAPE else text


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
