"""A fixed-size Bloom filter of the content that a run has seen."""

from zlib import crc32

from msgspec import Struct

_BYTES = 2039  # a prime, so that every bit of a hash affects the slot
_CAPACITY = 1500  # parts; a full filter has about 5% false positives
# Three bits of one byte for each part, so that a part costs one look-up.
_MASKS = ([byte for byte in range(256) if byte.bit_count() == 3] * 5)[:256]


class Seen(Struct, array_like=True, gc=False):
    bits: bytearray = bytearray()
    count: int = 0

    def learn(self, parts: list[bytes]) -> int:
        """Remember these parts, and count those that are new."""
        if not self.bits or self.count > _CAPACITY:
            self.bits, self.count = bytearray(_BYTES), 0  # after a reset, everything counts as new
        bits, new = self.bits, 0
        for code in map(crc32, parts):
            slot, mask = code % _BYTES, _MASKS[code >> 24]
            if bits[slot] & mask != mask:
                bits[slot] |= mask
                new += 1
        self.count += new
        return new
