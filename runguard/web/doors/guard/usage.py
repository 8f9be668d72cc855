"""The `usage` of a guard request: plain counts, the provider's raw usage, or both."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar

from msgspec.structs import replace
from pydantic import BeforeValidator, Field, model_validator

from runguard.checks.budget import BudgetSettings
from runguard.checks.budget.provider_names import identify_provider
from runguard.common.money import Money
from runguard.proxy.formats.raw_usage import read_raw_usage
from runguard.proxy.pricing import Tariff
from runguard.web.errors import invalid
from runguard.web.lenient import MAX_ID_CHARACTERS, Count, Id, Lenient, as_list, is_template
from runguard.wire import Usage

# The fields that count a further unit, each with the price list's name for it.
_UNITS = {
    "cache_write_1h_tokens": "cache_write_1h_tokens",
    "audio_input_tokens": "input_audio_tokens",
    "audio_output_tokens": "output_audio_tokens",
    "cached_audio_input_tokens": "cache_audio_read_tokens",
    "image_input_tokens": "input_image_tokens",
    "image_output_tokens": "output_image_tokens",
    "web_searches": "web_searches",
    "file_searches": "storage_searches",
}
_MOST_PROVIDER_NAMES = 4


def _shortened(value: Any) -> Any:
    """Gateways make very long ids. The proxy cuts them at the same length."""
    return value[:MAX_ID_CHARACTERS] if type(value) is str else value


class UsageReport(Lenient):
    synonyms: ClassVar = {
        "prompt_tokens": "input_tokens",
        "completion_tokens": "output_tokens",
        "raw_usage": "raw",
    } | {unit: field for field, unit in _UNITS.items() if unit != field}

    cost_usd: Money | None = Field(None, description="The cost, which outranks every count.")
    model: Id | None = Field(
        None,
        description="The model that you asked for. The one in raw is priced instead, unless this has your own "
        "price or that is unknown.",
    )
    input_tokens: Count | None = Field(None, description="Cached tokens included.")
    output_tokens: Count | None = None
    cached_input_tokens: Count = Field(0, description="Those of input_tokens that were read from the cache.")
    cache_write_tokens: Count = Field(0, description="Those of input_tokens that were written to the cache.")
    hold_id: Id | None = Field(None, description="The hold that this usage settles.")
    cache_write_1h_tokens: Count = Field(
        0, description="Those of cache_write_tokens that are kept for an hour."
    )
    audio_input_tokens: Count = Field(0, description="Those of input_tokens that are sound.")
    audio_output_tokens: Count = Field(0, description="Those of output_tokens that are sound.")
    cached_audio_input_tokens: Count = Field(0, description="Those of audio_input_tokens that were cached.")
    image_input_tokens: Count = Field(0, description="Those of input_tokens that are images.")
    image_output_tokens: Count = Field(0, description="Those of output_tokens that are images.")
    web_searches: Count = Field(0, description="The web searches that the provider ran.")
    file_searches: Count = Field(0, description="The file searches that the provider ran.")
    service_tier: Id | None = Field(None, description="Such as flex, priority or batch.")
    speed: Id | None = Field(None, description="fast, for Anthropic's fast mode.")
    response_id: Annotated[Id, BeforeValidator(_shortened)] | None = Field(
        None, description="The provider's id for the answer, which is charged once."
    )
    provider: Any = Field(None, description="Who served the model: a name, a base URL, or a list of them.")
    raw: Any = Field(None, description="The provider's own usage object, or the answer that holds it.")

    @model_validator(mode="before")
    @classmethod
    def _without_unfilled_raw(cls, data: Any) -> Any:
        """The plain counts beside it must still be charged."""
        if type(data) is dict and "raw" in data and is_template(data["raw"]):
            return data | {"raw": {}}
        return data

    def to_usage(self, budget: BudgetSettings, clock: Callable[[], float]) -> Usage | None:
        """Plain counts are left for the budget to price. Anything more is priced as the proxy prices it."""
        if not (given := self.model_fields_set):
            return None
        units = {_UNITS[field]: count for field in given & _UNITS.keys() if (count := getattr(self, field))}
        usage = Usage(
            self.cost_usd,
            self.model,
            self.input_tokens or 0,
            self.output_tokens or 0,
            self.cached_input_tokens,
            max(self.cache_write_tokens, self.cache_write_1h_tokens),
            self.hold_id,
            details=units or None,
            service_tier=self.service_tier,
            speed=self.speed,
            response_id=self.response_id,
        )
        answered_by = ""
        if self.raw is not None:
            stated = read_raw_usage(self.raw)
            usage, answered_by = _joined(usage, stated), stated.model or ""
        has_counts = self.input_tokens is not None or self.output_tokens is not None
        if not (has_counts or usage.cost_usd is not None or usage.input_tokens or usage.output_tokens):
            raise self._no_counts()
        if self.raw is None and self.provider is None and not units:
            return usage
        url, provider = identify_provider(_names(self.provider))
        usage = replace(usage, provider=usage.provider or provider)
        priced = Tariff(budget, url, False, clock).price(usage, self.model or answered_by, answered_by)
        return priced if priced.model else replace(priced, model=None)

    def _no_counts(self) -> Exception:
        if self.raw is None:
            return invalid(
                "usage", "give cost_usd (0 releases a hold), or model, input_tokens and output_tokens"
            )
        return invalid(
            "usage.raw",
            "it holds no token counts in OpenAI's, Anthropic's or Gemini's format. Give input_tokens and "
            "output_tokens beside it",
        )


def _names(provider: Any) -> list[str]:
    names = as_list(provider)[:_MOST_PROVIDER_NAMES]
    return [name[:MAX_ID_CHARACTERS].strip() for name in names if type(name) is str]


def _joined(plain: Usage, stated: Usage) -> Usage:
    """What the provider stated, with the plain fields filling its gaps.

    A framework may keep only a part of a stream's usage, so a stated count below the plain one is not believed.
    The same model's extras count towards it, because some frameworks add a compaction to their own totals.
    """
    own_extras = [extra for extra in stated.extras if extra.model is None]
    read = stated.input_tokens + sum(extra.input_tokens for extra in own_extras)
    wrote = stated.output_tokens + sum(extra.output_tokens for extra in own_extras)
    inputs = stated if stated.input_tokens and read >= plain.input_tokens else plain
    outputs = stated if stated.output_tokens and wrote >= plain.output_tokens else plain
    return replace(
        stated,
        cost_usd=stated.cost_usd if plain.cost_usd is None else plain.cost_usd,
        input_tokens=inputs.input_tokens,
        output_tokens=outputs.output_tokens,
        cached_input_tokens=inputs.cached_input_tokens or plain.cached_input_tokens,
        cache_write_tokens=inputs.cache_write_tokens or plain.cache_write_tokens,
        hold_id=plain.hold_id,
        details={**(plain.details or {}), **(stated.details or {})} or None,
        service_tier=stated.service_tier or plain.service_tier,
        speed=stated.speed or plain.speed,
        response_id=plain.response_id or stated.response_id,
    )
