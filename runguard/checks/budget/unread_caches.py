"""Follows prompts that are written to a provider's cache again and again, while nothing is read from it."""

from collections.abc import Sequence
from decimal import Decimal

from msgspec import Struct
from msgspec.structs import replace

from runguard.checks.budget.settings import BudgetSettings
from runguard.common.money import ZERO, dollars, plain
from runguard.wire import Notice, Usage, label

UNREAD_CACHE = "unread_cache"
_WRITES_THAT_WARN = 5  # a few requests that start together all miss
_PROMPTS_KEPT = 8
_SHORTEST_LIFE_SECONDS = 5 * 60  # of a provider's cache
_SHARE_IN_COMMON = 0.7
# Without samples, a prompt is known by its size. Any but the latest must fit closely, or one would by chance.
_GROWTH_OF_LATEST, _DRIFT = 0.1, 0.02


class Rewrites(Struct, array_like=True):
    """The writes of one prompt since its model last read from a cache. The figures are the latest write's."""

    model: str
    tokens: int
    output_tokens: int
    sample: Sequence[int]
    at: float
    count: int = 1
    lapses: int = 0  # writes that came after the one before may have expired
    excess_usd: Decimal = ZERO  # over what reading would have cost

    @property
    def is_wasteful(self) -> bool:
        return self.count >= _WRITES_THAT_WARN


def note_usage(prompts: list[Rewrites], usage: Usage, now: float) -> Rewrites | None:
    """Update `prompts`, which come latest first. Returns the one that this usage wrote in vain, if any."""
    model = label(usage.model or "")
    if usage.cached_input_tokens:
        prompts[:] = [prompt for prompt in prompts if prompt.model != model]
    if usage.cached_input_tokens or not usage.cache_write_tokens:
        return None
    written = Rewrites(model, usage.cache_write_tokens, usage.output_tokens, usage.prompt_sample, now)
    for age, earlier in enumerate([prompt for prompt in prompts if prompt.model == model]):
        if _is_same_prompt(earlier, written, _DRIFT if age else _GROWTH_OF_LATEST):
            prompts.remove(earlier)
            written.count, written.excess_usd = earlier.count + 1, earlier.excess_usd
            written.lapses = earlier.lapses + (now - earlier.at > _SHORTEST_LIFE_SECONDS)
            break
    prompts[:] = [written, *prompts[: _PROMPTS_KEPT - 1]]
    return written


def _is_same_prompt(earlier: Rewrites, later: Rewrites, growth: float) -> bool:
    """A conversation's next prompt holds the one before, its answer, and a little more."""
    if earlier.sample and later.sample:
        comparable = {mark for mark in earlier.sample if mark <= later.sample[-1]}
        return bool(comparable) and len(comparable.intersection(later.sample)) >= _SHARE_IN_COMMON * len(
            comparable
        )
    most = earlier.tokens * (1 + growth) + earlier.output_tokens
    return earlier.tokens * (1 - _DRIFT) <= later.tokens <= most


def excess_of(usage: Usage, settings: BudgetSettings, now: float) -> Decimal:
    """What its write cost beyond a read. Nothing where no price of a read is known."""
    as_written = replace(usage, cost_usd=None, extras=())
    as_read = replace(as_written, cache_write_tokens=0, cached_input_tokens=usage.cache_write_tokens)
    paid, needed = (settings.price(each, now).cost_usd or ZERO for each in (as_written, as_read))
    return max(min(paid - needed, usage.cost_usd or ZERO), ZERO)


def warning(prompt: Rewrites) -> Notice:
    """Only the programmer can mend this, so it is a notice of the kind that is kept out of prompts."""
    cost = "Each write costs more than no caching at all."
    if prompt.excess_usd:
        # Rounded, so that the words stay the same and a client logs them once.
        each = Decimal(f"{prompt.excess_usd / (prompt.count - 1):.1g}")
        cost = f"Each write costs roughly {dollars(each)} more than a read would."
    cause = (
        "Probably its start changes with each request, as with a time or an id in the system prompt, or tools in "
        "another order. Move what changes behind the cached part."
    )
    if 2 * prompt.lapses >= prompt.count:
        cause = "Probably it expires between requests. Give it a longer lifetime, or turn caching off."
    message = (
        f"The prompt cache{f' of {prompt.model}' if prompt.model else ''} is written again and again, "
        f"and never read. {cost} {cause}"
    )
    evidence = {"model": prompt.model, "writes": prompt.count, "excess_usd": plain(prompt.excess_usd)}
    return Notice("request", message, {UNREAD_CACHE: evidence})
