"""Words that look like a credential, whatever stands around them: random keys, and passwords that people make up."""

import re
from collections.abc import Iterator

from runguard.common.masking.spans import Span, hide

# The letters that commonly follow each letter in English and in code. Half of all random pairs are missing here.
_FOLLOWERS = """
    a:bcdfghiklmnprstuvwxyz b:abcdeijloprstuy c:acdehiklmoprstuy d:abcdefgilmnoprstuy e:abcdefghiklmnopqrstuvwxy
    f:acdefilorstuy g:aceghilmnorstu h:adeilmorstuy i:abcdefgklmnoprstvxz j:aeosu k:aeilnosw l:acdefilnopstuvy
    m:abdeilmopstuy n:acdefghiklmnoprstuvy o:abcdefgiklmnoprstuvwxy p:acdefhiloprstuy q:u r:abcdefgiklmnoprstuvwy
    s:abcdefghiklmnopqrstuwy t:abcdefhilmnoprstuvwy u:abcdefgilmnoprst v:aeio w:adehinors x:aceipt y:aeilmnopst z:aeio
"""
_USUAL_PAIRS = frozenset(row[0] + letter for row in _FOLLOWERS.split() for letter in row[2:])
# Words with a number are a name if one of them is here, and otherwise a password.
_WORDS_OF_NAMES = """
    account add agent api app arg array base batch block branch bucket buffer bug build byte call card case chapter
    chat check class claude client cluster code col column config count create customer data date db default demo
    dev doc embed error event example feature field figure file fix flight float format function gemini gemma get
    group host html http id image index input instance instruct int invoice io ipv is issue item iteration job json
    key large layer level line linux list llama load log main max method min mini mistral mode model name net node
    number oauth object of option order output page param part path phone point port pro prod product project python
    query qwen read release report request resnet result room row run sample section server service session set sha
    sheet size small staging step str string table task team test text ticket time to tool turbo type uint update
    user utf value var vector version view warning web week window worker write
"""
_NAME_WORDS = frozenset(word + ending for word in _WORDS_OF_NAMES.split() for ending in ("", "s"))
# Ids that open nothing, and that people look up: UUIDs, times, ULIDs, parcels, stand-ins and providers' objects.
_PUBLIC_ID = (
    r"(?i:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})|\d{4}-?\d\d-?\d\dT\d++Z?|01[0-9A-HJKMNP-TV-Z]{24}"
    r"|1Z[0-9A-Z]{16}|(?:masked|i|ami|vol|sg|subnet|vpc)-[0-9a-f]{16,17}|(?:cus|prod|order)_[A-Za-z0-9]{14}"
    r"|(?:call|(?:srv)?toolu|tooluse|fc|rs|msg|resp|req|run|step|thread|asst|batch|file|chatcmpl|vs|evt"
    r"|ch|pi|in|sub|txn|price)[_-](?:(?:vrtx|bdrk)_)?[A-Za-z0-9]{20,}+"
)
_SKIPPED = re.compile(
    r"\\(?:[nrt]|u[0-9a-f]{4}|U000[0-9a-f]{5}|x[0-9a-f]{2})|\[(?:(?<=\x1b\[)|(?<=1b\[))[\d;?]*+[a-zA-Z]|&#?\w{2,5};|%[0-357][0-9A-F]|%40|%[C-F][0-9A-F](?:%[89AB][0-9A-F]){1,3}"
    rf"|(?<![A-Za-z0-9])(?:{_PUBLIC_ID})(?![A-Za-z0-9])|\[masked\]|</?[a-z]++\d?>"
)
_WORD = re.compile(r"[!#-&(-\[\]-_a-~]{8,}+")  # ASCII without spaces, quotes and backslashes
# A word is cut at the punctuation of paths, addresses and code.
_PART = re.compile(r"(?:[\w+!#$%^*~-]|&(?!\w++=)|@(?![\w-]++\.[a-z]|v?\d++\.|v\d|sha\d)|(?!))++")
_PLAIN = re.compile(r"[a-z_-]++\d?|[A-Z][a-z]{3,}+|[A-Z]++_[A-Z_]++|\d++")
_PIECE = re.compile(r"[A-Za-z0-9]++")
_SYLLABLE = re.compile(r"[A-Z]?[a-z]++|[A-Z]+(?![a-z])|\d++")
_HEX = re.compile(r"(?:0x)?(?!\d++$)(?![a-f]++$)([0-9a-f]{16,}+|[0-9A-F]{16,}+)")
_NAMES_A_HASH = re.compile(
    r"(?:(?<![a-z])(?:git|commits?|sha\d*|md5|rev|revision|ref|head|blob|tree|index|etag|merge|parent|revert|checkout"
    r"|rebase|cherry-pick|container)(?:sum)?|hash|digest|checksum)(?![a-z])[^\n;|&,]*$|(?:(?<![a-z])(?:(?:uu|gu|[uo])?id|event)|(?-i:Id))s?\W*$",
    re.I,
)
_PREFIXED_KEY = re.compile(
    r"(?<![A-Za-z0-9])(?:(?:rga?|gh[pousr]|github_pat|[sr]k_(?:live|test)|whsec|hf|gsk|npm)_(?=[\w+/=-]{16})"
    r"|(?:sk|xox[a-z]|glpat)-(?=[\w-]{10})|(?=A[KS]IA[0-9A-Z]{16}|AIza[\w-]{30}|eyJ[\w-]{8}))([\w+/=-]++(?:\.[\w-]++)*)"
)
_SIZE = r"(?:8|16|32|64|128|256|512)(?!\d)"  # of a type or a cipher, in a name
# The ways in which people meet a rule that asks for a digit or a symbol.
_MADE_UP = re.compile(
    rf"""^(?:[A-Z][A-Za-z]{{3,}}[a-z]\d{{1,4}}|\d++[A-Z][a-z]{{4,}})$  # Winter2024
      | ^(?:[a-z]{{5,}}+(?!{_SIZE})\d{{2,4}}|[a-z]{{16,}}\d)$      # sakura2024
      | (?:^|[A-Z])[a-z]*[A-Za-z][0345$][a-z]{{2}}|^\w@[a-z]{{3}}   # Tr0ub, p@ss
      | [a-z][013][a-z]{{1,3}}[013457]|[a-z]3r(?![a-z])            # c0rr3ct, Sup3r
      | [a-z]{{3}}(?!{_SIZE})\d{{1,4}}[A-Za-z][a-z]{{3}}           # Blue7Horse
      | ^(?=.*[A-Z])(?=.*[a-z]{{2}}).*(?:\d[A-Za-z]++\d|\w@.*\d|\d.*@)  # k3Yr1ng, B@ckup1
      | ^(?=.*\d)(?=.*[a-z]{{2}}).*(?:\w[!#$%^&]|[A-Za-z]\*(?!\*)\w)    # dragon99!
    """,
    re.VERBOSE,
)
# These are passwords even with a word of names in them, as in Test1234!
_SURE_PASSWORD = re.compile(
    r"(?i:passw(?:or)?d|qwerty|s[e3]cret)\d++$|^[A-Za-z][\w-]*[a-z][_-]?\d{1,4}[!@#$%^&*]++$"
    r"|^[A-Z][A-Za-z]{3,}+[!@$%&*](?![A-Z]{1,2}\d++$)\w*\d"
)
_PASSPHRASE = re.compile(
    r"(?=.{15})(?=\D*+\d{1,4}+\D*+$)(?:\d{1,4}[-_.+]?)?(?:[A-Za-z][a-z]{2,11}+(?:[-_.+]?\d++)?(?:[-_.+]|(?=[A-Z])|$)){3,}"
)
_HAS_SYMBOL_AND_CASES = re.compile(r"(?!.*a-z)(?=.*[a-z])(?=.*[A-Z]).*[][(){}<>,;|!#$%^&*]")
# As in Tr[ou]b4,dor, but not in a call or an index, whose brackets close at the end.
_DIGIT_IN_WORD = re.compile(r"(?![\w.]++[(\[].*[)\]]$).*(?:[A-Za-z][\])}>]?\d|\d[A-Za-z])")
_SCRAMBLED = re.compile(
    r"[A-Za-z\d]{0,3}?(?:[a-z\d][A-Z](?![a-z]{2})|[A-Z]{2}[a-z](?![a-z])|\d[a-z](?![a-z]))[A-Za-z\d]{0,2}"
)
# Short words and numbers between punctuation, which no rule below would mask. It spares most words those rules.
_ORDINARY = re.compile(
    r"(?:(?<![A-Za-z\d])(?:[A-Z]?[a-z]{1,11}+|[A-Z]{1,11}+(?![a-z])|\d{5,14}+(?![A-Za-z\d]))"
    r"|(?<=[a-z])[A-Z][a-z]{3,11}+|[^A-Za-z\d@$!#%^&*-]++|-(?<!sk-)(?![^-]*+-)"
    r"|(?<![A-Za-z])(?<![a-z][-_.+\])}>])\d++(?![-_.+][A-Za-z]{3})|(?!))*+"
    r"|#?[A-Z]?[\d,.:/-]{0,14}+[a-z]?"
)
_PRIVATE_KEY = re.compile(r"PRIVATE KEY(?: BLOCK)?-----")
SHORTEST_SHAPE = 8
_LONGEST_PASSWORD = 64


