"""Writes settings as YAML that `runguard apply` reads back the same."""

import re
from typing import Any

import yaml


class _Dumper(yaml.SafeDumper):  # type: ignore[misc, unused-ignore]
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    # YAML 1.1 would leave 1e3 and nULL bare, and would fold some line breaks.
    needs_quotes = not text.isprintable() or re.fullmatch(r"(?i)-?[\d.]+e[+-]?\d+|true|false|null", text)
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, '"' if needs_quotes else None)


_Dumper.add_representer(str, _text)


def as_yaml(settings: dict[str, Any]) -> str:
    return str(yaml.dump(_escaped(settings), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000))


def _escaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _escaped(member) for name, member in value.items()}
    if isinstance(value, list):
        return [_escaped(item) for item in value]
    return value.replace("${", "$${") if isinstance(value, str) else value
