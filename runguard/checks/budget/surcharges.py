"""What providers bill, and genai-prices does not list. A price that it does list always comes first."""

import re
from datetime import UTC, datetime
from decimal import Decimal

from runguard.checks.budget.price_list import version_of

VERTEX = "google-vertex"  # genai-prices takes it for the Gemini API
TWELVE_HOURS = "cache_write_12h_tokens"
TWELVE_HOUR_FACTOR = Decimal("2.5")  # of the input price
FEE_UNITS = ("web_searches", "maps_searches", "storage_searches")

_ONE, _HALF = Decimal(1), Decimal("0.5")
_OPENAI_TIERS = {
    "batch": _HALF,
    "flex": _HALF,
    "priority": Decimal(2),
    "fast": Decimal(2),
    "ultrafast": Decimal(6),
}
# By maker, since Anthropic's priority tier and Groq's flex tier cost what their standard ones do.
_TIERS = {
    "openai": _OPENAI_TIERS,
    "azure": _OPENAI_TIERS,
    "google": {"batch": _HALF, "flex": _HALF, "priority": Decimal("1.8")},
    "anthropic": {"batch": _HALF},
}
FAST_MODE_FACTOR = Decimal(2)

_REGIONAL_FACTOR = Decimal("1.1")
# The first version of each line that costs more in a region.
_REGIONAL_SINCE = {"gpt": (5, 4), "claude": (4, 6), "gemini": (3, 1)}
_REGIONAL_SINCE_ON_VERTEX = _REGIONAL_SINCE | {"claude": (4, 5)}

# Since then the Gemini API has served these with newer models, at their prices. Vertex has not.
_REROUTED = dict.fromkeys(("gemini-2.5-pro", "gemini-2.5-flash"), datetime(2026, 11, 30, tzinfo=UTC))

_SEARCH_MODEL = re.compile(r"gpt-[\w.-]+-search-(preview|api)")
_GEMINI = re.compile(r"gemini-\d.*")
_FEES = {"web_searches": "0.01", "maps_searches": "0.014", "storage_searches": "0.0025"}
_GEMINI_FEES = _FEES | {"web_searches": "0.014"}
_EARLY_GEMINI_FEES = _FEES | {"web_searches": "0.035", "maps_searches": "0.025"}
_SEARCH_PREVIEW_FEES = _FEES | {"web_searches": "0.025"}


def tier_factor(maker: str, tier: str) -> Decimal:
    return _TIERS.get(maker, {}).get(tier, _ONE)


def dearest_tier_factor(tier: str) -> Decimal:
    """For a model whose maker is not known."""
    return max(_ONE, _OPENAI_TIERS.get(tier, _ONE))


def regional_factor(listed_model: str, on_vertex: bool) -> Decimal:
    since = (_REGIONAL_SINCE_ON_VERTEX if on_vertex else _REGIONAL_SINCE).get(listed_model.partition("-")[0])
    return _REGIONAL_FACTOR if since and version_of(listed_model) >= since else _ONE


def vertex_price_date(listed_model: str, now: datetime) -> datetime:
    """The day whose listed price is Vertex's price now."""
    return min(now, _REROUTED.get(listed_model, now))


def always_searches(model: str) -> bool:
    """Chat Completions' search models pay for a search in each request, and report none."""
    return "-search-" in model and _SEARCH_MODEL.search(model) is not None


def pays_once_for_searching(model: str) -> bool:
    """Gemini 2.5 and earlier pay for a grounded prompt, however many queries it ran."""
    found = _GEMINI.search(model)
    return found is not None and version_of(found[0]) < (3, 0)


def usual_fee(model: str, unit: str) -> Decimal:
    if "gemini" in model:
        fees = _EARLY_GEMINI_FEES if pays_once_for_searching(model) else _GEMINI_FEES
    else:
        fees = _SEARCH_PREVIEW_FEES if "-search-preview" in model else _FEES
    return Decimal(fees[unit])
