"""A few hashes of a prompt, most of which stay the same when a little of it changes or more is added."""

import heapq
import re
from collections import Counter

from xxhash import xxh32_intdigest

from runguard.proxy.conversation import stored_responses
from runguard.proxy.conversation.request import ModelRequest

_PHRASE = re.compile(
    rb"[^.\\]{1,64}"
)  # ends at a full stop or a line's end, so an insertion shifts few others
_BYTES_READ = 128 << 10
_MARKS = 24
_FEWEST_TOKENS = 512  # no provider caches less, so the request cannot hold what was cached


def sample_of(request: ModelRequest) -> list[int]:
    """The lowest hashes of its phrases, in order. Empty where the provider keeps the prompt."""
    if request.tokens < _FEWEST_TOKENS or stored_responses.is_chained(request):
        return []
    phrases = Counter(_PHRASE.findall(request.body(), 0, _BYTES_READ))
    marks = (xxh32_intdigest(phrase, nth) for phrase, count in phrases.items() for nth in range(count))
    return heapq.nsmallest(_MARKS, marks)