def mask_shapes(text: str) -> str:
    if armour := _PRIVATE_KEY.search(text):
        text = hide(text, [(armour.end(), len(text), "")])
    return hide(text, _spans(text))


def has_shape(word: str) -> bool:
    return not _ORDINARY.fullmatch(word) and ("-----" in word or any(_spans(word)))


def _spans(text: str) -> Iterator[Span]:
    text = _SKIPPED.sub(lambda skipped: " " * len(skipped[0]), text)
    for word in _WORD.finditer(text):
        start, end = word.span()
        if _ORDINARY.fullmatch(word[0]):
            continue
        bare = word[0].rstrip(".,;:")
        if bare[:1] + bare[-1:] in ("()", "[]", "<>"):
            start, bare = start + 1, bare[1:-1]
        if key := _PREFIXED_KEY.search(text, start, end):
            yield from _secret_parts(text, start, key.start())
            yield key.start(1), end if _PREFIXED_KEY.search(text, key.end(), end) else key.end(), ""
            yield from _secret_parts(text, key.end(), end)
        elif _is_whole_password(bare):
            yield start, start + len(bare), ""
        else:
            yield from _secret_parts(text, word.start(), end)


def _secret_parts(text: str, start: int, end: int) -> Iterator[Span]:
    """A key may hold slashes or dots, so it takes in its neighbours up to the next plain word."""
    first, last, is_secret = start, -1, False
    for part in _PART.finditer(text, start, end):
        is_own = len(part[0]) >= SHORTEST_SHAPE and _is_secret(part)
        is_plain = not is_own and bool(_PLAIN.fullmatch(part[0]))
        if is_plain or last < 0 or text[last : part.start()].strip("/.") or part.start() > last + 2:
            if is_secret:
                yield first, last, ""
            first, is_secret = part.start(), False
        last, is_secret = -1 if is_plain else part.end(), is_secret or is_own
    if is_secret:
        yield first, last if text[last:end].strip("=") else end, ""


