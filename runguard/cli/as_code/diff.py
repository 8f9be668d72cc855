"""The server's list of changes, for people to read."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

from runguard.cli.as_code.document import Document
from runguard.cli.as_code.secrets import variables_in
from runguard.cli.as_code.yaml_tree import Node
from runguard.routing import is_placeholder


def diff_lines(plan: Mapping[str, Any], document: Document) -> Iterator[str]:
    for owner, changes in groupby(plan["changes"], lambda change: change["app_id"]):
        yield "account" if owner is None else f"app {owner}"
        for change in changes:
            yield f"  {_line(change, document)}"
    yield from (f"Note: {note}" for note in plan["notes"])


def _line(change: Mapping[str, Any], document: Document) -> str:
    path, action = change["path"], change["action"]
    name = change["name"]
    if action == "remove":
        return f"- {name}: {_shown(change['before'])}"
    if change["after"] is None:
        return f"{'+' if action == 'add' else '~'} {name}"
    before, after = _shown(change["before"]), _shown(change["after"])
    written = _as_written(document.find(path))
    if variables_in(_shown(written)):
        before, after = "(hidden)", _shown(written)
    elif is_placeholder(after):  # the file's own URL says more
        after = _shown(written)
    return f"+ {name}: {after}" if action == "add" else f"~ {name}: {before} -> {after}"


def _as_written(node: Node) -> Any:
    if isinstance(node.value, dict):
        return {name: _as_written(member) for name, member in node.value.items()}
    return node.value if isinstance(node.value, str) else [_as_written(item) for item in node.value]


def _shown(value: Any) -> str:
    return (
        value
        if isinstance(value, str) and re.fullmatch(r"\S+", value)
        else json.dumps(value, ensure_ascii=False)
    )
