"""The most tokens that a model can write in one answer. The price list gives only its context window."""

import re
from functools import lru_cache

from runguard.checks.budget.price_list import price_list

_LONGEST = 128_000  # the output limit of OpenAI's and Anthropic's largest models
# By the price list's ids. Models for audio are left out, since their tokens cost more than a hold reckons.
_SHORTER = (
    (re.compile(r"gpt-4-turbo|gpt-4-vision-preview|gpt-4o-2024-05-13"), 4096),
    (re.compile(r"gemini-(?:1\.5|2\.0)-(?:pro|flash)(?:-lite)?"), 8192),
    (re.compile(r"(?:ft:)?gpt-4o(?:-mini|-search-preview)?|chatgpt-4o-latest"), 16_384),
    (re.compile(r"gpt-4\.1(?:-mini|-nano)?"), 32_768),
    (re.compile(r"gemini-(?:2\.5|3|3\.1)-(?:pro|flash)(?:-lite)?(?:-preview)?"), 65_536),
    (re.compile(r"o[134](?:-mini|-pro)?"), 100_000),
)


def longest_answer(model: str, provider: str | None) -> int:
    if (found := price_list().find(model, provider)) is None:
        return _LONGEST
    return min(found.info.context_window or _LONGEST, _stated(found.info.id))


@lru_cache(maxsize=256)
def _stated(listed_model: str) -> int:
    return next((tokens for ids, tokens in _SHORTER if ids.fullmatch(listed_model)), _LONGEST)
