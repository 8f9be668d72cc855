"""A document's outline: the account and the apps that it names."""

from dataclasses import dataclass
from typing import Any

from runguard.accounts import queries
from runguard.accounts.queries import AppRow
from runguard.web.api.config.plan import Mistakes, Path

_MOST_APPS = 200  # one transaction applies them all, and other writes wait for it


@dataclass
class Part:
    """What the document says about the account, or about one app."""

    app_id: str | None
    sent: dict[str, Any]
    app: AppRow | None = None  # once it is found or created

    @property
    def path(self) -> Path:
        return ("account",) if self.app_id is None else ("apps", self.app_id)

    @property
    def title(self) -> str:
        return "the account" if self.app_id is None else f"the app {self.app_id}"


def parts_of(document: dict[str, Any], mistakes: Mistakes) -> list[Part]:
    """The account's comes first."""
    top, parts = mistakes.fields((), document, ("account", "apps")), []
    if "account" in top:
        parts.append(
            Part(None, mistakes.fields(("account",), top["account"], ("policy", "channels", "provider_keys")))
        )
    apps = mistakes.members(("apps",), top.get("apps", {}), "shop: {policy: …}")
    if len(apps) > _MOST_APPS:
        mistakes.add(("apps",), f"there are more than {_MOST_APPS:,}. Split them among several files")
        return parts
    for app_id, sent in apps.items():
        if queries.is_name(app_id):
            parts.append(Part(app_id, mistakes.fields(("apps", app_id), sent, ("policy", "channels"))))
        else:
            mistakes.add(("apps", app_id), queries.NAME_RULE)
    return parts