def _is_secret(found: re.Match[str]) -> bool:
    part, text = found[0], found.string
    if _ORDINARY.fullmatch(part):
        return False
    before, after = text[max(found.start() - 100, 0) : found.start()], text[found.end() : found.end() + 2]
    pieces = _PIECE.findall(part)
    if any(map(_HEX.fullmatch, pieces)):
        # Many keys are plain hexadecimal, so a hash is kept only where the text before it says what it is.
        return not _NAMES_A_HASH.search(before)
    if any(_is_random([piece]) for piece in pieces):
        return True
    if len(pieces) > 2 and _is_random(pieces) and not _is_name(part):
        return True
    is_in_name = after[:1] in ("(", "@") or (after[:1] == "." and after[1:].isalpha())
    if (is_in_name and not before.endswith("://")) or len(part) > _LONGEST_PASSWORD or part.isalpha():
        return False
    is_made_up = any(len(word) >= 7 and _MADE_UP.search(word) for word in re.split("[-_+]", part))
    return (is_made_up and not _is_name(part)) or bool(_SURE_PASSWORD.search(part))


def _is_whole_password(word: str) -> bool:
    if not SHORTEST_SHAPE <= len(word) <= _LONGEST_PASSWORD:
        return False
    if _PASSPHRASE.fullmatch(word):
        return not _is_name(word)
    if not _HAS_SYMBOL_AND_CASES.match(word) or _is_name(word):
        return False
    return bool(_DIGIT_IN_WORD.match(word)) or sum(map(len, _SCRAMBLED.findall(word))) > len(word) / 3


def _is_name(word: str) -> bool:
    return any(len(syllable) > 2 and syllable.lower() in _NAME_WORDS for syllable in _SYLLABLE.findall(word))


def _is_random(pieces: list[str]) -> bool:
    """Whether it has too many pairs of letters that words lack, and changes of case or to digits that begin no word."""
    whole = "".join(pieces)
    is_mixed = not (whole.islower() or whole.isupper())
    # Short codes in capitals are bookings and part numbers. Short pieces make up names of models and machines.
    if (
        len(whole) < (16 if whole.isupper() or len(pieces) > 1 else 8 if is_mixed else 12)
        or whole.isdecimal()
    ):
        return False
    if len(set(whole)) < 6 or (whole.isalpha() and whole[1:].islower() and whole[0].isupper()):
        return False  # padding, a gene or a proper name
    share = 0.24 if len(pieces) == 1 else 0.45
    return sum(map(_oddities, pieces)) >= max(4.5, min(len(whole) * share, 7 + len(whole) * share / 3))


def _oddities(piece: str) -> float:
    syllables = [syllable.lower() for syllable in _SYLLABLE.findall(piece)]
    found = 0.0
    for syllable in syllables:
        if syllable.isdecimal():
            found += 0.5 * (len(syllables) > 2)
        elif syllable in _NAME_WORDS:
            found -= len(syllable) > 3
        else:
            found += sum(syllable[at : at + 2] not in _USUAL_PAIRS for at in range(len(syllable) - 1))
            if len(syllables) > 2:
                found += 1.5 if len(syllable) <= 2 else 0.5 * (len(syllable) == 3)
    return found
