"""YAML as a tree that knows its lines. No scalar gets a type here, so `off` and `123` are still as written."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import yaml

MAX_BYTES = 1 << 20
_MOST_VALUES = 50_000
_DEEPEST = 20


class Mistake(NamedTuple):
    line: int
    problem: str  # with its fix


class FileError(Exception):
    def __init__(self, mistakes: Iterable[Mistake]) -> None:
        self.mistakes = sorted(set(mistakes))


@dataclass(frozen=True)
class Node:
    line: int  # of its key, if it has one
    value: "str | list[Node] | dict[str, Node]"
    is_plain: bool = False  # a scalar with no quotes


def decode(data: bytes) -> str:
    """Raises FileError."""
    if len(data) > MAX_BYTES:
        raise _error(data.count(b"\n") + 1, "the file passes 1 MiB here. Split its apps among several files.")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise _error(line, "this is not UTF-8. Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse(text: str, mistakes: list[Mistake]) -> Node:
    """Adds the mistakes that leave the rest readable to the list, and raises FileError for the others."""
    try:
        return _Builder(yaml.parse(text, yaml.SafeLoader), mistakes).document()
    except FileError as error:
        fatal = error.mistakes
    except yaml.MarkedYAMLError as error:
        fatal = list(_syntax_mistakes(text.split("\n"), error))
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        fatal = [Mistake(line, f"remove the control character U+{error.character:04X}.")]
    raise FileError([*mistakes, *fatal])


class _Builder:
    def __init__(self, events: Iterator[yaml.Event], mistakes: list[Mistake]) -> None:
        self._events = events
        self._mistakes = mistakes
        # An alias counts as all that it stands for, so a few lines cannot grow into gigabytes.
        self._anchors: dict[str, tuple[Node, int, int]] = {}
        self._values = self._characters = 0

    def document(self) -> Node:
        found = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (node := self._node(event, 0)).value != "":
                if found is not None:
                    raise _error(node.line, "a second document begins. Join the two, and remove the ---.")
                found = node
        if found is None:
            raise _error(1, "the file is empty. Begin with account: or apps:, as `runguard export` does.")
        return found

    def _node(self, event: yaml.Event, depth: int) -> Node:
        assert isinstance(event, yaml.NodeEvent) and event.start_mark
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event.anchor or "", line, depth)
        if depth > _DEEPEST:
            raise _error(line, f"this is nested more than {_DEEPEST} deep, which no setting is.")
        if getattr(event, "tag", None):
            raise _error(line, "remove the tag that begins with !. If it is text, put it in quotes.")
        values, characters = self._values, self._characters
        if isinstance(event, yaml.ScalarEvent):
            node = Node(line, event.value, not event.style)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Node(line, list(self._members(depth)))
        else:
            node = Node(line, self._mapping(depth))
        self._count(line, 1, len(node.value))
        if event.anchor:
            self._anchors[event.anchor] = node, self._values - values, self._characters - characters
        return node

    def _alias(self, name: str, line: int, depth: int) -> Node:
        if name not in self._anchors:
            raise _error(
                line, "no anchor (&name) ends before this alias (*name). If it is text, put it in quotes."
            )
        node, values, characters = self._anchors[name]
        self._count(line, values, characters)
        if depth + _height(node) > _DEEPEST:
            raise _error(line, f"this alias nests more than {_DEEPEST} deep, which no setting does.")
        return node

    def _members(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _mapping(self, depth: int) -> dict[str, Node]:
        own: dict[str, Node] = {}
        members = self._members(depth)
        for key, node in zip(members, members, strict=True):
            if not isinstance(key.value, str):
                raise _error(key.line, "a key must be a name. If {{ }} is a template, write ${NAME} instead.")
            if (first := own.get(name := key.value.strip())) is not None:
                problem = f"{name[:80]} is a duplicate of the key on line {first.line}. Keep one of them."
                self._mistakes.append(Mistake(key.line, problem))
            else:
                own[name] = replace(node, line=key.line)
        if (merged := own.pop("<<", None)) is not None:
            for source in merged.value if isinstance(merged.value, list) else [merged]:
                if not isinstance(source.value, dict):
                    raise _error(merged.line, "<< takes the alias of a mapping, such as <<: *defaults.")
                own = source.value | own
        return own

    def _count(self, line: int, values: int, characters: int) -> None:
        self._values += values
        self._characters += characters
        if self._values > _MOST_VALUES or self._characters > MAX_BYTES:
            raise _error(
                line,
                f"with its aliases written out, the file passes {_MOST_VALUES:,} values or 1 MiB here. "
                "Use fewer aliases, or split its apps among several files.",
            )


def _height(node: Node) -> int:
    if isinstance(node.value, str):
        return 0
    members = node.value.values() if isinstance(node.value, dict) else node.value
    return 1 + max(map(_height, members), default=0)


def _syntax_mistakes(lines: list[str], error: yaml.MarkedYAMLError) -> Iterator[Mistake]:
    """The parser's own message is not used whole, since it quotes the line, which may hold a secret."""
    problem, context = error.problem or "", error.context or ""
    # These are noticed only further down, or at the end of the file.
    is_unclosed = "quoted scalar" in context or "simple key" in context or "stream end" in problem
    mark = (error.context_mark if is_unclosed else None) or error.problem_mark
    line = min(mark.line + 1 if mark else 1, len(lines))
    if r"'\t'" in problem:
        tabs = (
            n for n, text in enumerate(lines, 1) if n == line or (n > line and text.lstrip(" ")[:1] == "\t")
        )
        yield from (Mistake(n, "YAML allows no tab here. Use spaces.") for n in tabs)
        return
    if "start any token" in problem:
        fix = "Remove that character, or the line if it is a code fence. If it begins a text, put the text in quotes"
    elif "flow" in context and "${" in lines[line - 1]:
        fix = 'Between { } or [ ], put a variable in quotes: "${NAME}"'
    elif "flow" in context:
        fix = f"Check the commas and the closing bracket from line {(error.context_mark or mark).line + 1} on"
    elif "quoted scalar" in context:
        fix = "Close the quote. Between double quotes, write a backslash twice"
    elif "simple key" in context:
        fix = "Write key: value, with a space after the colon"
    else:
        fix = "Check the indentation and the colons here and on the line above, and put text with a colon in quotes"
    yield Mistake(line, f"this is not valid YAML ({problem}). {fix}.")


def _error(line: int, problem: str) -> FileError:
    return FileError([Mistake(line, problem)])
