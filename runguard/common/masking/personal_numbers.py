"""Payment cards, bank accounts and national ids. Checksums and strict forms tell them from order numbers."""

import re
import string
from collections.abc import Callable, Iterable, Iterator
from itertools import cycle

from runguard.common.masking.spans import Span, hide

# A text's outline has 0 for each digit, A for each capital and no separators. Most outlines need no pattern.
_OUTLINE = bytes.maketrans(f"{string.digits}{string.ascii_uppercase}".encode(), b"0" * 10 + b"A" * 26)
_OUTLINES_OF_IDS = (b"0" * 9, b"000000A", b"A00A000A", b"AAAAA0000A", b"AA00AAAA00")
_WIDE_DIGIT = re.compile("[０-９]")
_TO_ASCII = {ord("０") + digit: str(digit) for digit in range(10)}
_SEPARATOR = r"[\s/+._\u2010-\u2015-]"
_GROUPS = re.compile(rf"\d(?:{_SEPARATOR}{{0,3}}+\d|(?!)){{8,}}+")
_DIGITS = re.compile(r"\d++")
_CARD = re.compile(
    r"4\d{12}(?:\d{3}){0,2}"  # Visa
    r"|(?:5[0-8]|2[2-7]|35|6\d|8[12])\d{14}(?:\d{3})?"  # Mastercard, Mir, JCB, Discover, UnionPay, RuPay
    r"|3[47]\d{13}|3(?:0[0-5]|[689]\d)\d{11}(?:\d\d)?"  # American Express; Diners Club
)
_LABEL = re.compile(
    r"(?:(?<![a-z])(?:ssn|sin|bsn|tfn|cpf|nino|itin|dni|ni)(?![a-z])|pesel|aadha?ar|passport|social.?(?:security|insurance)"
    r"|national.?i[dn]|(?:tax|steuer).?id|personnummer|(?:card|cc).?(?:number|num|no)(?![a-z]))"
    r"""(?:.?(?:number|no|id))?(?: is)?[\\"':=#. ]{1,8}+([a-z]{0,3})$"""
)
_LONG_NUMBER = re.compile(r"\d(?:[ .-]?\d|(?!)){5,}+[A-Z]?")


def _digits(text: str) -> list[int]:
    return [int(character) for character in text if character.isdecimal()]


def _weighted(text: str, weights: Iterable[int]) -> int:
    return sum(digit * weight for digit, weight in zip(_digits(text), weights, strict=False))


def _luhn(text: str) -> bool:
    return (
        sum(sum(divmod(digit * times, 10)) for digit, times in zip(_digits(text)[::-1], cycle((1, 2)))) % 10
        == 0
    )


def _verhoeff(text: str) -> bool:
    check = 0
    for place, digit in enumerate(reversed(_digits(text))):
        for _ in range(place % 8):
            digit = (1, 5, 7, 6, 2, 8, 3, 0, 9, 4)[digit]
        # Multiplication in the group of a pentagon's symmetries.
        check = (check + digit if check < 5 else check - digit) % 5 + 5 * ((check < 5) != (digit < 5))
    return check == 0


def _iban(text: str) -> bool:
    packed = text.replace(" ", "")
    return len(packed) >= 15 and int("".join(str(int(c, 36)) for c in packed[4:] + packed[:4])) % 97 == 1


def _cpf(text: str) -> bool:
    return all(_weighted(text, range(n + 1, 1, -1)) * 10 % 11 % 10 == _digits(text)[n] for n in (9, 10))


def _dni(text: str) -> bool:
    number = text[:-1].translate(str.maketrans("XYZ", "012", "- "))
    return "TRWAGMYFPDXBNJZSQVHLCKE"[int(number) % 23] == text[-1]


def _nir(text: str) -> bool:
    packed = text.replace(" ", "")
    return 97 - int(packed[:13]) % 97 == int(packed[13:])


def _resident_id(text: str) -> bool:
    weights = tuple(2**power for power in range(17, 0, -1))
    return "10X98765432"[_weighted(text[:17], weights) % 11] == text[17].upper()


