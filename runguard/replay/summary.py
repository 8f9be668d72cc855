"""The sums of a replay, and the words for them that the terminal and the page share."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from decimal import Decimal
from typing import Any

from runguard.common.money import ZERO, dollars, plain
from runguard.replay.bills import Part, Tally
from runguard.replay.scoring import Played, Stop


class Summary:
    def __init__(self, runs: Sequence[Played]) -> None:
        self.runs = runs
        self.dearest = sorted((run for run in runs if run.bill), key=lambda run: -run.usd)
        self.loops = sorted((run for run in runs if run.loop), key=lambda run: -run.part("loop"))
        self.limits = sorted((run for run in runs if run.limit), key=lambda run: -run.part("limit"))
        self.stopped = self.loops + [run for run in self.limits if not run.loop]
        self.total = Tally()
        models: dict[str, Tally] = defaultdict(Tally)
        for run in self.dearest:
            for model, tally in run.bill.models.items() if run.bill else ():
                models[model].add(tally)
                self.total.add(tally)
        self.models = dict(sorted(models.items(), key=lambda pair: (-pair[1].cost_usd, pair[0])))

    @property
    def has_tokens(self) -> bool:
        """Some logs state costs alone."""
        return self.total.input_tokens + self.total.output_tokens > 0

    def saved(self, part: Part) -> Decimal:
        return sum((run.part(part) for run in self.stopped), ZERO)

    @property
    def findings(self) -> list[str]:
        """Loops and limits apart, since a limit also ends healthy work."""
        if not self.stopped:
            return ["No run would have been stopped."]
        loops, limits = "No loops were found.", "No limit would have been reached."
        if self.loops:
            loops = f"Loops: {runs_in_words(len(self.loops))} would have been stopped"
            loops += f", saving up to {self._share('loop')}." if _have_usage(self.loops) else "."
        if self.limits:
            limits = f"Limits: {runs_in_words(len(self.limits))} would have been stopped"
            limits += f", with {self._share('limit')} still to spend." if _have_usage(self.limits) else "."
            limits += " That need not be waste: a limit also ends healthy work."
        found = [loops, limits]
        if succeeded := sum(run.outcome == "success" for run in self.stopped):
            found.append(f"Of the stopped runs, {succeeded:,} went on to succeed.")
        return found

    @property
    def notes(self) -> list[str]:
        exports = sum(run.comparison is not None for run in self.runs)
        notes = ["Exports of trips and sessions may overlap, so their spend is left out."] if exports else []
        if not self.dearest:
            return notes or ["These runs record no usage, so their cost is unknown."]
        notes += [
            "Costs are at list prices, unless the log or the policy states its own. A subscription or a discount "
            "changes what you paid."
        ]
        if self.total.estimated:
            notes.append(
                "A model marked as estimated has no listed price. Give it one in the policy's budget.prices."
            )
        if unbilled := len(self.runs) - len(self.dearest) - exports:
            notes.append(f"No usage is recorded for {runs_in_words(unbilled)}.")
        if _have_usage(self.stopped):
            notes.append("A saving is what a run spent after its stop, and assumes that the run ends there.")
        return notes

    def _share(self, part: Part) -> str:
        saved, spent = self.saved(part), self.total.cost_usd
        return amount(saved) + (f" ({saved / spent:.0%} of the spend)" if saved * 100 >= spent > 0 else "")

    def as_json(self) -> dict[str, Any]:
        return {
            **_tally_as_json(self.total),
            "loops": {"runs": len(self.loops), "saved_usd": plain(self.saved("loop"))},
            "limits": {"runs": len(self.limits), "saved_usd": plain(self.saved("limit"))},
            "models": {model: _tally_as_json(tally) for model, tally in self.models.items()},
            "runs": [_run_as_json(run) for run in self.dearest],
        }


def _have_usage(runs: Sequence[Played]) -> bool:
    return any(run.bill for run in runs)


def _tally_as_json(tally: Tally) -> dict[str, Any]:
    return asdict(tally) | {"cost_usd": plain(tally.cost_usd)}


def _run_as_json(run: Played) -> dict[str, Any]:
    total = Tally()
    for tally in run.bill.models.values() if run.bill else ():
        total.add(tally)

    def stopped(stop: Stop | None, part: Part) -> dict[str, Any] | None:
        if stop is None:
            return None
        return {"call": stop.call, "reason": stop.reason, "saved_usd": plain(run.part(part))}

    return {
        "id": run.id,
        "source": run.source,
        "session": run.session,
        "calls": run.calls,
        **_tally_as_json(total),
        "loop": stopped(run.loop, "loop"),
        "limit": stopped(run.limit, "limit"),
    }


def amount(usd: Decimal | float) -> str:
    """Cents, or as many decimals as show that a small amount is not nothing."""
    usd = Decimal(str(usd))
    return dollars(usd if usd < Decimal("0.001") else round(usd, 2 if usd >= Decimal("0.1") else 4))


def runs_in_words(count: int) -> str:
    return f"{count:,} run{'' if count == 1 else 's'}"


def place_of(stop: Stop, run: Played) -> str:
    if stop.tool:
        return f"at call {stop.call} of {run.calls}"
    return f"before call {stop.call} of {run.calls}" if stop.call <= run.calls else "after its last call"
