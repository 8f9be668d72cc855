"""Folding, splitting and hashing text in any script. Hashes are the same in every process."""

import re
import unicodedata
from array import array
from binascii import crc_hqx
from functools import lru_cache
from itertools import repeat
from sys import byteorder

from xxhash import xxh3_64_intdigest

TOP_BIT = 1 << 31
SPACE, QUESTION_MARK = b" ?"  # as numbers, which `in` finds in bytes several times faster
_ONES = repeat(1)
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u30a0-\u30ff"  # Thai, Lao, Burmese, Khmer, katakana
_HAN = "\u3400-\u9fff"
_HIRAGANA = "\u3040-\u309f"
_PAIRED = re.compile(f"[{_UNSPACED}]+|[{_HIRAGANA}]+")
_PIECE = re.compile(f"[〇一二三四五六七八九十百千万]+|[{_HAN}]|[^\\s{_HAN}、。「」『』【】《》«»“”‘’¿¡،؟।…]+")
_SENTENCE_MARKS = bytes.maketrans(b",;?!\"'`()[]{}", b" " * 13)
_ALL_MARKS = bytes(byte if byte > 127 or chr(byte).isalnum() else 32 for byte in range(256))
_SUFFIX = re.compile(rb"(?<=...)(?:ations?|ments?|ing|ed|i?es|e|s|y)$")
_ENDINGS = (b"e", b"s", b"y", b"ed", b"ing", b"ation", b"ment")  # a quick test for the above
_AFFIX = re.compile(
    r"^(?:ال|لل)(?=...)|(?<=...)(?:[ое]го|[ое]му?|[ая]ми?|[ая]х|ов|[иа]ть|й?к?[аеиоуыэюяйь]+)$"
    r"|(?<=..)(?:에서|까지|부터|으로|[은는을를의에])$"
)
_FILLER = frozenset(
    """a an the of in for to and or with about at by is are was be do does can could should i me my we you it
    this that how what which please kindly just now again really actually also some any ok okay try
    on info information details
    el la los las de del en para por un una que cómo le les des du pour et comment der die das ein für und wie
    в на для и о по с как что пожалуйста في من على عن ما هي هو كيف
    的 了 呢 吗 啊 吧 呀 请 问 の は を が に で と か""".encode().split()
)


def digest(data: bytes) -> int:
    """A 32-bit hash with its top bit set: never 0, and always four bytes when packed."""
    return xxh3_64_intdigest(data) >> 32 | TOP_BIT


def fold(data: bytes) -> bytes:
    """Normalise letter case and character width."""
    if data.isascii():
        return data.lower()
    return unicodedata.normalize("NFKC", data.decode(errors="ignore")).casefold().encode()


def words(folded: bytes) -> list[bytes]:
    """Split into words. A path, a flag or an operator stays one word."""
    return _split((folded.translate(_SENTENCE_MARKS) + b" ").replace(b". ", b" ").replace(b": ", b" "))


def atoms(folded: bytes) -> list[bytes]:
    """Runs of letters and digits."""
    bare = folded.translate(_ALL_MARKS)
    return bare.split() if bare.isascii() else _split(bare)


def without_marks(folded: bytes) -> bytes:
    return folded.translate(_ALL_MARKS)


def _split(data: bytes) -> list[bytes]:
    if data.isascii():
        return data.split()
    # Scripts without spaces have no word boundaries: take each Han character, and pairs of other letters.
    text = data.decode(errors="ignore")
    if _PAIRED.search(text):
        text = _PAIRED.sub(lambda run: f" {' '.join(map(str.__add__, run[0], run[0][1:])) or run[0]} ", text)
    return " ".join(_PIECE.findall(text)).encode().split()


@lru_cache(maxsize=8192)
def stem_code(word: bytes) -> bytes:
    """A packed 16-bit code shared by the forms of one word, or nothing for filler."""
    if word in _FILLER:
        return b""
    if word.isalpha():
        if word.endswith(_ENDINGS):
            word = _SUFFIX.sub(b"", word)
    elif not word.isascii():
        word = _AFFIX.sub("", word.decode(errors="ignore")).encode()
    return (crc_hqx(word, 1) or 1).to_bytes(2, byteorder)


def codes(parts: list[bytes]) -> list[int]:
    """A 16-bit code for each part, without stemming."""
    return [*map(crc_hqx, parts, _ONES)]


def pack(numbers: list[int]) -> bytes:
    return array("H", numbers).tobytes()


def unpack(packed: bytes) -> list[int]:
    return array("H", packed).tolist()