_MONTH, _DAY = r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
# Each form with its checksum, or None where the form is strict enough.
_FORMS: dict[str, Callable[[str], bool] | None] = {
    r"(?!000|666)\d{3}(?:-(?!00)\d\d-| (?!00)\d\d )(?!0000)\d{4}(?! \d)": None,  # United States
    r"(?<!\d )[1-79]\d\d(?:-\d{3}-| \d{3} )\d{3}(?! \d)": _luhn,  # Canada
    r"\d{3}\.\d{3}\.\d{3}-\d\d": _cpf,  # Brazil
    rf"[A-Z]{{4}}\d\d{_MONTH}{_DAY}[HM][A-Z]{{5}}[A-Z\d]\d": None,  # Mexico
    r"[A-Z]{2} ?\d\d ?\d\d ?\d\d ?[A-D]": None,  # United Kingdom
    r"(?:\d{8}|[XYZ]-?\d{7})-?[A-Z]": _dni,  # Spain
    r"[A-Z]{6}\d\d[A-EHLMPRST]\d\d[A-Z]\d{3}[A-Z]": None,  # Italy
    rf"[12] ?\d\d ?{_MONTH} ?\d\d ?\d{{3}} ?\d{{3}} ?\d\d": _nir,  # France
    rf"(?:19|20)?\d\d{_MONTH}{_DAY}[-+]\d{{4}}": lambda text: _luhn(text[-11:]),  # Sweden
    rf"{_DAY}{_MONTH}\d\d[-+A]\d{{3}}[\dA-Y]": lambda text: (  # Finland
        "0123456789ABCDEFHJKLMNPRSTUVWXY"[int(text[:6] + text[7:10]) % 31] == text[10]
    ),
    r"756\.\d{4}\.\d{4}\.\d\d": None,  # Switzerland
    r"(?<!\d )[2-9]\d{3}(?: \d{4} |-\d{4}-)\d{4}(?! \d)": _verhoeff,  # India's Aadhaar
    r"[A-Z]{3}[PCHFT][A-Z]\d{4}[A-Z]": None,  # India's PAN
    rf"[1-8]\d{{5}}(?:19|20)\d\d{_MONTH}{_DAY}\d{{3}}[\dXx]": _resident_id,  # China
    rf"\d\d{_MONTH}{_DAY}-[1-8]\d{{6}}": None,  # South Korea
    r"[STFG]\d{7}[A-Z]": None,  # Singapore
    r"[A-Z]{2}\d\d(?:[A-Z\d]{11,30}|(?: [A-Z\d]{4}){2,7}(?: \d{1,3}| [A-Z\d]{1,2}\d)?)": _iban,
}
_CHECKS = list(_FORMS.values())
_ANY_FORM = re.compile(
    rf"(?=[A-Z\d])(?:(?<![A-Za-z\d.-])|(?<=\\[nt]))(?:{'|'.join(f'({form})' for form in _FORMS)})(?![A-Za-z\d]|[.-]\d)",
    re.ASCII,
)


def mask_numbers(text: str) -> str:
    narrow = text if text.isascii() or not _WIDE_DIGIT.search(text) else text.translate(_TO_ASCII)
    outline = narrow.encode("ascii", "ignore").translate(_OUTLINE, b" \t\r\n/._-+")
    if b"000" not in outline:
        return text
    spans = [*_labelled(narrow)] if b"000000" in outline else []
    if any(part in outline for part in _OUTLINES_OF_IDS):
        spans += _national_ids(narrow)
    if b"0" * 13 in outline:
        spans += _cards(narrow)
    if not spans:
        return text
    # A number that is a JSON value gets quotes, to keep the JSON valid.
    spans = [(start, end, '"' if text.endswith(('":', '": '), 0, start) else "") for start, end, _ in spans]
    return hide(text, sorted(spans, key=lambda span: (span[0], -span[1])))


def _labelled(text: str) -> Iterator[Span]:
    """Bare digits are too often something else, so they need a name before them."""
    for number in _LONG_NUMBER.finditer(text):
        before = text[max(number.start() - 40, 0) : number.start()].lower()
        if label := _LABEL.search(before):
            yield number.start() - len(label[1]), number.end(), ""


def _national_ids(text: str) -> Iterator[Span]:
    for found in _ANY_FORM.finditer(text):
        check = _CHECKS[(found.lastindex or 1) - 1]
        if check is None or check(found[0]):
            yield *found.span(), ""


def _cards(text: str) -> Iterator[Span]:
    for run in _GROUPS.finditer(text):
        groups = list(_DIGITS.finditer(text, *run.span()))
        if len(groups) > 1 and run[0].count(".") in (1, 2) and text[groups[0].end()] == ".":
            continue  # a fraction
        if _is_card("".join(group[0] for group in groups)):
            if not _is_inside_a_word(text, *run.span()):
                yield *run.span(), ""
            continue
        # Other numbers may stand beside it, such as its expiry date.
        for first, group in enumerate(groups):
            digits = ""
            for last in groups[first : first + 5] if len(group[0]) >= 4 else ():
                digits += last[0]
                if len(last[0]) < 3 or len(digits) > 19:
                    break
                is_fraction = text.endswith(".", 0, group.start()) and last is group
                if _is_card(digits) and not (
                    is_fraction or _is_inside_a_word(text, group.start(), last.end())
                ):
                    yield group.start(), last.end(), ""


def _is_card(digits: str) -> bool:
    return 13 <= len(digits) <= 19 and bool(_CARD.fullmatch(digits)) and _luhn(digits)


def _is_inside_a_word(text: str, start: int, end: int) -> bool:
    """Such as a hash. Chinese and Japanese put no space before a number."""
    before, after = text[max(start - 2, 0) : start], text[end : end + 1]
    return any(c.isascii() and c.isalpha() for c in ("" if before[:1] == "\\" else before[-1:], after))
