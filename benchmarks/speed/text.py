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


_FOREIGN = ("größer als nötig", "déjà vu → skip", "設定を読み込む", "не найдено", "done ✅", "ship it 🚀")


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


def code(rng: random.Random, characters: int) -> str:
    """Python functions, with a word that is not ASCII here and there."""
    functions: list[str] = []
    while characters > 0:
        a, b, c, d = rng.sample(vocabulary(), 4)
        remark = rng.choice(_FOREIGN) if rng.random() < 0.1 else prose(rng, 30)
        functions.append(
            f"def {a}_{b}(self, {c}: dict[str, int], {d}: int = {rng.randrange(100)}) -> list[str]:\n"
            f'    """{prose(rng, 50)}"""\n'
            f'    if {c}.get("{d}") is None:  # {remark}\n'
            f'        raise ValueError(f"{a}: {{{d}!r}}\\n")\n'
            f"    return [self.{b}(key) for key in {c} if len(key) > {d}]\n"
        )
        characters -= len(functions[-1])
    return "\n\n".join(functions)
