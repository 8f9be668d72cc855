"""Which routes are free and which are paid, how much a paid request asks for, and how much its answer reports."""

import contextlib
import io
import math
import re
import wave
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from python_multipart.multipart import parse_options_header

from runguard.checks.base import MAX_COUNT
from runguard.common.bodies.forms import FormError, read_multipart
from runguard.common.bodies.large_bodies import allowance
from runguard.common.bodies.lenient_json import JsonError, as_text, parse_json
from runguard.common.token_estimates import estimate_messages, estimate_text
from runguard.proxy.formats import CHAT, RESPONSES
from runguard.proxy.formats.base import Answer, Format, Json, count_of, name_of, object_of, objects_of
from runguard.wire import Usage

_DEFAULT_COMPLETION_TOKENS = 16
_USUAL_SUMMARY_TOKENS = 2048
# For gpt-image-1 at its largest size. Any other quality, `auto` included, is held as the best.
_IMAGE_TOKENS = {"low": 408, "medium": 1584}
_BEST_IMAGE_TOKENS = 6240
_INPUT_IMAGE_TOKENS = 1000
# These give OpenAI's own estimates: 1.5 cents for a minute of speech, and 0.6 for one of transcription.
_SPOKEN_TOKENS_PER_CHARACTER = 1.4
_HEARD_TOKENS_PER_SECOND = 10
_TRANSCRIBED_TOKENS_PER_SECOND = 4
_COMPRESSED_BYTES_PER_SECOND = 16_000  # 128 kbit/s

_GEMINI_EMBEDDINGS = re.compile(r"models/(.+):(?:embedcontent|batchembedcontents)")
_FREE_METHODS = ("GET", "HEAD", "OPTIONS", "DELETE")
_FREE_POSTS = re.compile(
    r"moderations|conversations(?:/.+)?"
    r"|.+[/:](?:cancel|pause|hangup|count_tokens|input_tokens|counttokens|computetokens)"
)
_RETRIEVALS = {"GET": re.compile(r"responses/([^/]+)"), "POST": re.compile(r"responses/([^/]+)/cancel")}
_WORD = re.compile(r"[a-z_]{1,24}")


@dataclass(slots=True)
class Fields:
    """What a request says, as JSON or as a form with files. The provider is left to reject a bad one."""

    values: Json
    files: list[bytes]

    def count(self, name: str) -> int:
        """0 if it is missing. A form sends its numbers as text."""
        value = self.values.get(name)
        return count_of(int(value) if type(value) is str and value.isdecimal() and len(value) < 13 else value)


def read_fields(content_type: str, body: bytes) -> Fields:
    fields = Fields({}, [])
    kind, options = parse_options_header(content_type)
    if kind.lower() != b"multipart/form-data":
        with contextlib.suppress(JsonError):
            fields.values = object_of(parse_json(body, allowance()))
        return fields
    with contextlib.suppress(FormError):
        for part in read_multipart(body, options.get(b"boundary", b"")):
            if part.is_file:
                fields.files.append(bytes(part.data))
            else:
                fields.values[part.name] = part.data.decode(errors="replace")
    return fields


class Product(ABC):
    # Whether to charge the estimate for a model that has no known price and reports no usage.
    estimates_unknown_models: ClassVar[bool] = True

    @abstractmethod
    def estimate(self, fields: Fields) -> Usage:
        """What is held, and what is charged if the answer reports nothing."""

    @abstractmethod
    def reported(self, answer: Json) -> Usage | None: ...


class Embeddings(Product):
    def estimate(self, fields: Fields) -> Usage:
        return Usage(input_tokens=_prompt_tokens(fields.values.get("input")))

    def reported(self, answer: Json) -> Usage | None:
        total = count_of(object_of(answer.get("usage")).get("total_tokens"))  # all that some providers give
        return _usage_in_format(CHAT, answer) or _unless_empty(Usage(input_tokens=total))


class GeminiEmbeddings(Product):
    def estimate(self, fields: Fields) -> Usage:
        requests = objects_of(fields.values.get("requests")) or [fields.values]
        parts = [
            part for each in requests for part in objects_of(object_of(each.get("content")).get("parts"))
        ]
        return Usage(input_tokens=estimate_messages([part.get("text", {"type": "file"}) for part in parts]))

    def reported(self, answer: Json) -> Usage | None:
        usage = object_of(answer.get("usageMetadata"))
        return _unless_empty(Usage(input_tokens=count_of(usage.get("promptTokenCount"))))


class Completions(Product):
    def estimate(self, fields: Fields) -> Usage:
        prompt = fields.values.get("prompt")
        prompts = len(prompt) if type(prompt) is list and prompt and type(prompt[0]) is not int else 1
        answers = prompts * max(fields.count("n"), fields.count("best_of"), 1)
        output = answers * (fields.count("max_tokens") or _DEFAULT_COMPLETION_TOKENS)
        return Usage(input_tokens=_prompt_tokens(prompt), output_tokens=count_of(output))

    def reported(self, answer: Json) -> Usage | None:
        return _usage_in_format(CHAT, answer)


class Compaction(Product):
    def estimate(self, fields: Fields) -> Usage:
        tokens = estimate_messages([fields.values.get(name) for name in ("instructions", "input")])
        return Usage(input_tokens=tokens, output_tokens=_USUAL_SUMMARY_TOKENS)

    def reported(self, answer: Json) -> Usage | None:
        return response_usage(answer)


