"""What a request says, whether it is JSON or a form with files. The provider is left to reject a bad one."""

import contextlib
import io
import wave
from dataclasses import dataclass

from python_multipart import FormParser
from python_multipart.multipart import Field, File, parse_options_header

from runguard.conversation.formats.base import Json, count_of, object_of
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
            fields.values = object_of(parse_json(body))
        return fields

    def on_field(field: Field) -> None:
        name, value = (
            part.decode(errors="replace") for part in (field.field_name or b"", field.value or b"")
        )
        fields.values[name] = value

    def on_file(file: File) -> None:
        file.file_object.seek(0)
        fields.files.append(file.file_object.read())

    with contextlib.suppress(ValueError):
        parser = FormParser(
            "multipart/form-data",
            on_field,
            on_file,
            boundary=options.get(b"boundary"),
            config={"MAX_MEMORY_FILE_SIZE": len(body)},
        )
        parser.write(body)
        parser.finalize()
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
