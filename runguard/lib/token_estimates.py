"""Token estimates for text in any script, with no tokenizer."""

import re
from typing import Any

from runguard.lib.lenient_json import as_text

TOKENS_PER_WORD = 1.3
_LONGEST_WORD = 24  # anything longer is code, a URL or encoded data
_CHARACTERS_PER_TOKEN = 4
_TOKENS_PER_ATTACHMENT = 1000
_READ_WHOLE_UP_TO = 400_000
_SAMPLES = 40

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
_ENCODED = re.compile(rf"(?<!{_BASE64})(?:{_BASE64}{{60,}}+(?:\r?\n)?)++")
_MAY_BE_ENCODED = re.compile(rf"{_BASE64}{{60}}|{_BASE64}*+[\r\n]++{_BASE64}{{60}}")
_MIXED = re.compile(r"(?=[^A-Z]*+[A-Z])(?=[^a-z]*+[a-z])(?=\D*+\d)")


def estimate_text(text: str) -> int:
    """Long base64, such as a data URL or a screenshot in a tool's result, counts as an attachment."""
    text, attachments = _without_base64(text)
    return _estimate_by_samples(text) + attachments * _TOKENS_PER_ATTACHMENT


def estimate_messages(messages: Any) -> int:
    """The size of a conversation in any provider's shape. An attachment counts as a flat amount."""
    texts: list[str] = []
    attachments = 0
    unread = [messages]
    while unread:
        value = unread.pop()
        if isinstance(value, str):
            texts.append(value)
        elif isinstance(value, list):
            unread.extend(value)
        elif not isinstance(value, dict):
            texts.append(as_text(value))
        elif value.get("type") in _ATTACHMENT_TYPES or any(map(value.get, _ATTACHMENT_FIELDS)):
            attachments += 1
        else:
            unread.extend(item for key, item in value.items() if key not in _NOT_CONTENT)
    return estimate_text(" ".join(texts)) + attachments * _TOKENS_PER_ATTACHMENT


def _without_base64(text: str) -> tuple[str, int]:
    # Probing a few places spares ordinary text a search of every character.
    probes = range(0, len(text), _SHORTEST_ATTACHMENT // 2)
    if len(text) < _SHORTEST_ATTACHMENT or not any(_MAY_BE_ENCODED.match(text, at) for at in probes):
        return text, 0
    kept, position = [], 0
    for found in _ENCODED.finditer(text):
        start, end = found.span()
        if end - start >= _SHORTEST_ATTACHMENT and (
            text.endswith("base64,", 0, start) or _MIXED.match(text, start, start + _SHORTEST_ATTACHMENT)
        ):
            kept.append(text[position:start])
            position = end
    return " ".join([*kept, text[position:]]), len(kept)


def _estimate_by_samples(text: str) -> int:
    if len(text) > _READ_WHOLE_UP_TO:
        size = _READ_WHOLE_UP_TO // _SAMPLES
        sample = "".join(text[at : at + size] for at in range(0, len(text), len(text) // _SAMPLES))
        return round(_estimate(sample) * len(text) / len(sample))
    return round(_estimate(text))


def _estimate(text: str) -> float:
    unspaced = 0
    if not text.isascii():
        spaced, stretches = _UNSPACED.subn(" ", text)
        unspaced = len(text) - len(spaced) + stretches
        text = spaced
    words = text.split()
    blobs = [length for length in map(len, words) if length > _LONGEST_WORD]
    return (len(words) - len(blobs)) * TOKENS_PER_WORD + sum(blobs) / _CHARACTERS_PER_TOKEN + unspaced
