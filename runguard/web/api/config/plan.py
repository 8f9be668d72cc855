"""What applying a document changes, and what is wrong with it."""

from collections.abc import Collection, Iterator
from typing import Any, Literal

from msgspec import Struct, field

from runguard.policy import no_such_setting
from runguard.web.errors import ApiError
from runguard.web.lenient import snake_case

Path = tuple[str, ...]
MOST_MISTAKES = 100
HIDDEN = "(hidden)"  # stands for a stored secret in an export, and keeps it when that is applied


class Change(Struct):
    app_id: str | None  # None: the account
    path: Path  # in the document
    name: str
    action: Literal["add", "change", "remove"]
    before: Any = None  # only a policy's settings have these two, and never a secret
    after: Any = None


class Plan(Struct):
    etag: str = ""  # of what the document names, before the changes
    changes: list[Change] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Mistake(Struct, frozen=True):
    path: Path
    problem: str


class Mistakes(list[Mistake]):
    def add(self, path: Path, problem: str) -> None:
        self.append(Mistake(tuple(name[:80] for name in path), problem))

    def add_refusal(self, path: Path, error: ApiError) -> str:
        """For an error made by `invalid`. Returns its field."""
        name, _, problem = error.detail.partition(": ")
        self.add((*path, name), problem)
        return name

    def members(self, path: Path, value: Any, example: str) -> dict[str, Any]:
        if isinstance(value, dict):
            return value
        self.add(path, f"it must be a mapping, such as {example}. Check the indentation below it")
        return {}

    def fields(self, path: Path, value: Any, known: Collection[str]) -> dict[str, Any]:
        """Those that are known, by their tidy names."""
        found = {}
        for name, member in self.tidy(path, self.members(path, value, f"{next(iter(known))}: …")):
            if name in known:
                found[name] = member
            elif len(self) < MOST_MISTAKES:
                self.add((*path, name), no_such_setting(name, known))
        return found

    def tidy(self, path: Path, members: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        spellings: dict[str, str] = {}
        for name, value in members.items():
            if (first := spellings.setdefault(snake_case(name), name)) == name:
                yield snake_case(name), value
            else:
                self.add((*path, name), f"it is a duplicate of {first[:80]}. Keep one of them")
