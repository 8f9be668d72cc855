"""Asks the engine which limits would refuse a step now, or under other rules. Nothing is stored.

A timeline keeps a step's figures whole and its arguments only in part. So loops and circuits are not asked about;
a resume clears them in any case.
"""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from decimal import Decimal
from typing import Any, NamedTuple

from msgspec.structs import replace

from runguard.accounts.key_cache import App
from runguard.common.money import UNLIMITED, ZERO
from runguard.engine.decide import decide
from runguard.engine.halts import Rules
from runguard.engine.resume import add_budget
from runguard.engine.session import Halt, Run, Session, current_run, run_key
from runguard.engine.timeline import Entry, ReplayDetails
from runguard.guard.counters import Cap, caps_of
from runguard.guard.service import Guard
from runguard.guard.sessions import LiveSession
from runguard.policy import PolicyError
from runguard.state.base import Balance, Query
from runguard.wire import Call, CapBalance, ContextReport, Spend, Step

# For each check and limit, the field of the evidence that holds the measured value.
_MEASURES = {
    "budget": {"max_tokens": "tokens", "max_calls": "call_count"},
    "context": {"max_tokens": "tokens", "max_compactions": "compactions"},
    "delegation": {"max_total": "total", "max_per_worker": "worker_total", "max_minutes": "minutes"},
}


class PassedLimit(NamedTuple):
    check: str
    setting: str
    limit: Decimal
    used: Decimal
    wanted: Decimal = ZERO  # of money: the step's own hold, and the holds in its way
    added: Decimal = ZERO  # to the limit, by a resume

    @property
    def needed(self) -> Decimal:
        """What the setting must exceed."""
        return self.used + self.wanted - self.added


def passed_limits(check: str, evidence: Mapping[str, Any]) -> Iterator[PassedLimit]:
    """Those that a trip's evidence names."""
    for part in (evidence, *evidence.get("also", ())) if check in _MEASURES else ():
        setting = str(part.get("limit"))
        if setting.endswith("_usd"):
            cap, spent, held, hold, added = (
                Decimal(part.get(f"{name}_usd", 0)) for name in ("max", "spent", "held", "reserve", "added")
            )
            yield PassedLimit(check, setting, cap - added, spent, held + hold, added)
        elif measure := _MEASURES[check].get(setting):
            used = Decimal(str(part[measure]))
            yield PassedLimit(check, setting, Decimal(str(part.get(setting, used - 1))), used)


@dataclasses.dataclass(frozen=True)
class DryRun:
    """A step, with the state that it would meet."""

    step: Step
    customer_id: str | None
    rules: Rules  # as they are
    now: float
    live: LiveSession | None = None
    run: Run | None = None
    caps: Sequence[tuple[Cap, Balance]] = ()

    @property
    def halt(self) -> Halt | None:
        return self.run.halt if self.run else None

    def in_force(self, rules: Rules) -> Rules:
        """With the step's `overrides`."""
        with contextlib.suppress(PolicyError):  # they may not fit a policy that has changed since
            if self.step.overrides:
                return rules._replace(policy=rules.policy.with_overrides(self.step.overrides)[0])
        return rules

    def passed_limits(self, rules: Rules | None = None, add_usd: Decimal = ZERO) -> Iterator[PassedLimit]:
        """Those that would refuse the step if its run were not halted."""
        rules, own = self.in_force(rules or self.rules), self.live.balance if self.live else Balance()
        shared = [
            CapBalance(cap.setting, usd, balance.usd, balance.held_usd, cap.key_id)
            for cap, balance in self.caps
            if (usd := rules.limit("budget", cap.setting)) < UNLIMITED
        ]
        spend = Spend(own.usd, own.held_usd, own.tokens, shared)
        for check in _MEASURES:  # one at a time, since a decision names only one
            session = deepcopy(self.live.stored.session) if self.live else Session()
            add_budget(session, add_usd)
            run = current_run(deepcopy(self.run), self.step.run_id, "", self.now)
            run.halt, run.is_pardoned = None, False
            step = replace(self.step, only=frozenset({check}))
            decision = decide(step, session, run, rules.policy, self.now, "", spend).decision
            yield from passed_limits(check, decision.evidence or {})


async def prepare_dry_run(
    guard: Guard, app: App, live: LiveSession | None, step: Step, customer_id: str | None, key_id: str | None
) -> DryRun:
    """Raises StoreUnavailableError."""
    sessions, now = guard.sessions, guard.clock()
    run = live.stored.run(run_key(step.run_id)) if live else None
    if run is not None:
        run = current_run(sessions.as_it_stands(app, run), step.run_id, "", now)
    dry_run = DryRun(step, customer_id, sessions.rules(app, customer_id), now, live, run)
    budget = dry_run.in_force(dry_run.rules).policy.budget
    caps = caps_of(app, budget, sessions.customer_caps, key_id, customer_id, now)
    values = await guard.stores.read(app.account_id, Query(now, counters=[cap.counter for cap in caps]))
    return dataclasses.replace(dry_run, caps=[*zip(caps, values.balances, strict=True)])


def asked_again(entry: Entry | None, run_id: str | None) -> Step:
    """What an entry's step asked for, without what it reported, which has been counted. With none, any action."""
    step = Step(run_id, asks_to_continue=True)
    if entry is None:
        return step
    given = entry.replay_details or ReplayDetails()
    calls = [Call(line.tool) for line in entry.calls]
    if not (len(calls) == 1 and calls[0].tool == entry.worker and not given.worker_is_tool):
        step.calls = calls
    step.call_count, step.worker = given.call_count, entry.worker
    step.delegations, step.delegations_per_worker = given.delegations, given.delegations_per_worker
    step.reserve_usd, step.least_reserve_usd = (
        None if usd is None else Decimal(usd) for usd in (entry.reserve_usd, given.least_reserve_usd)
    )
    if (tokens := entry.figures.get("context", {}).get("tokens", given.context_tokens)) is not None:
        step.context = ContextReport(tokens, given.agent)
    step.guard_types = None if given.guard_types is None else frozenset(given.guard_types)
    step.advisory = frozenset(given.advisory)
    step.is_shared, step.overrides = given.is_shared, given.overrides
    return step
