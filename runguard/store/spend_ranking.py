"""Finds the costliest customers of any period, exactly, without adding up everyone's spend.

This is Fagin's threshold algorithm. `spend_ranks` lists customers by cost for each day, each month and all
time. Take lists that together cover the period, and read the top of each: whoever is in none of those tops
has spent at most the sum of the last costs read. Once enough of the customers met are above that ceiling,
they are the costliest. Those with a refund are always looked at, since a part of their spend can exceed the
whole.
"""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date

from sqlalchemy import Connection, bindparam, func, select

from runguard.lib.money import PICOS
from runguard.store.spend_tables import (
    ALL_TIME,
    BY_RANK,
    IS_REFUND,
    periods_of,
    spend,
    spend_ranks,
    spend_totals,
)

_MAX_CANDIDATES = 5000  # beyond it, adding up everyone is about as quick
_DEEPER = 4

_Cover = list[tuple[str, str]]  # lists, each named by an app and a period
_Rank = tuple[int, str]  # minus the cost in picodollars, and the customer: the lowest comes first

_TOP_OF_LIST = (
    select(spend_ranks.c.cost_dollars, spend_ranks.c.cost_picos, spend_ranks.c.customer_id)
    .where(spend_ranks.c.app_uid == bindparam("app_uid"), spend_ranks.c.period == bindparam("period"))
    .order_by(*BY_RANK)
    .limit(bindparam("depth"))
)


def costliest_customers(
    connection: Connection, app_uids: Sequence[str], since: date, until: date, model: str | None, count: int
) -> list[str] | None:
    """Customers among whom are the `count` costliest, or None if only adding up everyone can tell."""
    covers = _covers(connection, app_uids, since, until)
    chosen = [spend.c.app_uid.in_(app_uids), spend.c.day >= since, spend.c.day < until]
    if model is not None:
        chosen.append(spend.c.model == model)
    sums = select(spend.c.customer_id, func.sum(spend.c.cost_dollars), func.sum(spend.c.cost_picos))
    sums = sums.where(*chosen).group_by(spend.c.customer_id)

    refunded = select(spend.c.customer_id).where(spend.c.app_uid.in_(app_uids), IS_REFUND)
    candidates = set(connection.scalars(refunded))
    summed: set[str] = set()
    best: list[_Rank] = []
    depth = count
    while covers:
        for cover in list(covers):
            if depth * len(cover) > 2 * _MAX_CANDIDATES:
                covers.remove(cover)
                continue
            met, ceiling = _read_tops(connection, cover, depth)
            candidates |= met
            if len(candidates) > _MAX_CANDIDATES:
                return None
            new = connection.execute(sums.where(spend.c.customer_id.in_(candidates - summed)))
            best += [(-int(dollars) * PICOS - int(picos), customer) for customer, dollars, picos in new]
            best = sorted(best)[:count]
            summed |= candidates
            if len(best) == count and best[-1] <= ceiling and best[-1][0] < 0:
                return [customer for _, customer in best]
            if ceiling[0] == 0:  # whoever is left cost nothing
                return None
        depth *= _DEEPER
    return None


def _covers(connection: Connection, app_uids: Sequence[str], since: date, until: date) -> list[_Cover]:
    """Ways to cover the period's days that have spend, from the fewest lists to the closest fit."""
    months: defaultdict[tuple[str, str], list[date]] = defaultdict(list)
    active = select(spend_totals.c.app_uid, spend_totals.c.day).where(spend_totals.c.app_uid.in_(app_uids))
    for app_uid, day in connection.execute(active.distinct()):
        months[app_uid, periods_of(day)[1]].append(day)
    by_month: _Cover = []
    closest: _Cover = []
    for (app_uid, month), days in months.items():
        inside = [(app_uid, periods_of(day)[0]) for day in days if since <= day < until]
        if inside:
            by_month.append((app_uid, month))
            closest += [(app_uid, month)] if len(inside) == len(days) else inside
    all_time = [(app_uid, ALL_TIME) for app_uid in {app_uid for app_uid, _ in by_month}]
    covers = [closest] if closest == by_month else [closest, by_month]
    return sorted([*covers, all_time], key=len)


def _read_tops(connection: Connection, cover: _Cover, depth: int) -> tuple[set[str], _Rank]:
    """The customers at the top of these lists, and a rank that everyone else comes after."""
    met = set()
    ceiling, last_tied = 0, ""
    for app_uid, period in cover:
        top = connection.execute(_TOP_OF_LIST, {"app_uid": app_uid, "period": period, "depth": depth}).all()
        met |= {row.customer_id for row in top}
        if len(top) == depth and (cost := top[-1].cost_dollars * PICOS + top[-1].cost_picos) > 0:
            ceiling += cost
            # To reach the ceiling, someone must tie with the last of every list, and so sort after them all.
            last_tied = max(last_tied, top[-1].customer_id)
    return met, (-ceiling, last_tied)
