"""Runs the parts of the speed benchmark. The last line is one JSON object with the named ratios."""

import argparse
import json

from benchmarks.speed import (
    bodies,
    coding_agent,
    gateway,
    guard,
    history,
    otlp,
    proxy,
    replay,
    runs,
    sessions,
    spans,
    spend,
)
from benchmarks.speed.rig import Figures, Rig, show

PARTS = {
    "guard": guard,
    "proxy": proxy,
    "coding_agent": coding_agent,
    "gateway": gateway,
    "otlp": otlp,
    "spans": spans,
    "sessions": sessions,
    "history": history,
    "spend": spend,
    "runs": runs,
    "bodies": bodies,
    "replay": replay,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS, help="run this part; may be repeated")
    parser.add_argument("--rounds", type=int, default=15, help="slices for each contestant (default 15)")
    options = parser.parse_args()
    figures: Figures = {}
    for name in options.only or PARTS:
        print(PARTS[name].__doc__, flush=True)
        with Rig(options.rounds) as rig:
            measured = PARTS[name].measure(rig)
        for figure, value in measured.items():
            show(figure, value)
        figures |= measured
    print(json.dumps({name: round(value, 3) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
