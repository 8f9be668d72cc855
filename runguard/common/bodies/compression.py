"""Decodes a compressed body in small pieces, so that its reader can stop at a limit."""

import sys
import zlib
from collections.abc import Callable, Generator, Iterator
from functools import partial

import brotli

from runguard.common.bodies.large_bodies import SLICE

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_MOST_FRAMES = 4096  # an empty one takes time, and brings the size no nearer its limit
_FED_BYTES = 16 << 10  # a decoder copies what it has been given and has not used

# Yields the pieces of the frame at the start of the data, and returns that frame's length.
_Frame = Generator[bytes, None, int]


class DamagedError(ValueError):
    """The data is not what its encoding says."""


def pieces(data: bytes, encoding: str) -> Iterator[bytes]:
    """Raises DamagedError. gzip and zstd allow one frame after another."""
    rest = memoryview(data)
    for _ in range(_MOST_FRAMES):
        try:
            rest = rest[(yield from DECODERS[encoding](rest)) :]
        except (zlib.error, zstd.ZstdError, brotli.error):
            raise DamagedError("it is damaged, or in another format") from None
        if not rest:
            return
    raise DamagedError(f"it has more than {_MOST_FRAMES:,} frames")


def _portions(data: memoryview) -> Iterator[tuple[memoryview, int]]:
    """Each with where it ends. A decoder that asks for one more has not found its frame's end."""
    for start in range(0, len(data), _FED_BYTES):
        yield data[start : start + _FED_BYTES], min(start + _FED_BYTES, len(data))
    raise DamagedError("it is cut short")


def _zlib(window_bits: int, data: memoryview) -> _Frame:
    decoder, portions = zlib.decompressobj(window_bits), _portions(data)
    while not decoder.eof:
        portion, end = next(portions)
        yield (piece := decoder.decompress(portion, SLICE))
        while len(piece) == SLICE and not decoder.eof:
            yield (piece := decoder.decompress(decoder.unconsumed_tail, SLICE))
    return end - len(decoder.unused_data)


def _zstd(data: memoryview) -> _Frame:
    decoder, portions = zstd.ZstdDecompressor(), _portions(data)
    while not decoder.eof:
        portion, end = next(portions)
        yield decoder.decompress(portion, SLICE)
        while not (decoder.needs_input or decoder.eof):
            yield decoder.decompress(b"", SLICE)
    return end - len(decoder.unused_data)


def _brotli(data: memoryview) -> _Frame:
    decoder, portions = brotli.Decompressor(), _portions(data)
    while not decoder.is_finished():
        portion, end = next(portions)
        yield (piece := decoder.process(portion, output_buffer_limit=SLICE))
        while (piece or not decoder.can_accept_more_data()) and not decoder.is_finished():
            yield (piece := decoder.process(b"", output_buffer_limit=SLICE))
    return end


DECODERS: dict[str, Callable[[memoryview], _Frame]] = {
    "gzip": partial(_zlib, 16 + zlib.MAX_WBITS),
    "deflate": partial(_zlib, zlib.MAX_WBITS),
    "zstd": _zstd,
    "br": _brotli,
}
