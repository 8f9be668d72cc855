"""Numbers as people type them: $2, 1,000.50, 2,50, 128k tokens, 80%.

Each reader gives the number in plain digits, and leaves what is no number to the field's own validation. It raises
ValueError for text that could mean two numbers.
"""

import re
import unicodedata
from decimal import Decimal
from typing import Any

_LONGEST_TEXT = 64
_PLAIN = re.compile(r"[0-9]+")
_PARTS = re.compile(
    r"(?P<before>[^\d.,+-]*)(?P<digits>[.,]?[0-9](?:[0-9.,'’_ ]*[0-9])?) ?(?P<after>[^\d.,]*)"
)
# The second kind of group is India's, as in 1,00,000.
_GROUPED = re.compile(
    r"(?P<whole>[1-9][0-9]{0,2}(?P<mark>[.,'’_ ])(?:[0-9]{3}(?P=mark)|[0-9]{2},)*[0-9]{3})"
    r"(?:(?!(?P=mark))[.,](?P<fraction>[0-9]+))?"
)
_UNGROUPED = re.compile(r"(?P<whole>[0-9]*)(?:[.,](?P<fraction>[0-9]+))?")
_DOLLARS = re.compile(r"(?:us ?)?(?:\$|dollars?)|usd")
_OTHER_CURRENCY = re.compile(r"[€£¥₹¢]|\b(?:eur|euros?|gbp|chf|jpy|inr|cad|aud|cents?)\b")
_EXPONENTS = {"": 0, "k": 3, "thousand": 3, "m": 6, "million": 6}
_SECONDS_IN = {"ms": Decimal("0.001")} | {
    spelling: Decimal(seconds)
    for seconds, spellings in (
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
    )
    for spelling in spellings.split()
}


class _AmbiguousError(ValueError):
    def __init__(self, digits: str) -> None:
        whole, fraction = re.split("[.,]", digits)
        small = f"{whole}.{fraction}".rstrip("0").rstrip(".")
        super().__init__(f"{digits} could mean {whole}{fraction} or {small}. Write the one that you mean")


def read_amount(typed: Any) -> Any:
    """US dollars. A point is always a decimal point, as it is in JSON."""
    if (parts := _parts(typed)) is None:
        return typed
    signs = parts["before"] + " " + parts["after"]
    if _OTHER_CURRENCY.search(signs):
        raise ValueError("give the amount in US dollars, such as 2.50")
    before, after = (_DOLLARS.sub("", parts[side]).strip() for side in ("before", "after"))
    if before or after not in _EXPONENTS:
        return typed
    # 1,875 may have a decimal comma. 1,250 and $1,875 do not: nobody pads decimals to three, or puts $ before one.
    if re.fullmatch(r"[1-9][0-9]{0,2},[0-9]{2}[1-9]", parts["digits"]) and "$" not in parts["before"]:
        raise _AmbiguousError(parts["digits"])
    number = _number(parts["digits"])
    return typed if number is None else f"{number.scaleb(_EXPONENTS[after]):f}"


def read_count(typed: Any, field: str = "tokens") -> Any:
    """A whole number. It may be followed by a word of its field's name, such as the tokens of max_tokens."""
    if (parts := _parts(typed)) is None or parts["after"] == "%":
        return typed
    if re.fullmatch(r"[1-9][0-9]{0,2}\.[0-9]{3}", parts["digits"]):
        raise _AmbiguousError(parts["digits"])
    return read_number(typed, field)


def read_number(typed: Any, field: str) -> Any:
    """A field that is named after a unit of time also takes the others."""
    if (parts := _parts(typed)) is None or parts["before"] or (number := _number(parts["digits"])) is None:
        return typed
    after, words = parts["after"], field.split("_")
    if words[-1] in ("seconds", "minutes"):
        if (seconds := _SECONDS_IN.get(after or words[-1])) is None:
            return typed
        return f"{number * seconds / _SECONDS_IN[words[-1]]:f}"
    if after == "%":
        return f"{number.scaleb(-2):f}"
    scale = " ".join(word for word in after.split() if word not in words and f"{word}s" not in words)
    return f"{number.scaleb(_EXPONENTS[scale]):f}" if scale in _EXPONENTS else typed


def ambiguity(typed: str) -> str | None:
    """For a form that words its own errors: what else an amount could mean."""
    try:
        read_amount(typed)
    except _AmbiguousError as error:
        return f"{error}."
    except ValueError:
        pass
    return None


def _parts(typed: Any) -> re.Match[str] | None:
    if type(typed) is not str or len(typed) > _LONGEST_TEXT or _PLAIN.fullmatch(typed):
        return None
    return _PARTS.fullmatch(" ".join(unicodedata.normalize("NFKC", typed).lower().split()))


def _number(digits: str) -> Decimal | None:
    is_decimal = digits.count(".") == 1 and digits.replace(".", "").isdecimal()
    found = (not is_decimal and _GROUPED.fullmatch(digits)) or _UNGROUPED.fullmatch(digits)
    if found is None:
        return None
    whole = re.sub(r"\D", "", found["whole"])
    return Decimal(f"{whole}.{found['fraction'] or ''}")
