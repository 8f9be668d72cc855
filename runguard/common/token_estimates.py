"""Token estimates for text in any script, with no tokenizer."""

import re
from collections.abc import Iterator
from typing import Any

from runguard.common.bodies.lenient_json import as_text

TOKENS_PER_WORD = 1.3
_LONGEST_WORD = 24  # anything longer is code, a URL or encoded data
_CHARACTERS_PER_TOKEN = 4
_TOKENS_PER_ATTACHMENT = 1000
_READ_WHOLE_UP_TO = 400_000
_SAMPLES = 40
_WINDOW = 1 << 18  # characters for one search
_OVERLAP = 128  # two lines of base64

# Thai, Lao, Tibetan, Burmese, Khmer, kana and Han put no spaces between words: a token a character.
_UNSPACED = re.compile(r"[\u0e00-\u109f\u1780-\u17ff\u3001-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uffef]+")
_ATTACHMENT_TYPES = (
    "audio",
    "base64",
    "computer_screenshot",
    "file",
    "image",
    "image_generation_call",
    "image_url",
    "input_audio",
    "input_file",
    "input_image",
    "output_audio",
    "video",
    "video_url",
)
_ATTACHMENT_FIELDS = frozenset({"inlineData", "inline_data", "fileData", "file_data", "b64_json"})
_NOT_CONTENT = frozenset(
    {"role", "type", "id", "call_id", "tool_call_id", "tool_use_id", "signature", "encrypted_content"}
    | {"thoughtSignature", "thought_signature"}
)

# Shorter base64 counts as text, which comes to less than an attachment.
_SHORTEST_ATTACHMENT = _TOKENS_PER_ATTACHMENT * _CHARACTERS_PER_TOKEN
_BASE64 = r"[A-Za-z0-9+/_\\-]"  # either alphabet, and JSON's escapes of slashes and line ends
_ENCODED = re.compile(rf"(?<!{_BASE64})(?:{_BASE64}{{60,}}+(?:\r?\n)?|(?!))++")
_MAY_BE_ENCODED = re.compile(rf"{_BASE64}{{60}}|{_BASE64}*+[\r\n]++{_BASE64}{{60}}")
_MIXED = re.compile(r"(?=[^A-Z]*+[A-Z])(?=[^a-z]*+[a-z])(?=\D*+\d)")


def estimate_text(text: str) -> int:
    """Long base64, such as a data URL or a screenshot in a tool's result, counts as an attachment."""
    short, tokens, position = [], 0, 0
    for start, end in [*_base64_spans(text), (len(text), len(text))]:
        if start - position > _READ_WHOLE_UP_TO:
            tokens += _estimate_by_samples(text, position, start)
        else:
            short.append(text[position:start])
        tokens += _TOKENS_PER_ATTACHMENT if end > start else 0
        position = end
    rest = " ".join(short)
    return tokens + _estimate_by_samples(rest, 0, len(rest))


def estimate_messages(messages: Any) -> int:
    """The size of a conversation in any provider's shape. An attachment counts as a flat amount."""
    texts: list[str] = []
    tokens = 0
    unread = [messages]
    while unread:
        value = unread.pop()
        if isinstance(value, str) and len(value) > _READ_WHOLE_UP_TO:
            tokens += estimate_text(value)  # joining would copy it
        elif isinstance(value, str):
            texts.append(value)
        elif isinstance(value, list):
            unread.extend(value)
        elif not isinstance(value, dict):
            texts.append(as_text(value))
        elif value.get("type") in _ATTACHMENT_TYPES or any(map(value.get, _ATTACHMENT_FIELDS)):
            tokens += _TOKENS_PER_ATTACHMENT
        else:
            unread.extend(item for key, item in value.items() if key not in _NOT_CONTENT)
    return estimate_text(" ".join(texts)) + tokens


def _base64_spans(text: str) -> Iterator[tuple[int, int]]:
    # Probing a few places spares ordinary text a search of every character.
    step = _SHORTEST_ATTACHMENT // 2
    if len(text) < _SHORTEST_ATTACHMENT or not any(
        _MAY_BE_ENCODED.match(text, at, at + step) for at in range(0, len(text), step)
    ):
        return
    for start, end in _encoded_runs(text):
        if end - start >= _SHORTEST_ATTACHMENT and (
            text.endswith("base64,", 0, start) or _MIXED.match(text, start, start + _SHORTEST_ATTACHMENT)
        ):
            yield start, end


def _encoded_runs(text: str) -> Iterator[tuple[int, int]]:
    start = end = 0
    for at in range(0, len(text), _WINDOW):
        for found in _ENCODED.finditer(text[at : at + _WINDOW + _OVERLAP]):
            if at + found.start() > end:
                yield start, end
                start = at + found.start()
            end = max(end, at + found.end())
    yield start, end


def _estimate_by_samples(text: str, start: int, end: int) -> int:
    if (length := end - start) > _READ_WHOLE_UP_TO:
        size = _READ_WHOLE_UP_TO // _SAMPLES
        sample = "".join(text[at : min(at + size, end)] for at in range(start, end, length // _SAMPLES))
        return round(_estimate(sample) * length / len(sample))
    return round(_estimate(text[start:end]))


def _estimate(text: str) -> float:
    unspaced = 0
    if not text.isascii():
        spaced, stretches = _UNSPACED.subn(" ", text)
        unspaced = len(text) - len(spaced) + stretches
        text = spaced
    words = text.split()
    blobs = [length for length in map(len, words) if length > _LONGEST_WORD]
    return (len(words) - len(blobs)) * TOKENS_PER_WORD + sum(blobs) / _CHARACTERS_PER_TOKEN + unspaced
