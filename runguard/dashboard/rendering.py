"""The templates, and how they write times, money and links."""

import json
import secrets
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup

from runguard.alerts.kinds import KINDS
from runguard.common.bodies.lenient_json import without_surrogates
from runguard.common.ids import key_label
from runguard.common.money import UNLIMITED, dollars
from runguard.common.times import utc
from runguard.dashboard.excerpts import excerpts
from runguard.dashboard.wording import check_title, headline, setting_title
from runguard.web.prefix import ROOT
from runguard.wire import digest

STATIC = Path(__file__).parent / "static"
_UNITS = (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))

When = datetime | float | str


def render(template: str, context: Mapping[str, Any]) -> str:
    return without_surrogates(_environment().get_template(template).render(context))


def link(path: str, **query: Any) -> str:
    """The address of one of our paths, with the path prefix."""
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return ROOT.get() + (f"{path}?{urlencode(given)}" if given else path)


class _Root:
    """Prints as the current request's path prefix. As a global, it also reaches imported macros."""

    def __str__(self) -> str:
        return ROOT.get()


def money(amount: Decimal | str | float) -> str:
    amount = Decimal(str(amount))
    if amount < 0:  # a correction of an earlier day's estimate
        return f"−{money(-amount)}"
    return dollars(round(amount, 2) if amount >= 1 else round(amount, 4) if amount >= 0.001 else amount)


def is_unlimited(amount: str) -> bool:
    return Decimal(amount) >= UNLIMITED


def duration(seconds: float) -> str:
    """In its two largest units: 42 s, 3 min 5 s, 2 h."""
    parts: list[tuple[int, str]] = []
    left = round(max(seconds, 0))
    for unit, size in _UNITS:
        count, left = divmod(left, size)
        if count or parts:
            parts.append((count, unit))
    return " ".join(f"{count} {unit}" for count, unit in parts[:2] if count) or "0 s"


def _moment(when: When) -> datetime:
    if isinstance(when, str):
        return datetime.fromisoformat(when)
    return when if isinstance(when, datetime) else utc(when)


def _time(when: When, text: str | None = None) -> Markup:
    moment = _moment(when)
    full = f"{moment.day} {moment:%b %Y, %H:%M:%S} UTC"
    return Markup('<time datetime="{}" title="{}">{}</time>').format(
        moment.isoformat(timespec="seconds"), full, text or full
    )


def _formatted(when: When, pattern: str) -> Markup:
    return _time(when, _moment(when).strftime(pattern))


@jinja2.pass_context
def _ago(context: jinja2.runtime.Context, when: When) -> Markup:
    seconds = context["now"] - _moment(when).timestamp()
    rough = " ".join(duration(abs(seconds)).split()[:2])
    return _time(when, f"in {rough}" if seconds <= -1 else "just now" if seconds < 5 else f"{rough} ago")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _cents(amount: Decimal | str) -> str:
    """For a column of sums, whose decimal points should line up. Cents would misstate a small one."""
    amount = Decimal(amount)
    return money(amount if abs(amount) < Decimal("0.1") else round(amount, 2))


def _compact(count: int) -> str:
    """950, 12.4K, 3.1M."""
    for unit, size in (("B", 10**9), ("M", 10**6), ("K", 10**3)):
        if round(count / size, 3) >= 1:
            return f"{count / size:,.1f}{unit}"
    return str(count)


def _percent(share: float) -> str:
    """Never 0% for something, nor 100% for less than all."""
    return "<1%" if 0 < share < 0.01 else "99%" if 0.99 < share < 1 else f"{share:,.0%}"


@cache
def _version(name: str) -> str:
    return f"{digest((STATIC / name).read_text('utf-8')) >> 32:x}"


def _asset(name: str) -> str:
    return link(f"/static/{name}", v=_version(name))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    # The other sheets build on base.css, so it comes first.
    sheets = sorted(
        (sheet.name for sheet in STATIC.glob("*.css")), key=lambda name: (name != "base.css", name)
    )
    environment.globals.update(
        channel_kinds=KINDS,
        root=_Root(),
        link=link,
        key_label=key_label,
        asset=_asset,
        sheets=sheets,
        new_form_id=lambda: secrets.token_urlsafe(16),
    )
    environment.filters.update(
        is_unlimited=is_unlimited,
        money=money,
        cents=_cents,
        duration=duration,
        time=_time,
        formatted=_formatted,
        ago=_ago,
        counted=_counted,
        compact=_compact,
        percent=_percent,
        number="{:,}".format,
        json=lambda value, indent=None: json.dumps(value, indent=indent, ensure_ascii=False),
        check_title=check_title,
        setting_title=setting_title,
        headline=headline,
        excerpts=excerpts,
    )
    return environment
