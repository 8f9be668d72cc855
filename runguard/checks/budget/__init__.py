"""Money and tokens per session, calls per run, and the daily and monthly caps of the app and its customers."""

from runguard.checks.budget.balances import BudgetState, budget_figures
from runguard.checks.budget.check import Budget
from runguard.checks.budget.prices import Price
from runguard.checks.budget.settings import STREAM_OVERDRAFT, WARN_AT, BudgetSettings
from runguard.checks.budget.verdicts import fallback_warning

__all__ = [
    "STREAM_OVERDRAFT",
    "WARN_AT",
    "Budget",
    "BudgetSettings",
    "BudgetState",
    "Price",
    "budget_figures",
    "fallback_warning",
]
