"""Keeps secrets out of the file: finds those that are written in it, and fills in ${NAME}."""

import re
from collections.abc import Iterator, Mapping, Sequence

from runguard.cli.as_code.yaml_tree import Mistake
from runguard.common.masking.stand_ins import with_stand_ins
from runguard.routing import is_placeholder

_VARIABLE = re.compile(r"\$\$\{|\$\{(?:([A-Za-z_][A-Za-z0-9_]*+)\})?")
_USE_A_VARIABLE = "Put it in an environment variable, and write ${NAME} here"
_SECRET_FIELDS = ("url", "webhookurl", "routingkey", "integrationkey", "secret")
# Any path may be a credential, so only what reads as words and versions passes: /openai/v1beta, /gpt-4o.
_PLAIN_WORD = re.compile(r"(?!secret|token$|key$|passw)(?:[a-z]{0,14}\d{0,2}|v\d[a-z]{1,5}\d?|\d{1,4}[a-z]?)")
_PLAIN_QUERY = re.compile(r"(?:api-version=[\w.-]{1,24}|[\w-]*=?)")


class SecretError(Exception):
    """The message quotes no value."""


def written_keys(text: str) -> Iterator[Mistake]:
    """Comments too end up in git."""
    for number, line in enumerate(text.split("\n"), 1):
        if any(with_stand_ins(word) != word for word in _VARIABLE.sub(" ", line).split()):
            yield Mistake(number, f"a key or a password is written in the file. {_USE_A_VARIABLE}.")


def refuse_written_secret(place: Sequence[str], text: str) -> None:
    """`place` is the path in lower case, with no separators in its names. Raises SecretError."""
    if is_placeholder(text) or not place:
        return
    within = list(place[2:] if place[0] == "apps" else place[1:])
    section = within[0] if within else ""
    written = _VARIABLE.sub("", text).strip()
    is_url = place[-1].endswith(("url", "upstream")) or section in ("upstreams", "mcpservers")
    is_key = section == "providerkeys" and within[2:] != ["url"]
    is_secret = is_key or (section == "channels" and place[-1] in _SECRET_FIELDS)
    if is_secret and written and not (is_url and variables_in(text)):
        raise SecretError(f"this is a secret, and must not be in the file. {_USE_A_VARIABLE}")
    if is_url and not _is_plain_url(written):
        raise SecretError(f"this URL's path or query may be a secret. {_USE_A_VARIABLE}")


def _is_plain_url(url: str) -> bool:
    address, _, query = url.partition("?")
    path = address.split("//", 1)[-1].partition("/")[2]
    return all(map(_PLAIN_WORD.fullmatch, re.split(r"[/._-]", path))) and all(
        _PLAIN_QUERY.fullmatch(pair) and ("=" in pair or _PLAIN_WORD.fullmatch(pair))
        for pair in query.split("&")
    )


def variables_in(text: str) -> list[str]:
    return [name for name in _VARIABLE.findall(text) if name]


def fill(text: str, environment: Mapping[str, str]) -> str:
    """Raises SecretError."""
    # A CI system gives a secret that it lacks as an empty variable.
    if missing := [name for name in variables_in(text) if not environment.get(name, "").strip()]:
        raise SecretError(f"set the environment variable {' and '.join(missing)}, which is missing or empty")

    def value(found: re.Match[str]) -> str:
        if found[0] == "${":
            raise SecretError("write a variable as ${NAME}, with no default. For the text ${, write $${")
        return environment[found[1]].strip() if found[1] else "${"

    return _VARIABLE.sub(value, text)
