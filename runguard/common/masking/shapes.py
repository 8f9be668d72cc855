"""Words that look like a credential, whatever stands around them: random keys, and passwords that people make up."""

import re
from collections.abc import Iterator
from functools import lru_cache

from runguard.common.masking.spans import Span, hide

# A run is what may be one secret. Quotes, brackets, commas, colons and spaces end it.
_RUN = re.compile(r"[A-Za-z0-9_+/=.~!@#$%^&*?-]{8,}+")
_ESCAPE = re.compile(
    r"\\(?:[nrt]|u[0-9a-f]{4}|x[0-9a-f]{2})|&#?\w{2,5};"
    r"|%[0-357][0-9A-F]|%40|%[C-F][0-9A-F](?:%[89AB][0-9A-F]){1,3}"
)
_WORD = re.compile(r"[A-Za-z0-9][\w+-]*+")
_PIECE = re.compile(r"[A-Za-z0-9]++")
_SYLLABLES = re.compile(r"[A-Z]?[a-z]++|[A-Z]+(?![a-z])|\d++")
_DIGITS = re.compile(r"\d++")
_PLAIN = re.compile(r"[a-z_-]++\d?|[A-Z][a-z]{3,}+|[A-Z]++_[A-Z_]++|\d++")
_SHORT_WORDS = re.compile(r"(?:[a-z]{1,11}+(?:[_./=-]++|$)|(?!))++")
_LONGEST_REMEMBERED = 128

