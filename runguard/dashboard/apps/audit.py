"""The audit log, and a policy's history."""

import json
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any, NamedTuple

from starlette.responses import Response, StreamingResponse

from runguard.accounts.audit import AuditFilter, AuditPaging, Entry
from runguard.accounts.policy_history import find_versions
from runguard.dashboard.frame.page import Page
from runguard.dashboard.frame.visit import Visit, attachment, redirect
from runguard.dashboard.policy.pages import Editor
from runguard.routing import keep_routing
from runguard.web.api.audit import read_audit
from runguard.web.api.policies import restore
from runguard.web.csv_export import csv_head, csv_rows
from runguard.web.lenient import validate

_FILTERS = ("app_id", "actor", "action")
_EXPORT_PAGE = 500
_VERSIONS_SHOWN = 20


class Difference(NamedTuple):
    name: str
    before: str | None  # None: it was not set
    after: str | None


def differences(before: Mapping[str, Any] | None, after: Mapping[str, Any] | None) -> list[Difference]:
    old, new = dict(_leaves(before or {})), dict(_leaves(after or {}))
    return [
        Difference(name, old.get(name), new.get(name)) for name in old | new if old.get(name) != new.get(name)
    ]


def _leaves(values: Mapping[str, Any], path: str = "") -> Iterator[tuple[str, str]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{path}{name}.")
        elif value not in (None, ""):
            yield path + name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


async def show_audit(visit: Visit) -> Response:
    wanted = validate(AuditFilter, _filters(visit) | {"cursor": visit.query.get("cursor")})
    found = await read_audit(visit.services, visit.caller.reach, wanted)
    return await visit.page(
        "audit", apps=visit.apps, found=found, filters=_filters(visit), differences=differences
    )


async def export_audit(visit: Visit) -> Response:
    services, reach = visit.services, visit.caller.reach
    wanted = validate(AuditFilter, _filters(visit) | {"limit": _EXPORT_PAGE})
    first = await read_audit(services, reach, wanted)  # before streaming, so errors get a page

    async def pages() -> AsyncIterator[bytes]:
        yield csv_head(Entry.__struct_fields__)
        found = first
        while True:
            yield csv_rows(
                [getattr(entry, name) for name in Entry.__struct_fields__] for entry in found.entries
            )
            if found.next_cursor is None:
                return
            wanted.cursor = found.next_cursor
            found = await read_audit(services, reach, wanted)

    return StreamingResponse(pages(), headers=attachment("runguard-audit.csv"), media_type="text/csv")


async def show_policy_history(visit: Visit) -> Response:
    editor = Editor(visit)
    page = validate(AuditPaging, {"limit": _VERSIONS_SHOWN, "cursor": visit.query.get("cursor")})
    versions, cursor = await visit.services.database.read(
        find_versions, editor.account.account_id, editor.app, page, visit.now
    )
    return await visit.page(
        "policy_history",
        editor=editor,
        app=editor.app,
        apps=visit.apps,
        versions=versions,
        cursor=cursor,
        differences=differences,
        keep_routing=keep_routing,
        notices={"restored": "That version is restored. It holds on every server within seconds."},
    )


async def restore_policy(visit: Visit) -> Response:
    editor = Editor(visit)
    if visit.edit(editor.fields).is_stale:
        return await show_policy_history(visit)
    await restore(visit.services, visit.actor, editor.app, visit.form.get("version", ""), editor.tags)
    return redirect(f"{editor.path}/history", done="restored")


def _filters(visit: Visit) -> dict[str, str]:
    return {name: text for name in _FILTERS if (text := visit.query.get(name, "").strip())}


PAGES = [
    Page("GET", "/audit", show_audit),
    Page("GET", "/audit.csv", export_audit),
    Page("GET", "/apps/{app_id}/policy/history", show_policy_history),
    Page("POST", "/apps/{app_id}/policy/restore", restore_policy),
    Page("GET", "/account/policy/history", show_policy_history),
    Page("POST", "/account/policy/restore", restore_policy),
]
