"""Finds standing text, which comes with every result.

A banner is a line that stays the same beside different answers. A tally is a line whose number counts the calls.
A caption is a line whose numbers tell which lines are shown.
A banner that has never come with anything else cannot be told from an error that repeats.
"""

import re
from itertools import pairwise

from msgspec import Struct

from runguard.checks.spiral.fingerprint.novelty import Seen
from runguard.checks.spiral.fingerprint.text import digest

_EDGE, _CLAUSE, _COMPARED = 400, 80, 2048  # characters
_BANNER_LINES = 3
_SIGHTINGS = (b"\1", b"\2", b"\3")  # a banner has come with this many different answers
_NUMBERED = re.compile(
    r"(\D{0,80}+)(\d{1,12}+)(?! ?%|[.:]\w|[a-z])"
)  # not a percentage, a time or a file's name
_LAST_CLAUSE = re.compile(r""".*(?:[.!?。,] ?(?=["\w])| (?=[(\[]))(?<!\d[.,])""")
_TIMING = re.compile(r"[,;] ?\D{0,12}\d[\d.]* ?m?s\W?$")
_NUMBER = re.compile(rb"\d{1,9}")
_DIGIT = re.compile(r"\d")
_STEPS = 3
_SHORTEST_RANGE = 5  # lines


def note_banner(text: str, answer: int, seen: Seen) -> None:
    """Count the lines at a result's edges, once for each different `answer` that they come with.

    Answers that differ only in numbers count as one, or an error beside a counter would pass for a banner.
    """
    if text.find("\n", 0, _COMPARED) < 0:
        return
    head, last = text[:_EDGE].split("\n", _BANNER_LINES)[:-1], text[-_EDGE:].rstrip().rpartition("\n")[2]
    digitless = b"\0" + text[:_COMPARED].encode().translate(None, b"0123456789")
    if seen.learn([b"%d" % answer, digitless]) == 2:
        lines = [*dict.fromkeys(map(str.encode, filter(None, (*head, last))))]
        for sighting in _SIGHTINGS:
            new = seen.sift([line + sighting for line in lines])
            if len(new) == len(lines):
                break
            lines = [line for line in lines if line + sighting not in new]


def without_banner(text: str, seen: Seen) -> str | None:
    """The start of a text without its banner, or None if it has none."""
    lines = text[:_COMPARED].split("\n", _BANNER_LINES + 1)  # bad news is read near the start
    own = [line for line in lines if not _is_banner(line.encode(), seen)]
    return "\n".join(own) if len(own) < len(lines) else None


def _is_banner(line: bytes, seen: Seen) -> bool:
    return all(seen.knows(line + sighting) for sighting in _SIGHTINGS)


def is_caption(line: bytes, lines: list[bytes]) -> bool:
    """Whether a line at an edge of `lines` names a range as long as the rest, in whatever words."""
    if len(line) > _CLAUSE * 2 or len(lines) <= _SHORTEST_RANGE or line not in (lines[0], lines[-1]):
        return False
    numbers = map(int, _NUMBER.findall(line))
    return any(1 <= len(lines) - (end - start) <= 3 for start, end in pairwise(numbers))


class Tally(Struct, array_like=True, gc=False):
    """Follows the first number at one edge of a run's results, while it moves one way with every result."""

    label: int = 0  # a hash of the words before the number
    number: int = 0
    steps: int = 0  # below 0 for a countdown
    by_ones: bool = True
    key: int = 0  # of the last call
    tool: int = 0
    spans_calls: bool = False
    spans_tools: bool = False

    @property
    def is_common(self) -> bool:
        """Whether it moves whichever call is made, and so is about none of them.

        One tool's answers about different things may rise by chance, but hardly by one each time.
        """
        return self.spans_tools or (self.spans_calls and self.by_ones)

    def follow(self, edge: str, key: int, tool: str) -> bool:
        """Whether the number in `edge` has kept moving one way."""
        if not (found := edge and _NUMBERED.match(edge)):
            self.label = 0
            return False
        label, number, tool_hash = digest(found[1].encode()), int(found[2]), digest(tool.encode())
        step = number - self.number
        if label == self.label and step and step * self.steps >= 0:
            self.steps += 1 if step > 0 else -1
            self.by_ones &= abs(step) == 1
            self.spans_calls |= key != self.key
            self.spans_tools |= tool_hash != self.tool
        else:
            self.steps, self.by_ones, self.spans_calls, self.spans_tools = 0, True, False, False
        self.label, self.number, self.key, self.tool = label, number, key, tool_hash
        return abs(self.steps) >= _STEPS


def edges(text: str) -> tuple[str, str]:
    """The first and the last line of a text. A single line has no first, and ends in its last clause but a timing."""
    end = text[-_COMPARED:].rstrip()
    if (cut := end.rfind("\n")) >= 0:
        return text[: max(0, text.find("\n", 0, _EDGE))], end[cut + 1 :]
    end = end[-_CLAUSE:]
    clause = _DIGIT.search(end) and _LAST_CLAUSE.match(_TIMING.sub("", end))
    return "", end[clause.end() :] if clause else ""
