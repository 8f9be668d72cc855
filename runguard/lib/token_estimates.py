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
_ATTACHMENT_TYPES = ("image", "image_url", "input_image", "input_audio", "input_file", "file")
_NOT_CONTENT = frozenset(
    {"role", "type", "id", "call_id", "tool_call_id", "tool_use_id", "signature", "encrypted_content"}
)


def estimate_text(text: str) -> int:
    if len(text) > _READ_WHOLE_UP_TO:
        size = _READ_WHOLE_UP_TO // _SAMPLES
        sample = "".join(text[at : at + size] for at in range(0, len(text), len(text) // _SAMPLES))
        return round(_estimate(sample) * len(text) / len(sample))
    return round(_estimate(text))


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
        elif value.get("type") in _ATTACHMENT_TYPES or value.get("type") == "base64":
            attachments += 1
        else:
            unread.extend(item for key, item in value.items() if key not in _NOT_CONTENT)
    return estimate_text(" ".join(texts)) + attachments * _TOKENS_PER_ATTACHMENT


def _estimate(text: str) -> float:
    unspaced = 0
    if not text.isascii():
        spaced, stretches = _UNSPACED.subn(" ", text)
        unspaced = len(text) - len(spaced) + stretches
        text = spaced
    words = text.split()
    blobs = [length for length in map(len, words) if length > _LONGEST_WORD]
    return (len(words) - len(blobs)) * TOKENS_PER_WORD + sum(blobs) / _CHARACTERS_PER_TOKEN + unspaced