class Images(Product):
    estimates_unknown_models = False  # many are sold by the picture

    def estimate(self, fields: Fields) -> Usage:
        values = fields.values
        given = (len(fields.files) + len(objects_of(values.get("images")))) * _INPUT_IMAGE_TOKENS
        each = _IMAGE_TOKENS.get(name_of(values.get("quality")), _BEST_IMAGE_TOKENS)
        drawn = count_of(each * (fields.count("n") or 1))
        return Usage(
            input_tokens=_prompt_tokens(values.get("prompt")) + given,
            output_tokens=drawn,
            details={"input_image_tokens": given, "output_image_tokens": drawn},
        )

    def reported(self, answer: Json) -> Usage | None:
        usage = object_of(answer.get("usage"))
        given, made = (object_of(usage.get(f"{side}_tokens_details")) for side in ("input", "output"))
        drawn = made.get("image_tokens", usage.get("output_tokens"))
        return _tokens(usage, input_image_tokens=given.get("image_tokens"), output_image_tokens=drawn)


class Speech(Product):
    def estimate(self, fields: Fields) -> Usage:
        text = as_text(fields.values.get("input"))
        return Usage(
            input_tokens=estimate_text(text) + _prompt_tokens(fields.values.get("instructions")),
            output_tokens=math.ceil(len(text) * _SPOKEN_TOKENS_PER_CHARACTER),
            details={"input_characters": len(text)},
        )

    def reported(self, answer: Json) -> Usage | None:
        usage = object_of(answer.get("usage"))
        return _tokens(usage, output_audio_tokens=usage.get("output_tokens"))


class Transcription(Product):
    def estimate(self, fields: Fields) -> Usage:
        return _transcription_usage(sum(map(_seconds_of, fields.files)))

    def reported(self, answer: Json) -> Usage | None:
        usage = object_of(answer.get("usage"))
        heard = object_of(usage.get("input_token_details")).get("audio_tokens", usage.get("input_tokens"))
        if tokens := _tokens(usage, input_audio_tokens=heard):
            return tokens
        seconds: Any = usage.get("seconds", answer.get("duration"))
        return (
            _transcription_usage(min(seconds, MAX_COUNT))
            if type(seconds) in (int, float) and seconds > 0
            else None
        )


_PRODUCTS: dict[str, Product] = {
    "embeddings": Embeddings(),
    "completions": Completions(),
    "responses/compact": Compaction(),
    "images/generations": Images(),
    "images/edits": Images(),
    "images/variations": Images(),
    "audio/speech": Speech(),
    "audio/transcriptions": Transcription(),
    "audio/translations": Transcription(),
}


def is_free(method: str, route: str) -> bool:
    return method in _FREE_METHODS or bool(_FREE_POSTS.fullmatch(route))


def product_of(method: str, route: str) -> Product | None:
    if method != "POST":
        return None
    return GeminiEmbeddings() if _GEMINI_EMBEDDINGS.fullmatch(route) else _PRODUCTS.get(route)


def model_in(route: str) -> str:
    found = _GEMINI_EMBEDDINGS.fullmatch(route)
    return found[1] if found else ""


def retrieved_response(method: str, route: str) -> str | None:
    """The id of the stored response that the answer will hold."""
    found = _RETRIEVALS[method].fullmatch(route) if method in _RETRIEVALS else None
    return found[1] if found else None


def name_of_route(method: str, route: str) -> str:
    """Without ids, so that one route has one name: `POST /threads/{id}/runs`."""
    path = re.sub(r"[^/:]+", lambda part: part[0] if _WORD.fullmatch(part[0]) else "{id}", route[:200])
    return f"{method} /{path}"


def response_usage(response: Json) -> Usage | None:
    return _usage_in_format(RESPONSES, response)


def _usage_in_format(shape: Format, document: Json) -> Usage | None:
    """For an answer that states its usage as a conversation's does."""
    answer = Answer()
    shape.read_response(document, answer)
    return _unless_empty(shape.usage(answer))


def _tokens(usage: Json, **details: Any) -> Usage | None:
    return _unless_empty(
        Usage(
            input_tokens=count_of(usage.get("input_tokens")),
            output_tokens=count_of(usage.get("output_tokens")),
            details={unit: count_of(count) for unit, count in details.items()},
        )
    )


def _unless_empty(usage: Usage) -> Usage | None:
    return usage if usage.input_tokens or usage.output_tokens or usage.cost_usd is not None else None


def _seconds_of(audio: bytes) -> float:
    """Exact for WAV, and a guess from the size for any other format."""
    try:
        with wave.open(io.BytesIO(audio)) as sound:
            # A recorder that streams cannot know the length, and writes the largest there is.
            frames = min(sound.getnframes(), len(audio) // (sound.getnchannels() * sound.getsampwidth()))
            return float(frames / sound.getframerate())
    except (wave.Error, EOFError, RuntimeError, ZeroDivisionError):
        return len(audio) / _COMPRESSED_BYTES_PER_SECOND


def _transcription_usage(seconds: float) -> Usage:
    """In seconds and in tokens, since models are priced by either."""
    whole = math.ceil(seconds)
    heard = whole * _HEARD_TOKENS_PER_SECOND
    return Usage(
        input_tokens=heard,
        output_tokens=whole * _TRANSCRIBED_TOKENS_PER_SECOND,
        details={"audio_seconds": whole, "input_audio_seconds": whole, "input_audio_tokens": heard},
    )


def _prompt_tokens(prompt: Any) -> int:
    """Of a text, a list of token ids, or a list of either."""
    if type(prompt) is not list:
        return estimate_text(as_text(prompt))
    if prompt and type(prompt[0]) is int:
        return len(prompt)
    texts = [part for part in prompt if type(part) is not list]
    return estimate_messages(texts) + sum(len(part) for part in prompt if type(part) is list)
