"""How much of a text is new: its shingles, and a fixed-size Bloom filter of those that a run has seen."""

import struct
from zlib import crc32

from msgspec import Struct

from runguard.checks.spiral.fingerprint.text import atoms, fold

READ_WHOLE = 2048  # characters; of a longer text, half as many are read from each end
_END = READ_WHOLE // 2
_MOST_SHINGLES = 64
_BYTES = 2039  # a prime, so that every bit of a hash affects the slot
_CAPACITY = 1500  # parts; a full filter has about 5% false positives
# Three bits of one byte for each part, so that a part costs one look-up.
_MASKS = ([byte for byte in range(256) if byte.bit_count() == 3] * 5)[:256]
_to_bytes = struct.Struct("<I").pack


def shingles(text: str, most: int = _MOST_SHINGLES) -> list[int]:
    """A 32-bit hash of each run of three words, in any script. A shorter text is one shingle.

    Only the `most` lowest are kept, so that texts which are alike keep the same sample.
    """
    if len(text) > READ_WHOLE:
        text = f"{text[:_END]} {text[-_END:]}"
    words = atoms(fold(text.encode(errors="ignore")))
    if len(words) < 3:
        return [crc32(b" ".join(words))] if words else []
    return sorted(set(map(crc32, words[2:], map(crc32, words[1:], map(crc32, words)))))[:most]


class Seen(Struct, array_like=True, gc=False):
    bits: bytearray = bytearray()
    count: int = 0

    def novelty(self, text: str) -> float:
        """Remember a text, and return the share of its shingles that are new: 0 if it has no words."""
        return self.share_new(shingles(text))

    def share_new(self, sample: list[int]) -> float:
        # The lowest hashes share their top bits, which choose the mask, so hash them again.
        return self.learn([*map(_to_bytes, sample)]) / len(sample) if sample else 0.0

    def knows(self, part: bytes) -> bool:
        code = crc32(part)
        mask = _MASKS[code >> 24]
        return bool(self.bits) and self.bits[code % _BYTES] & mask == mask

    def learn(self, parts: list[bytes]) -> int:
        """Remember these parts, and count those that are new."""
        return len(self.sift(parts))

    def sift(self, parts: list[bytes]) -> list[bytes]:
        """Remember these parts, and return those that are new."""
        if not self.bits or self.count > _CAPACITY:
            self.bits, self.count = bytearray(_BYTES), 0  # after a reset, everything counts as new
        bits, new = self.bits, []
        for part in parts:
            code = crc32(part)
            slot, mask = code % _BYTES, _MASKS[code >> 24]
            if bits[slot] & mask != mask:
                bits[slot] |= mask
                new.append(part)
        self.count += len(new)
        return new
