from decimal import Decimal

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

from runguard.checks.budget import BudgetSettings
from runguard.common.money import exact
from runguard.common.times import utc
from runguard.wire import Usage

NOW = 1_790_000_000
SEARCH_FEES = {"gpt-4o-search-preview": "0.025", "gpt-5-search-api": "0.01"}  # which the list leaves out
PROVIDERS = {provider.id: provider for provider in get_snapshot().providers}


@pytest.mark.parametrize("provider", ["openai", "anthropic", "google", "deepseek", "x-ai", "perplexity"])
def test_every_models_cost_equals_genai_prices_across_its_tiers(provider):
    compared = 0
    for model in PROVIDERS[provider].models:
        if not model.is_match(model.id):
            continue
        for size in (1234, 128_000, 200_000, 200_001, 272_001):
            tokens = {"input_tokens": size, "output_tokens": 321, "cache_write_tokens": 77}
            listed = genai_prices.calc_price(
                genai_prices.Usage(cache_read_tokens=500, **tokens),
                model.id,
                provider_id=provider,
                genai_request_timestamp=utc(NOW),
            )
            ours = BudgetSettings().price(
                Usage(model=f"{provider}/{model.id}", cached_input_tokens=500, **tokens), NOW
            )
            search = Decimal(SEARCH_FEES.get(model.id, 0))
            assert ours.cost_usd == exact(listed.total_price + search), (model.id, size)
            compared += listed.total_price > Decimal(0)
    assert compared
