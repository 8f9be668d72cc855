"""Writes the tables in docs/reference/ from the code's own descriptions. `make docs` runs it.

A page marks each table's place with <!-- generated: NAME --> and <!-- end -->. The prose around it is left alone.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import typer.main
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from runguard import cli
from runguard.app import ENDPOINTS
from runguard.checks import installed_checks
from runguard.checks.base import CheckSettings
from runguard.common.limits import LIMITS, PERIODS, SCOPES, Limit
from runguard.policy import GeneralSettings
from runguard.settings import Settings
from runguard.web.doors.guard.request import GuardRequest
from runguard.web.permissions import Access

PAGES = sorted((Path(__file__).parents[1] / "docs/reference").glob("*.md"))
_PLACE = re.compile(r"(<!-- generated: ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)
_KEYS: dict[Access, str] = {"public": "none", "account_viewer": "account viewer", "account": "account admin"}
_ACCOUNT_ACCESS: dict[Access, Access] = {"viewer": "account_viewer", "admin": "account"}

Row = Sequence[str]


def with_current_tables(page: str) -> str:
    return _PLACE.sub(lambda place: f"{place[1]}{_markdown(_table(place[2]))}{place[3]}", page)


def _table(name: str) -> Iterable[Row]:
    """Its first row is the heading."""
    match name.split():
        case ["environment"]:
            return _environment()
        case ["commands"]:
            return [("command", "what it does"), *_commands(typer.main.get_command(cli.app), "runguard")]
        case ["routes"]:
            return _routes()
        case ["request"]:
            fields = GuardRequest.model_fields.items()
            return [("field", "meaning"), *((f"`{name}`", _meaning(name, field)) for name, field in fields)]
        case ["limits"]:
            return _limits()
        case ["general", "settings"]:
            return _settings(GeneralSettings)
        case ["common", "settings"]:
            return _settings(CheckSettings)
        case [check, "settings"]:
            return _settings(installed_checks()[check].Settings, without=list(CheckSettings.model_fields))
    raise ValueError(f"There is no table named {name!r}.")


def _environment() -> Iterator[Row]:
    yield "variable", "default", "meaning"
    for name, field in Settings.model_fields.items():
        variable = field.validation_alias or f"{Settings.model_config['env_prefix']}{name.upper()}"
        yield f"`{variable}`", _default(field), _meaning(name, field)


def _commands(command: Any, line: str) -> Iterator[Row]:
    if subcommands := getattr(command, "commands", None):
        for name, subcommand in sorted(subcommands.items()):
            yield from _commands(subcommand, f"{line} {name}")
    else:
        options_first = sorted(command.params, key=lambda each: each.param_type_name != "option")
        usage = " ".join([line, *map(_usage, options_first)])
        yield f"`{usage}`", " ".join(command.help.split("\n\n")[0].split())


def _usage(parameter: Any) -> str:
    if parameter.param_type_name == "option":
        return f"[{parameter.opts[0]}{'' if parameter.is_flag else '=…'}]"
    return str(parameter.metavar or parameter.name.upper()) + ("…" if parameter.nargs < 0 else "")


def _settings(model: type[BaseModel], without: Sequence[str] = ()) -> Iterator[Row]:
    yield "setting", "default", "meaning"
    for name, field in model.model_fields.items():
        is_in_limits_table = name in LIMITS and field.default is None
        if name not in without and not is_in_limits_table:
            yield f"`{name}`", _default(field), _meaning(name, field)


def _limits() -> Iterator[Row]:
    yield list(PERIODS)
    for scope in SCOPES.values():
        yield [f"`{Limit(scope, period).setting}`" for period in PERIODS.values()]


def _routes() -> Iterator[Row]:
    """Routes that do the same share a row, and a dagger stands for an app's route's twin on the account."""
    listed = {(each.method, each.path): each for each in ENDPOINTS if each.in_schema}
    twins = {}
    for (method, path), endpoint in listed.items():
        twin = listed.get((method, path.replace("/apps/{app_id}/", "/account/")))
        if twin and twin.access == _ACCOUNT_ACCESS.get(endpoint.access):
            twins[method, path] = method, twin.path
    rows: dict[tuple[str, str], list[str]] = {}
    for (method, path), endpoint in listed.items():
        if (method, path) not in twins.values():
            route = f"`{method} {path.replace(':path}', '}')}`{'†' if (method, path) in twins else ''}"
            rows.setdefault((_KEYS.get(endpoint.access, endpoint.access), endpoint.summary), []).append(route)
    yield "route", "key", "what it does"
    for (key, summary), routes in rows.items():
        yield ", ".join(routes), key, f"{summary}."


def _default(field: FieldInfo) -> str:
    """One that is computed may differ between machines, so its description tells it."""
    value = field.default
    if field.default_factory or value in (None, [], {}):
        return ""
    if isinstance(value, BaseModel):
        return f"`{json.dumps(value.model_dump(exclude_none=True), default=float)}`"
    return f"`{value if isinstance(value, str | Decimal) else json.dumps(value)}`"


def _meaning(name: str, field: FieldInfo) -> str:
    if not field.description:
        raise ValueError(f"Give the field {name} a description of one short sentence.")
    return field.description


def _markdown(rows: Iterable[Row]) -> str:
    heading, *body = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |\n" for row in rows]
    return "".join([heading, "|---" * (heading.count("|") - 1), "|\n", *body])


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(with_current_tables(path.read_text(encoding="utf-8")), encoding="utf-8")
