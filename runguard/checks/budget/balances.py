"""The spending caps that a step must fit under. The amounts spent and held come from `Turn.spend`."""

from collections.abc import Iterable
from decimal import Decimal

from msgspec import Struct

from runguard.checks.base import Turn
from runguard.checks.budget.settings import BudgetSettings
from runguard.checks.budget.unread_caches import Rewrites
from runguard.common.money import ZERO, plain
from runguard.wire import CapBalance


class BudgetState(Struct, omit_defaults=True):
    added: Decimal = ZERO  # to this session's budget, by resuming it
    unread_caches: list[Rewrites] = []
    has_cache_news: bool = False  # the first of those is wasteful, and no model request has heard so yet


def balances_of(turn: Turn, state: BudgetState, settings: BudgetSettings) -> list[CapBalance]:
    spend = turn.spend
    return [CapBalance("max_usd", settings.max_usd + state.added, spend.usd, spend.held_usd), *spend.shared]


def hold_for(turn: Turn, state: BudgetState, settings: BudgetSettings) -> Decimal | None:
    """The amount to hold. Under a strict budget it shrinks to what is left, but not below `least_reserve_usd`."""
    wanted, least = turn.step.reserve_usd, turn.step.least_reserve_usd
    if wanted is None or least is None or not (settings.strict and settings.mode == "enforce"):
        return wanted
    left = min(balance.cap - balance.spent for balance in balances_of(turn, state, settings))
    return min(wanted, max(left, least))


def budget_figures(
    max_usd: str, spent: Decimal, held: Decimal, shared: Iterable[CapBalance] = ()
) -> dict[str, str]:
    """A decision's `budget`, from the balances after its step."""
    left = {"remaining_usd": Decimal(max_usd) - spent - held}
    for balance in shared:
        name = f"{balance.setting.partition('_')[0]}_remaining_usd"
        room = balance.cap - balance.spent - balance.held
        left[name] = min(room, left.get(name, room))
    figures = {"max_usd": max_usd, "spent_usd": plain(spent), "held_usd": plain(held)}
    for name, usd in left.items():
        figures[name] = plain(usd) if usd > 0 else "0"
    return figures
