"""Made-up words and sentences."""

import random
from functools import cache

_COMMON = [
    "the",
    "of",
    "and",
    "to",
    "in",
    "a",
    "is",
    "for",
    "with",
    "that",
    "on",
    "as",
    "by",
    "from",
    "at",
    "it",
    "this",
    "be",
    "are",
    "was",
    "or",
    "an",
]


@cache
def vocabulary() -> list[str]:
    rng = random.Random(1)
    syllables = [c + v + e for c in "bcdfghklmnprstvw" for v in "aeiou" for e in ("", "n", "r", "s", "t")]
    return list(dict.fromkeys("".join(rng.choices(syllables, k=rng.randint(2, 3))) for _ in range(20_000)))


def prose(rng: random.Random, characters: int) -> str:
    words: list[str] = []
    while characters > 0:
        word = rng.choice(_COMMON if rng.random() < 0.4 else vocabulary())
        words.append(word + ("." if rng.random() < 0.07 else ""))
        characters -= len(words[-1]) + 1
    return " ".join(words)
