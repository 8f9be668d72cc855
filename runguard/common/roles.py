"""The team's roles, and reading which of an identity provider's groups has which."""

import json
import re
from collections.abc import Iterable
from typing import Any, Literal, get_args

Role = Literal["viewer", "operator", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)  # each may do all that those before it may

_FORMS = 'pairs such as platform=admin,staff=viewer, or JSON such as {"platform": "admin", "staff": "viewer"}'
_QUOTES = "\"'"


def highest(roles: Iterable[Role]) -> Role | None:
    return max(roles, key=ROLES.index, default=None)


def read_group_roles(setting: Any) -> dict[str, Role]:
    """Roles by group. Raises ValueError, which quotes nothing of the setting."""
    pairs = list(setting.items()) if isinstance(setting, dict) else _pairs(_unquoted(str(setting)))
    if not pairs:
        raise ValueError(f"it names no group, so nobody could sign on. Write {_FORMS}")
    found: dict[str, Role] = {}
    for number, (name, value) in enumerate(pairs, 1):
        # {"admin": ["platform", "security"]} can mean only one thing.
        groups, typed = (value, name) if isinstance(value, list) else ([name], value)
        role = next((role for role in ROLES if role == str(typed).strip().lower()), None)
        if role is None:
            raise ValueError(f"the role in entry {number} must be viewer, operator or admin. Write {_FORMS}")
        for group in groups:
            if not isinstance(group, str) or not (group := group.strip()):
                raise ValueError(f"entry {number} needs a group's name. Write {_FORMS}")
            found[group] = max(role, found.get(group, role), key=ROLES.index)
    return found or read_group_roles({})


def _pairs(text: str) -> list[tuple[str, Any]]:
    if text.startswith("{"):
        try:
            return list(json.loads(text, object_pairs_hook=tuple))  # keeps a group that is named twice
        except ValueError:
            raise ValueError(f"it is not valid JSON. Write {_FORMS}") from None
    sign = "=" if "=" in text else ":"
    pair = re.compile(rf"([^=,;\n]*?){sign}[ \t]*([^\s,;{sign}]*)(?:[\s,;]+|$)")
    pairs: list[tuple[str, Any]] = []
    rest = text.lstrip(",; \t\r\n")
    while rest:
        if (match := pair.match(rest)) is None:
            raise ValueError(
                f"entry {len(pairs) + 1} is not group=role. Write {_FORMS}. "
                "A group with a comma, semicolon or equals sign in its name needs JSON"
            )
        pairs.append((_unquoted(match[1]), _unquoted(match[2])))
        rest = rest[match.end() :]
    return pairs


def _unquoted(text: str) -> str:
    """Docker's env files keep the quotes that a shell would take off."""
    text = text.strip()
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in _QUOTES and text[0] not in text[1:-1]
    return text[1:-1].strip() if is_quoted else text
