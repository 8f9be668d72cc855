"""The share of ordinary words that masking hides in recorded runs, and the time that a preview takes.

python -m benchmarks.masking TRACES_FOLDER... [--show N]

Every word of a preview's text counts as ordinary, so the few real secrets in the runs count against masking.
"""

import argparse
import gzip
import json
import re
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from runguard.common.masking.redact import MASK, PREVIEW_CHARACTERS, mask, preview
from runguard.wire import Call, Result

_WORD = re.compile(r"\w+")


def texts_of(path: Path) -> Iterator[str]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        for line in lines:
            for call in json.loads(line)["calls"]:
                yield Call.of(call["tool"], call["args"]).text
                yield Result.of(call["result"]).text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--show", type=int, default=0, help="list this many of each file's hidden words")
    options = parser.parse_args()
    all_words = all_hidden = previews = 0
    seconds = 0.0
    for path in sorted(path for folder in options.folders for path in folder.glob("*.jsonl.gz")):
        texts = list(texts_of(path))
        started = time.process_time()
        for text in texts:
            preview(text)
        seconds, previews = seconds + time.process_time() - started, previews + len(texts)
        words, hidden = 0, Counter[str]()
        for text in (text[:PREVIEW_CHARACTERS] for text in texts):
            words += len(own := _WORD.findall(text))
            if (shown := mask(text)) != text:
                hidden += Counter(own) - Counter(_WORD.findall(shown.replace(MASK, " ")))
        print(f"{path.name:32}{hidden.total() / words:8.3%}", *dict(hidden.most_common(options.show)))
        all_words, all_hidden = all_words + words, all_hidden + hidden.total()
    if not all_words:
        parser.error("These folders hold no runs in *.jsonl.gz files.")
    print(f"{all_hidden:,} of {all_words:,} words hidden: {all_hidden / all_words:.3%}")
    print(f"{seconds / previews * 1e6:.1f} µs for each of {previews:,} previews")


if __name__ == "__main__":
    main()
