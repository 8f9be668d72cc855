"""What is wrong with the input, told briefly."""

import re
from collections import Counter
from dataclasses import dataclass

_OF_A_KIND = 5
_KINDS = 10
_PARTICULARS = re.compile(r"\d+|`[^`]*`|'[^']*'")


@dataclass(frozen=True)
class Problem:
    file: str
    line: int
    problem: str
    is_note: bool = False  # worth saying, but no failure

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.problem}"


class Problems:
    """Keeps the first few problems of the first few kinds, and counts the rest."""

    def __init__(self) -> None:
        self._kept: list[Problem] = []
        self._kinds: Counter[str] = Counter()
        self._first_left_out: Problem | None = None
        self._left_out = 0
        self._are_notes = True

    def append(self, problem: Problem) -> None:
        kind = _PARTICULARS.sub("", problem.problem)
        if self._kinds[kind] < _OF_A_KIND and (kind in self._kinds or len(self._kinds) < _KINDS):
            self._kinds[kind] += 1
            self._kept.append(problem)
        else:
            self._first_left_out = self._first_left_out or problem
            self._left_out += 1
            self._are_notes &= problem.is_note

    def listed(self) -> list[Problem]:
        if (first := self._first_left_out) is None or self._left_out == 1:
            return [*self._kept, *filter(None, [first])]
        text = f"{first.problem} ({self._left_out - 1:,} later problems are not shown)"
        return [*self._kept, Problem(first.file, first.line, text, self._are_notes)]
