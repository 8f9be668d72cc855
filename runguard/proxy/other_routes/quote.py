"""What a request to a paid route holds, and what it is charged."""

from msgspec.structs import replace

from runguard.conversation.formats.base import name_of
from runguard.lib.money import ZERO
from runguard.proxy.other_routes.fields import Fields
from runguard.proxy.other_routes.meters import DocumentMeter
from runguard.proxy.other_routes.products import Product
from runguard.proxy.tariff import Tariff
from runguard.wire import Step, Usage

_MEASURES = ("input_characters", "audio_seconds", "input_audio_seconds")


class Quote:
    def __init__(self, product: Product, fields: Fields, model: str, tariff: Tariff) -> None:
        self._product = product
        self._tariff = tariff
        self._model = model
        self._asked = product.estimate(fields)
        self.estimate = self._price(self._asked)

    def with_hold(self, step: Step) -> Step:
        """Hold the estimate. Unless the budget is strict, all that is left will do if it covers the input."""
        wanted = least = self.estimate.cost_usd or ZERO
        if not self._tariff.budget.strict:
            input_only = self._price(Usage(input_tokens=self._asked.input_tokens))
            least = ZERO if input_only.price_is_fallback else min(input_only.cost_usd or ZERO, wanted)
        return replace(step, reserve_usd=wanted, least_reserve_usd=least)

    def due(self, meter: DocumentMeter) -> Usage | None:
        """For a request that the provider has not turned down. None if it cannot be priced."""
        answer, asked = meter.document, self._asked
        answered_by = name_of(answer.get("model"))
        if (reported := self._product.reported(answer)) is not None:
            return self._price(reported, answered_by)
        if meter.written_tokens is not None:
            asked = replace(asked, output_tokens=meter.written_tokens)
        elif answer.get("error"):
            return Usage(ZERO)
        estimate = self._price(asked, answered_by)
        return None if estimate.price_is_fallback and not self._product.suits_any_model else estimate

    def _price(self, usage: Usage, answered_by: str = "") -> Usage:
        """A model that is sold by the character or the second is charged no tokens."""
        details = dict(usage.details or {})
        if measures := {unit: details.pop(unit) for unit in _MEASURES if unit in details}:
            priced = self._tariff.price(Usage(details=measures), self._model, answered_by)
            if priced.cost_usd:
                return priced
        return self._tariff.price(replace(usage, details=details or None), self._model, answered_by)
