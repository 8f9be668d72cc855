"""Payment cards, bank accounts and national ids. Checksums and strict forms tell them from order numbers."""

import re
import string
from collections.abc import Iterator

from runguard.common.masking.spans import Span, hide

# A text's outline has 0 for each digit, A for each capital and no separators. Most outlines need no pattern.
_OUTLINE = bytes.maketrans(f"{string.digits}{string.ascii_uppercase}".encode(), b"0" * 10 + b"A" * 26)
_MAY_HOLD_ID = re.compile(rb"00(?:0{7}(?!0:00)|0{11}|0000A|A000A|(?<=A{5}00)00A|AAAA00)")
_WIDE_DIGIT = re.compile("[０-９]")
_TO_ASCII = {ord("０") + digit: str(digit) for digit in range(10)}
_GROUPS = re.compile(r"\d(?:[\s/+._\u2010-\u2015-]{0,3}+\d|(?!)){12,}+")
_DIGITS = re.compile(r"\d++")
_CARD = re.compile(
    r"4\d{12}(?:\d{3}){0,2}"  # Visa
    r"|(?:5[0-8]|2[2-7]|35|6\d|8[12])\d{14}(?:\d{3})?"  # Mastercard, Mir, JCB, Discover, UnionPay, RuPay
    r"|3[47]\d{13}|3(?:0[0-5]|[689]\d)\d{11}(?:\d\d)?"  # American Express; Diners Club
)
_DATE = r"\d\d(?:0[1-9]|1[0-2])[0-3]\d"
_FORMS = (
    r"\d{3}(?:-\d\d-| \d\d |\.\d\d\.)\d{4}(?! \d)",  # United States
    r"(?<!\d )(?:\d{3}[ -]\d{3}[ -]\d{3}|(?!20)[2-9]\d{3}[ -]\d{4}[ -]\d{4})(?! \d)",  # Canada, Australia; India
    r"\d{3}\.\d{3}\.\d{3}-\d\d|756\.\d{4}\.\d{4}\.\d\d",  # Brazil; Switzerland
    r"[A-Z]{2}(?:[ -]?\d\d){3}[ -]?[A-D]",  # United Kingdom
    r"(?:\d{8}|[XYZSTFG]-?\d{7})-?[A-Z]|[A-Z]{3}[PCHFT][A-Z]\d{4}[A-Z]",  # Spain, Singapore; India's PAN
    rf"[A-Z]{{4}}{_DATE}[HM][A-Z]{{5}}[A-Z\d]\d|[A-Z]{{6}}\d\d[A-Z]\d\d[A-Z]\d{{3}}[A-Z]",  # Mexico; Italy
    r"[12] ?\d\d ?(?:0[1-9]|1[0-2]) ?\d\d ?\d{3} ?\d{3} ?\d\d",  # France
    rf"(?:(?:19|200)\d?\d(?:0[1-9]|1[0-2])[0-3]\d|\d{{6}})[-+A]\d{{3}}[\dA-Y]|{_DATE}-[1-8]\d{{6}}",  # Nordics; Korea
    rf"[1-8]\d{{5}}(?:19|20){_DATE}\d{{3}}[\dXx]",  # China
    r"(?P<iban>[A-Z]{2}\d\d(?:[A-Z\d]{11,30}|(?: [A-Z\d]{4}){2,7}(?: \d{1,3}| [A-Z\d]{1,2}\d)?))",
)
_ANY_FORM = re.compile(
    rf"(?=[A-Z\d])(?:(?<![A-Za-z\d.-])|(?<=\\[nt]))(?:{'|'.join(_FORMS)})(?![A-Za-z\d]|[.-]\d)", re.ASCII
)
# Bare digits are too often something else, so they need a name before them.
NUMBER_CUE = (
    r"ssn|sin(?![gceak])|bsn|tfn|cpf|nino|itin(?![ge])|ni(?![a-mo-z])|cc(?![a-mo-z])"
    r"|pesel|aadha?ar|passport|social|national|tax|steuer|personnummer|card(?:$|.?n)"
)
_LONG_NUMBER = re.compile(r"\d(?:[ .-]?\d|(?!)){5,}+[A-Z]?")
_LABEL = re.compile(
    r"(?:(?<![a-z])(?:ssn|sin|bsn|tfn|cpf|nino|itin|dni|ni)(?![a-z])|pesel|aadha?ar|passport|social.?(?:security|insurance)"
    r"|national.?i[dn]|(?:tax|steuer).?id|personnummer|(?:card|cc).?(?:number|num|no)(?![a-z]))"
    r"""(?:.?(?:number|no|id))?(?: is)?[\\"':=#. ]{1,8}+([a-z]{0,3})$"""
)
# A national id's layout is shared by many other numbers, which such a name sets apart.
_OTHER_LABEL = re.compile(
    r"""(?:order|invoice|ticket|tracking|shipment|booking|sku|part)s?(?:.?(?:number|no|id))?[\\"':=#./ ]{1,8}+$""",
    re.I,
)