# The letters that commonly follow each letter in English and in code. Half of all random pairs are missing here.
_FOLLOWERS = """
    a:bcdfghiklmnprstuvwxyz b:abcdeijloprstuy c:acdehiklmoprstuy d:abcdefgilmnoprstuy e:abcdefghiklmnopqrstuvwxy
    f:acdefilorstuy g:aceghilmnorstu h:adeilmorstuy i:abcdefgklmnoprstvxz j:aeosu k:aeilnosw l:acdefilnopstuvy
    m:abdeilmopstuy n:acdefghiklmnoprstuvy o:abcdefgiklmnoprstuvwxy p:acdefhiloprstuy q:u r:abcdefgiklmnoprstuvwy
    s:abcdefghiklmnopqrstuwy t:abcdefhilmnoprstuvwy u:abcdefgilmnoprst v:aeio w:adehinors x:aceipt y:aeilmnopst z:aeio
"""
_USUAL_PAIRS = frozenset(row[0] + letter for row in _FOLLOWERS.split() for letter in row[2:])
_LITTLE_WORDS = frozenset(
    {"to", "of", "by", "is", "in", "on", "at", "as", "or", "id", "db", "io", "up", "my"}
)
# Numbers that belong to a technical word, as in utf8ToBase64.
_TERM = re.compile(
    r"(?i:utf|u?int|float|complex|base|sha|md|crc|aes|rsa|ipv|http|oauth|html|win|arm|amd|iso|rfc|gpt|log|vec|mat|fp)"
    r"(?:\d{1,2}|128|256|384|512|8601)(?!\d)|(?<![A-Z])[Vv]\d{1,2}(?![\da-z])|[123][Dd](?![a-z\d])"
    r"|(?i:covid19|llama\d|qwen\d|step\d|chacha20|poly1305|ed25519|w3c|log4j|ec2|x509|x86|i18n|k8s|a11y|e2e|b2b|p2p)|(?<![A-Z\d])(?:S3|Q[1-4]|FY\d\d)(?![\da-z])"
)
_DATE = re.compile(r"\d{4}-?\d\d-?\d\dT\d++Z?")
_HEX = re.compile(r"(?:0x)?([0-9a-f]++|[0-9A-F]++)")
_UUID = re.compile(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_OBJECT_ID_DIGITS = 24  # MongoDB's, and RunGuard's own

_KEY_PREFIX = re.compile(
    r"(?<![A-Za-z0-9])(?:(?:rga?|gh[pousr]|github_pat|[sr]k_(?:live|test)|whsec|hf|gsk|npm)_(?=[\w+/=-]{16})"
    r"|(?:sk|xox[a-z]|glpat)-(?=[\w-]{10})|(?=A[KS]IA[0-9A-Z]{16}|AIza[\w-]{30}|eyJ[\w-]{8}))"
)
_KEY = re.compile(r"[\w+/=-]++(?:\.[\w-]++)*")
# Ids that providers hand out for calls and objects. They open nothing, and people look them up.
_PUBLIC_ID = re.compile(
    r"(?:call|(?:srv)?toolu|tooluse|fc|rs|msg|resp|req|run|step|thread|asst|batch|file|chatcmpl|vs"
    r"|ch|pi|in|sub|evt|txn|price)[_-](?:(?:vrtx|bdrk)_)?[A-Za-z0-9]{20,}+|(?:cus|prod|order)_[A-Za-z0-9]{14}"
    r"|01[0-9A-HJKMNP-TV-Z]{24}|1Z[0-9A-Z]{16}"  # a ULID; a parcel
)
# Many keys are plain hexadecimal too, so a hash is kept only where the text before it says what it is.
_NAMES_A_HASH = re.compile(
    r"(?:(?<![a-z])(?:git|commits?|sha\d*|md5|rev|revision|ref|head|blob|tree|index|etag|merge|parent"
    r"|revert|checkout|rebase|cherry-pick|container)(?:sum)?|hash|digest|checksum)(?![a-z])[^\n;|&,]*$|(?:(?<![a-z])(?:uu|gu|u)?id|(?-i:Id))s?\W*$",
    re.I,
)
_NAMES_A_KEY = re.compile(r"(?:api.?key|token|secret|bearer)(?: is)?[ '\"\\]++$|hooks?/$", re.I)
_LOOK_BACK = 100

_SYMBOLS = re.compile(r"(?<![^/=?.])[\w!@#$%^&*+~-]{8,64}+(?![^/?.])")
_HAS_SYMBOL = re.compile(r"[!#$%^&*]|@(?![\w-]++\.[a-z]|\d++\.|v\d|sha\d)")
# A spreadsheet's cell, an anchor, a query, Order#123, a shell's variable, a power or Markdown.
_REFERENCE = re.compile(
    r"\w![$]?[A-Z]{1,2}[$]?\d+$|^[a-z_-]+#[A-Za-z_-]+\d$|^\d+&|^[A-Za-z]+#\d+$|^\$[a-z]+[A-Z][a-z]|^\*\*|\*\*\d"
)
_FAVOURITE = re.compile(
    r"(?i)p[a4@][s$]{2}w[o0]?rd|s[e3]cr[e3]t|qwerty|letmein|changeme|hunter|welcome|admin|ilove"
    r"|trustno|dragon|monkey|sunshine|princess|football|summer|winter|autumn"
)
_WORD_AND_NUMBER = re.compile(r"[A-Za-z]++\d{2,}+")
_LONG_WORD = re.compile(r"[A-Za-z]{4,}+")
_DIGIT_FOR_LETTER = re.compile(r"[a-z][01345][a-z]")
# Tr0ubadour, Sup3r, Lantern7Orchid
_WORD_WITH_DIGIT = re.compile(r"[A-Z][a-z]*+[03][a-z]{2}|[A-Z][a-z]++3r|[a-z]{4}[5-9]\d?[A-Z][a-z]{3}")
_PRIVATE_KEY = re.compile(r"(?<=PRIVATE KEY-----)|(?<=PRIVATE KEY BLOCK-----)")

_SECRET, _HASH, _ID = range(3)
_Found = tuple[int, int, int]  # a start, an end and one of the kinds above


def mask_shapes(text: str) -> str:
    if "KEY" in text and (armour := _PRIVATE_KEY.search(text)):
        text = hide(text, [(armour.end(), len(text), "")])
    # The letters of an escape are no part of the word after it.
    seen = _ESCAPE.sub(_blanks, text) if "\\" in text or "%" in text or "&" in text else text
    for run in _RUN.findall(seen):
        if len(run) > _LONGEST_REMEMBERED or _remembered(run):
            return hide(text, _spans(seen))
    return text


def _blanks(escape: re.Match[str]) -> str:
    return " " * len(escape[0])


def _spans(text: str) -> Iterator[Span]:
    for run in _RUN.finditer(text):
        for start, end, kind in (_find if len(run[0]) > _LONGEST_REMEMBERED else _remembered)(run[0]):
            start, end = run.start() + start, run.start() + end
            before = text[max(start - _LOOK_BACK, 0) : start]
            is_bare_hash = kind == _HASH and not _NAMES_A_HASH.search(before)
            if kind == _SECRET or is_bare_hash or _NAMES_A_KEY.search(before[-20:]):
                yield start, end, ""


def _find(run: str) -> tuple[_Found, ...]:
    if _SHORT_WORDS.fullmatch(run) and not _KEY_PREFIX.search(run):
        return ()  # the usual case
    found = [*_random_words(run), *_passwords_with_symbols(run)]
    if (prefix := _KEY_PREFIX.search(run)) and (key := _KEY.match(run, prefix.end())):
        found = [other for other in found if not other[0] <= key.start() < other[1]]
        found.append((*key.span(), _SECRET))
    joined: list[_Found] = []
    for start, end, kind in sorted(found):
        if joined and start <= joined[-1][1]:
            last = joined.pop()
            start, end, kind = last[0], max(end, last[1]), min(kind, last[2])
        joined.append((start, end, kind))
    return tuple(joined)


_remembered = lru_cache(maxsize=8192)(_find)


def _random_words(run: str) -> Iterator[_Found]:
    """A key may hold slashes, dots or symbols, so it takes in its neighbours up to the next plain word."""
    start = end = None
    is_secret = False
    for word in _WORD.finditer(run):
        kind = _kind_of(word[0])
        is_inside = run[word.start() - 1 : word.start()] in ("!", "$", "^", "*", "#", "~")
        is_apart = kind != _SECRET and (kind is not None or (_PLAIN.fullmatch(word[0]) and not is_inside))
        if is_apart or (end is not None and run[end] in "=?"):
            if is_secret and start is not None and end is not None:
                yield start, end, _SECRET
            start, end, is_secret = None, None, False
        if not is_apart:
            start, end = word.start() if start is None else start, word.end()
            is_secret = is_secret or kind == _SECRET
        elif kind is not None:
            yield word.start(), word.end(), kind
    if is_secret and start is not None and end is not None:
        yield start, end if run[end:].strip("=!#$*") else len(run), _SECRET


def _kind_of(word: str) -> int | None:
    if len(word) < 8:
        return None
    if _PUBLIC_ID.fullmatch(word):
        return _ID
    rest, uuids = _UUID.subn("", word)
    kind, pieces = _ID if uuids else None, []
    for piece in _PIECE.findall(_DATE.sub("", rest)):
        if not (digits := _HEX.fullmatch(piece)):
            pieces.append(piece)
        elif len(digits[1]) >= 20 and not (digits[1].isdecimal() or digits[1].isalpha()):
            kind = _ID if len(piece) == _OBJECT_ID_DIGITS else _HASH
        elif len(digits[1]) >= 16 and kind is None:
            kind = _ID
    if any(map(_is_password, pieces)) or any(_is_random([piece]) for piece in pieces):
        return _SECRET
    return _SECRET if len(pieces) > 2 and _is_random(pieces) else kind


def _is_random(pieces: list[str]) -> bool:
    """Whether it has too many pairs of letters that words lack, and changes of case or to digits that begin no word."""
    whole = "".join(pieces)
    is_mixed = not (whole.islower() or whole.isupper())
    # Short codes in capitals are bookings and part numbers. Short pieces make up names of models and machines.
    if len(whole) < (16 if whole.isupper() or len(pieces) > 1 else 10 if is_mixed else 12):
        return False
    if len(set(whole)) < 6:
        return False  # padding, or a gene
    oddities = sum(_oddities(piece) for piece in pieces)
    share = 0.24 if len(pieces) == 1 else 0.45
    return oddities >= max(4.5, min(len(whole) * share, 7 + len(whole) * share / 3))


def _oddities(piece: str) -> float:
    syllables = [syllable.lower() for syllable in _SYLLABLES.findall(_TERM.sub("_", piece))]
    found = 0.0
    for syllable in syllables:
        if syllable.isdecimal():
            found += 0.5 * (len(syllables) > 2)
        elif syllable not in _LITTLE_WORDS:
            found += sum(syllable[at : at + 2] not in _USUAL_PAIRS for at in range(len(syllable) - 1))
            if len(syllables) > 2:
                found += 1.5 if len(syllable) <= 2 else 0.5 * (len(syllable) == 3)
            elif len(syllables) == 2:
                found += len(syllable) <= 2
    return found


def _is_password(piece: str) -> bool:
    """Words and numbers mixed in a way that names in code are not."""
    if len(piece) < 8 or piece.isalpha():
        return False
    rest = _TERM.sub("_", piece)
    numbers = len(_DIGITS.findall(rest))
    if numbers and _FAVOURITE.search(rest) and (not rest.islower() or _WORD_AND_NUMBER.fullmatch(rest)):
        return True
    if rest.islower() or rest.isupper():
        has_words = len(piece) >= 14 and len(_LONG_WORD.findall(rest)) >= 2
        return numbers >= 3 and (has_words or len(_DIGIT_FOR_LETTER.findall(rest)) >= 2)
    if _WORD_WITH_DIGIT.search(rest):
        return True
    return numbers >= 2 and sum(map(str.isalpha, rest)) >= 5


def _passwords_with_symbols(run: str) -> Iterator[_Found]:
    if _HAS_SYMBOL.search(run):
        for found in _SYMBOLS.finditer(run):
            # The text after it tells an address's @ from a password's.
            symbol = _HAS_SYMBOL.search(run, found.start(), found.end() + 2)
            is_name = run.startswith("=", found.end())
            if (
                symbol
                and symbol.start() < found.end()
                and not is_name
                and _is_password_with_symbols(found[0])
            ):
                yield *found.span(), _SECRET


def _is_password_with_symbols(word: str) -> bool:
    if _FAVOURITE.search(word) and not is_term(word):
        return True
    if word.isupper() or _REFERENCE.search(word):
        return False
    if is_term(word):
        return _is_random(["".join(_PIECE.findall(word))]) and not word.islower()
    if word.islower():
        return word.endswith("!") and word[0].isalpha()
    return sum(map(str.isalpha, word)) >= 4


def is_term(word: str) -> bool:
    """Whether its only numbers are those of technical words, such as sha256."""
    return not _DIGITS.search(_TERM.sub("", word))
