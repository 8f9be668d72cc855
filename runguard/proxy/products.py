"""How much a paid request that carries no conversation asks for, and how much its answer reports."""

import contextlib
import io
import math
import wave
from abc import ABC, abstractmethod
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, ClassVar

from msgspec.structs import replace
from python_multipart.multipart import parse_options_header

from runguard.checks.base import MAX_COUNT
from runguard.common.bodies.forms import FormError, read_multipart
from runguard.common.bodies.large_bodies import allowance
from runguard.common.bodies.lenient_json import JsonError, as_text, parse_json
from runguard.common.token_estimates import estimate_messages, estimate_text
from runguard.proxy.formats import CHAT, MESSAGES, RESPONSES
from runguard.proxy.formats.base import (
    Answer,
    Format,
    Json,
    count_of,
    name_of,
    object_of,
    objects_of,
    usage_details,
)
from runguard.proxy.formats.charges import container_usd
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
_USUAL_INTERACTION_TOKENS = 4096

# For a picture. DALL·E 3 costs as much again for a wide one, and again for `hd`.
_DALL_E_2_USD = {"256x256": "0.016", "512x512": "0.018"}
_DALL_E_3_USD = Decimal("0.04")
# For a second of video.
_SORA_USD, _SORA_LARGE_USD = Decimal("0.1"), Decimal("0.5")
_SORA_PRO_USD = dict.fromkeys(("720x1280", "1280x720"), Decimal("0.3"))
_VEO_USD = {
    "lite": {"720p": "0.05", "1080p": "0.08"},
    "fast": {"720p": "0.1", "1080p": "0.12", "4k": "0.3"},
    "veo": {"720p": "0.4", "4k": "0.6"},
}
_USUAL_SORA_SECONDS, _USUAL_VEO_SECONDS = 4, 8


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
    may_defer: ClassVar[bool] = (
        False  # it can run in the background, and state its usage when it is retrieved
    )

    @abstractmethod
    def estimate(self, fields: Fields) -> Usage:
        """What is held, and what is charged if the answer reports nothing."""

    @abstractmethod
    def reported(self, answer: Json) -> Usage | None: ...

    def has_open_output(self, fields: Fields) -> bool:
        """Whether a model may write, with no limit, far more than the estimate."""
        return False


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


class Interactions(Product):
    """Gemini's."""

    may_defer = True

    def estimate(self, fields: Fields) -> Usage:
        values = fields.values
        return Usage(
            input_tokens=estimate_messages(
                [values.get(name) for name in ("system_instruction", "tools", "input")]
            ),
            output_tokens=self._limit(fields) or _USUAL_INTERACTION_TOKENS,
            service_tier=name_of(values.get("service_tier")) or None,
        )

    def has_open_output(self, fields: Fields) -> bool:
        return not self._limit(fields)

    def _limit(self, fields: Fields) -> int:
        return count_of(object_of(fields.values.get("generation_config")).get("max_output_tokens"))

    def reported(self, answer: Json) -> Usage | None:
        usage = object_of(answer.get("usage"))

        def total(*kinds: str) -> int:
            return sum(count_of(usage.get(f"total_{kind}_tokens")) for kind in kinds)

        def of(side: str, modality: str) -> int:
            rows = objects_of(usage.get(f"{side}_tokens_by_modality"))
            return sum(count_of(row.get("tokens")) for row in rows if row.get("modality") == modality)

        def calls(tool: str) -> int:
            rows = objects_of(usage.get("grounding_tool_count"))
            return sum(count_of(row.get("count")) for row in rows if row.get("type") == tool)

        return _unless_empty(
            Usage(
                input_tokens=total("input", "tool_use"),
                output_tokens=total("output", "thought"),
                cached_input_tokens=total("cached"),
                service_tier=name_of(answer.get("service_tier")) or None,
                details=usage_details(
                    input_audio_tokens=of("input", "audio"),
                    cache_audio_read_tokens=of("cached", "audio"),
                    output_audio_tokens=of("output", "audio"),
                    output_image_tokens=of("output", "image"),
                    output_video_tokens=of("output", "video"),
                    web_searches=calls("google_search"),
                    maps_searches=calls("google_maps"),
                ),
            )
        )


class Decisions(Product):
    """OpenAI's and Gemini's, which share a route."""

    def estimate(self, fields: Fields) -> Usage:
        return Usage(
            input_tokens=estimate_messages([fields.values.get("input"), fields.values.get("questions")])
        )

    def reported(self, answer: Json) -> Usage | None:
        usage = response_usage(answer)
        # OpenAI bills a model less here than elsewhere, and the price list files that as a provider.
        return replace(usage, provider="openai-decisions") if usage else Interactions().reported(answer)


class Containers(Product):
    def estimate(self, fields: Fields) -> Usage:
        return Usage(container_usd(name_of(fields.values.get("memory_limit"))))

    def reported(self, answer: Json) -> Usage | None:
        return None


class Sora(Product):
    def estimate(self, fields: Fields) -> Usage:
        values = fields.values
        if name_of(values.get("model") or "sora-2").lower().startswith("sora-2-pro"):
            each = _SORA_PRO_USD.get(name_of(values.get("size") or "720x1280"), _SORA_LARGE_USD)
        else:
            each = _SORA_USD
        return Usage(each * (fields.count("seconds") or _USUAL_SORA_SECONDS))

    def reported(self, answer: Json) -> Usage | None:
        """A remix or an edit takes its model and its length from the first video."""
        return self.estimate(Fields(answer, [])) if answer.get("seconds") else None


class Veo(Product):
    def __init__(self, model: str) -> None:
        self._model = model

    def estimate(self, fields: Fields) -> Usage:
        asked = Fields(object_of(fields.values.get("parameters")), [])
        prices = next(prices for word, prices in _VEO_USD.items() if word in self._model)
        each = Decimal(prices.get(name_of(asked.values.get("resolution")).lower(), prices["720p"]))
        seconds = asked.count("durationSeconds") or _USUAL_VEO_SECONDS
        return Usage(each * seconds * (asked.count("sampleCount") or 1))

    def reported(self, answer: Json) -> Usage | None:
        return None


class Images(Product):
    estimates_unknown_models = False  # many are sold by the picture

    def estimate(self, fields: Fields) -> Usage:
        values = fields.values
        if (each_usd := _picture_usd(values)) is not None:
            return Usage(each_usd * (fields.count("n") or 1))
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


def response_usage(response: Json) -> Usage | None:
    return _usage_in_format(RESPONSES, response)


def any_usage(answer: Json) -> Usage | None:
    """Of a route that is not known, if its answer counts tokens or states a cost as a known one does."""
    return _usage_in_format(MESSAGES if answer.get("type") == "message" else CHAT, answer) or stored_usage(
        answer
    )


def stored_usage(answer: Json) -> Usage | None:
    """Of one of OpenAI's responses or Gemini's interactions."""
    return response_usage(answer) or Interactions().reported(answer)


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


def _picture_usd(values: Json) -> Decimal | None:
    """DALL·E is sold by the picture, and reports no usage."""
    model, size = name_of(values.get("model")).lower(), name_of(values.get("size")).lower() or "1024x1024"
    if model == "dall-e-2":
        return Decimal(_DALL_E_2_USD.get(size, "0.02"))
    if model == "dall-e-3":
        return _DALL_E_3_USD * (1 + (size != "1024x1024") + (name_of(values.get("quality")).lower() == "hd"))
    return None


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
