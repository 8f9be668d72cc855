"""A file as the JSON that the server takes, and the way back from the server's answers to the file's lines."""

import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from runguard.cli.as_code.secrets import SecretError, fill, refuse_written_secret, variables_in, written_keys
from runguard.cli.as_code.yaml_tree import FileError, Mistake, Node, decode, parse

_WORDS = {"true": True, "false": False, "null": None, "~": None}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(?:\.[0-9]{1,30})?(?:[eE][+-]?[0-9]{1,2})?")
# In the indentation, or after a key's colon, YAML takes these for text.
_ODD_SPACE = re.compile(r"[ -]*+(?:[\w.-]++:)?[\xa0\u2000-\u200b\u202f\u3000\ufeff]")
_LEFT_OUT = object()


class Document:
    def __init__(self, data: bytes, environment: Mapping[str, str]) -> None:
        """Raises FileError if it cannot be read at all. Other mistakes wait for those that the server finds."""
        text = decode(data)
        self._environment = environment
        self._variables: set[str] = set()
        self._left_out: list[tuple[str, ...]] = []
        self._mistakes = list(written_keys(text))
        self._lines_with_keys = {mistake.line for mistake in self._mistakes}
        if odd := [number for number, line in enumerate(text.split("\n"), 1) if _ODD_SPACE.match(line)]:
            problem = "this line has a no-break or other special space. Use ordinary spaces."
            raise FileError(Mistake(number, problem) for number in odd)
        try:
            self._root = parse(text, self._mistakes)
        except FileError as error:
            raise self._error(error.mistakes) from None
        if not isinstance(self._root.value, dict):
            raise FileError(
                [Mistake(self._root.line, "begin with account: or apps:, as `runguard export` does.")]
            )
        self.values: dict[str, Any] = self._read(self._root, ())

    def check(self, from_server: Iterable[Mapping[str, Any]] = ()) -> None:
        """Raises FileError with the server's mistakes and its own, if there are any."""
        mistakes, left_out = list(self._mistakes), {_fold(".".join(path)) for path in self._left_out}
        for mistake in from_server:
            name = ".".join(mistake["path"])
            if _fold(name) not in left_out:  # the server would only say that it is missing
                problem = self._without_values(mistake["problem"]).rstrip(".")
                end = "" if problem.endswith("?") else "."
                mistakes.append(Mistake(self.find(mistake["path"]).line, f"{name}: {problem}{end}"))
        if mistakes:
            raise self._error(mistakes)

    def find(self, path: Sequence[str]) -> Node:
        """The deepest node on a path that the server names. It may have tidied the names, or joined them with dots."""
        node, rest = self._root, ".".join(path)
        while rest and not isinstance(node.value, str):
            members = node.value if isinstance(node.value, dict) else _numbered(node.value)
            names = [name for name in members if f"{rest}.".startswith(f"{name}.")] or [
                name for name in members if _fold(name) == _fold(rest.partition(".")[0])
            ]
            if not names:
                break
            name = max(names, key=len)  # gpt-4.1, not gpt-4
            node, rest = members[name], ".".join(rest.split(".")[name.count(".") + 1 :])
        return node

    def _read(self, node: Node, path: tuple[str, ...]) -> Any:
        if isinstance(node.value, str):
            try:
                return self._scalar(node.value, node.is_plain, path)
            except SecretError as error:
                self._mistakes.append(Mistake(node.line, f"{'.'.join(path)}: {error}."))
                self._left_out.append(path)
                return _LEFT_OUT
        members = node.value if isinstance(node.value, dict) else _numbered(node.value)
        read = {name: self._read(member, (*path, name)) for name, member in members.items()}
        kept = {name: value for name, value in read.items() if value is not _LEFT_OUT}
        return kept if isinstance(node.value, dict) else list(kept.values())

    def _scalar(self, text: str, is_plain: bool, path: tuple[str, ...]) -> Any:
        place = [_fold(name) for name in path]
        if is_plain and not text:
            if place[:-1] == ["apps"]:
                return {}
            # Taken as null, it would lift a limit: {max_usd: 1,500} is max_usd: 1 and an empty key 500.
            if path[-1][:1].isdigit():
                raise SecretError("it has no value. Write a number with a decimal point and no commas")
            raise SecretError(
                "it has no value. Put one after the colon and a space, indent the lines below it, or remove it"
            )
        if is_plain and text.lower() in _WORDS:
            return _WORDS[text.lower()]
        refuse_written_secret(place, text)
        self._variables.update(variables_in(text))
        return _number(text) if is_plain and _NUMBER.fullmatch(text) else fill(text, self._environment)

    def _without_values(self, message: str) -> str:
        for name in self._variables:
            if value := self._environment.get(name, "").strip():
                message = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", f"${{{name}}}", message)
        return message

    def _error(self, mistakes: Iterable[Mistake]) -> FileError:
        """Of a line with a key, nothing else is said, since another message might quote it."""
        own = self._mistakes[: len(self._lines_with_keys)]
        return FileError([*own, *(each for each in mistakes if each.line not in self._lines_with_keys)])


def _number(text: str) -> int | float | str:
    """A decimal that a float would change stays text, which the server reads exactly."""
    number = Decimal(text)
    if ("." not in text or "e" in text.lower()) and number == int(number) and abs(number) < 10**18:
        return int(number)
    return float(text) if Decimal(repr(float(text))) == number else text


def _numbered(items: list[Node]) -> dict[str, Node]:
    return {str(index): item for index, item in enumerate(items)}


def _fold(name: str) -> str:
    return re.sub(r"[ _-]", "", name).lower()
