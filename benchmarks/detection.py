"""The spiral check's scores on a folder of recorded runs, and the plot of them.

python benchmarks/detection.py FOLDER [--plot docs/images/detection.svg]
"""

import argparse
from html import escape
from pathlib import Path

from runguard.policy import Policy
from runguard.replay.files import files_in
from runguard.replay.report import play_files
from runguard.replay.scoring import scores

SETTINGS = {
    "cautious": ("cautious", True),
    "balanced": ("balanced", True),
    "eager": ("eager", True),
    "balanced, no results": ("balanced", False),
}
# False stops and catches on the same runs. They came with the data and are not measured by this script.
# The third number moves the label up or down, so that neighbours stay readable.
OTHERS = {
    "plain Jaccard window": (4.59, 39.78, 0),
    "third identical call in a row": (0.72, 23.84, 0),
    "OpenHands": (0.34, 17.74, -6),
    "Gemini CLI": (0.30, 17.20, 6),
    "Hermes": (0.30, 16.13, 15),
    "OpenClaw": (0.00, 2.33, 0),
}
OURS, THEIRS, INK, GRID = "#1d5fd1", "#6b7280", "#1f2937", "#e5e7eb"


def position(false_stops: float, caught: float) -> tuple[float, float]:
    return round(64 + false_stops * 124, 1), round(380 - caught * 4.7, 1)


def text(x: float, y: float, words: str, colour: str = INK, anchor: str = "start") -> str:
    return f'<text x="{x:g}" y="{y:g}" fill="{colour}" text-anchor="{anchor}">{escape(words)}</text>'


def point(name: str, false_stops: float, caught: float, colour: str, shift: float = 0) -> str:
    x, y = position(false_stops, caught)
    label = (
        text(x - 10, y + 4, name, colour, "end")
        if false_stops > 4
        else text(x + 14, y + 4 + shift, name, colour)
    )
    return f'<circle cx="{x}" cy="{y}" r="4.5" fill="{colour}" stroke="white"/>{label}'


def plot(ours: dict[str, tuple[float, float]]) -> str:
    parts = ['<rect width="720" height="430" fill="white"/>']
    for caught in range(0, 71, 10):
        x, y = position(0, caught)
        parts += [
            f'<path d="M{x} {y}h620" stroke="{GRID}"/>',
            text(x - 10, y + 4, f"{caught}%", THEIRS, "end"),
        ]
    for false_stops in range(6):
        x, y = position(false_stops, 0)
        parts += [
            f'<path d="M{x} {y}v-329" stroke="{GRID}"/>',
            text(x, y + 20, f"{false_stops}%", THEIRS, "middle"),
        ]
    line = " ".join("{},{}".format(*position(*ours[name])) for name in ("cautious", "balanced", "eager"))
    parts.append(f'<polyline points="{line}" fill="none" stroke="{OURS}" stroke-width="1.5"/>')
    parts += [point(name, x, y, THEIRS, shift) for name, (x, y, shift) in OTHERS.items()]
    parts += [point(f"RunGuard {name}", x, y, OURS, 4) for name, (x, y) in ours.items()]
    parts.append(text(24, 30, "Caught: runs that hit their step limit and were stopped (higher is better)"))
    parts.append(
        text(374, 422, "False stops: successful runs that were stopped (lower is better)", INK, "middle")
    )
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 430" font-family="sans-serif" font-size="13">\n'
        "<title>Catches against false stops, for RunGuard and other loop detectors</title>\n"
        + "\n".join(parts)
        + "\n</svg>\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--plot", type=Path, help="where to write the SVG")
    options = parser.parse_args()

    points = {}
    print("| setting | false stops | long false stops | caught | calls saved | successful runs warned |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, (sensitivity, results) in SETTINGS.items():
        policy = Policy({"spiral": {"sensitivity": sensitivity}})
        runs, problems = play_files(files_in([options.folder]), policy, results=results)
        found = scores(runs)
        if problems or None in found.values():
            raise SystemExit(str(problems[0]) if problems else "Give long successful runs and limit runs.")
        warned = [run.warnings > 0 for run in runs if run.outcome == "success"]
        shares = [*found.values(), 100 * sum(warned) / len(warned)]
        print(f"| {name} | {' | '.join(f'{share:.2f}' for share in shares)} |")
        points[name] = (found["false_stops"] or 0, found["caught"] or 0)
    if options.plot:
        options.plot.write_text(plot(points))


if __name__ == "__main__":
    main()
