"""A healthy agent's tool calls and their results, in generated text."""

import json
import random
from collections.abc import Iterator
from typing import Any

from benchmarks.speed.text import prose, vocabulary

# The deciles of a result's length in 65,620 recorded tool calls. The recordings cut results at 2,000 characters.
_RESULT_CHARACTERS = (2, 18, 23, 45, 75, 190, 490, 1200, 2000, 2000, 2000)
_ERROR_SHARE = 0.05
_EMPTY_SHARE = 0.02
_CONFIRMATIONS = ("OK", "Done.", "true", "The action succeeded.", "Saved 1 record.", "exit code 0")
_ERRORS = ("Error: {} not found", "Invalid value for '{}'.", "KeyError: '{}'", "No such file: {}.py")

Step = tuple[str, dict[str, Any], dict[str, Any]]


def steps(rng: random.Random) -> Iterator[Step]:
    """A tool's name, its arguments and its result, without end. No call repeats, and no failure follows another."""
    failed = False
    while True:
        tool, args, result = _step(rng)
        failed = not failed and rng.random() < _ERROR_SHARE
        if failed:
            result = {"error": rng.choice(_ERRORS).format(rng.choice(vocabulary()))}
        elif rng.random() < _EMPTY_SHARE:
            result = {"output": rng.choice(("", []))}
        yield tool, args, result


def _step(rng: random.Random) -> Step:
    a, b, c, d = rng.sample(vocabulary(), 4)
    decile = rng.randrange(10)
    size = rng.randint(_RESULT_CHARACTERS[decile], _RESULT_CHARACTERS[decile + 1])
    if size < 25:
        output = {"output": rng.choice(_CONFIRMATIONS)}
        if rng.random() < 0.5:
            return "click", {"element": f"{a} {rng.randrange(1000)}"}, output
        return "write_file", {"path": f"src/{a}/{b}.py", "text": _lines(rng, rng.randint(50, 2000))}, output
    match rng.randrange(5):
        case 0:
            return "web_search", {"query": f"{a} {b} for {c} {d}", "limit": 5}, {"output": prose(rng, size)}
        case 1:
            return "read_file", {"path": f"src/{a}/{b}_{c}.py"}, {"output": _lines(rng, size)}
        case 2:
            return "shell", {"command": f"grep -rn {a}_{b} src/{c}"}, {"output": _lines(rng, size)}
        case 3:
            url = f"https://api.example.com/v1/{a}/{rng.randrange(10**6)}"
            result = {"output": prose(rng, size), "status_code": 200}
            return "http_request", {"method": "GET", "url": url}, result
    sql = f"select {a}, {b} from {c} where {d} > {rng.randrange(100)}"
    return "sql", {"sql": sql}, {"output": _rows(rng, size)}


def _lines(rng: random.Random, characters: int) -> str:
    return "\n".join(f"{n + 1:4}  {prose(rng, 40)}" for n in range(max(1, characters // 50)))


def _rows(rng: random.Random, characters: int) -> list[dict[str, Any]]:
    rows = []
    while characters > 0:
        rows.append({"id": rng.randrange(10**6), "name": prose(rng, 8), "note": prose(rng, 20)})
        characters -= len(json.dumps(rows[-1]))
    return rows