def mask_numbers(text: str, is_labelled: bool) -> str:
    narrow = text if text.isascii() or not _WIDE_DIGIT.search(text) else text.translate(_TO_ASCII)
    outline = narrow.encode("ascii", "ignore").translate(_OUTLINE, b" \t\r\n/._-+")
    if b"000" not in outline:
        return text
    spans = [*_labelled(narrow)] if is_labelled else []
    if _MAY_HOLD_ID.search(outline):
        spans += [(*found.span(), "") for found in _ANY_FORM.finditer(narrow) if _is_id(narrow, found)]
        spans += _cards(narrow) if b"0" * 13 in outline else ()
    if not spans:
        return text
    # A number that is a JSON value gets quotes, to keep the JSON valid.
    spans = [(start, end, '"' if text.endswith(('":', '": '), 0, start) else "") for start, end, _ in spans]
    return hide(text, sorted(spans, key=lambda span: (span[0], -span[1])))


def _is_id(text: str, found: re.Match[str]) -> bool:
    if found["iban"]:
        return _is_iban(found[0])
    return not _OTHER_LABEL.search(text[max(found.start() - 30, 0) : found.start()])


def _labelled(text: str) -> Iterator[Span]:
    for number in _LONG_NUMBER.finditer(text):
        if label := _LABEL.search(text[max(number.start() - 40, 0) : number.start()].lower()):
            yield number.start() - len(label[1]), number.end(), ""


def _cards(text: str) -> Iterator[Span]:
    """Other numbers may stand beside a card, such as its expiry date, so it may start and end at any group."""
    for run in _GROUPS.finditer(text):
        groups = list(_DIGITS.finditer(text, *run.span()))
        if len(groups) > 1 and run[0].count(".") in (1, 2) and text[groups[0].end()] == ".":
            continue  # a fraction
        for first, group in enumerate(groups):
            digits = ""
            for last in groups[first : first + 19] if first == 0 or len(group[0]) >= 4 else ():
                digits += last[0]
                if len(digits) > 19 or (len(last[0]) < 3 and len(run[0]) > 40):
                    break
                is_whole = len(last[0]) >= 3 or (first == 0 and last is groups[-1])
                if (
                    is_whole
                    and _is_card(digits)
                    and _stands_apart(text, group.start(), last.end(), last is group)
                ):
                    yield group.start(), last.end(), ""


def _stands_apart(text: str, start: int, end: int, is_one_group: bool) -> bool:
    """Not in a hash or a fraction. Chinese and Japanese put no space before a number."""
    before = text[max(start - 2, 0) : start]
    if is_one_group and before[-1:] == "." and before[:1].isdecimal():
        return False
    return not any(
        c.isascii() and c.isalpha() for c in ("" if before[:1] == "\\" else before[-1:], text[end : end + 1])
    )


def _is_card(digits: str) -> bool:
    doubled = (int(digit) * (1 + place % 2) for place, digit in enumerate(reversed(digits)))
    return bool(_CARD.fullmatch(digits)) and sum(sum(divmod(number, 10)) for number in doubled) % 10 == 0


def _is_iban(text: str) -> bool:
    packed = text.replace(" ", "")
    return len(packed) >= 15 and int("".join(str(int(c, 36)) for c in packed[4:] + packed[:4])) % 97 == 1
