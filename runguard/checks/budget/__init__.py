"""Money and tokens per session, calls per run, and the daily and monthly caps of the app and its customers."""

from runguard.checks.budget.balances import BudgetState, budget_figures
from runguard.checks.budget.check import Budget
from runguard.checks.budget.prices import Price
from runguard.checks.budget.settings import (
    DEFAULT_APP_DAILY_USD,
    WARN_AT,
    BudgetSettings,
    is_limit,
)
from runguard.checks.budget.verdicts import fallback_warning

__all__ = [
    "DEFAULT_APP_DAILY_USD",
    "WARN_AT",
    "Budget",
    "BudgetSettings",
    "BudgetState",
    "Price",
    "budget_figures",
    "fallback_warning",
    "is_limit",
]
