"""What a request says, whether it is JSON or a form with files. The provider is left to reject a bad one."""

import contextlib
import io
import wave
from dataclasses import dataclass

from python_multipart.multipart import parse_options_header

from runguard.conversation.formats.base import Json, count_of, object_of
from runguard.lib.forms import FormError, read_multipart
from runguard.lib.large_bodies import allowance
from runguard.lib.lenient_json import JsonError, parse_json

_COMPRESSED_BYTES_PER_SECOND = 16_000  # 128 kbit/s


@dataclass(slots=True)
class Fields:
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


def seconds_of(audio: bytes) -> float:
    """Exact for WAV, and a guess from the size for any other format."""
    try:
        with wave.open(io.BytesIO(audio)) as sound:
            # A recorder that streams cannot know the length, and writes the largest there is.
            frames = min(sound.getnframes(), len(audio) // (sound.getnchannels() * sound.getsampwidth()))
            return float(frames / sound.getframerate())
    except (wave.Error, EOFError, RuntimeError, ZeroDivisionError):
        return len(audio) / _COMPRESSED_BYTES_PER_SECOND
