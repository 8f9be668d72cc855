"""The context check: stops a context that outgrows its ceiling, or is compacted again and again."""

from typing import Any

from msgspec import Struct, field
from pydantic import Field

from runguard.checks.base import MAX_COUNT, Check, CheckSettings, Limit, Turn, Verdict
from runguard.wire import label

WARN_AT = 0.65
_COMPACTED_BELOW = 0.6
_SMALLEST_PEAK = 10_000
_REPORTS_BETWEEN_COMPACTIONS = 10
_AGENTS_KEPT = 16


def is_compaction(peak: int, tokens: int) -> bool:
    return peak > _SMALLEST_PEAK and tokens < peak * _COMPACTED_BELOW


class ContextSettings(CheckSettings):
    max_tokens: int = Field(
        80_000, ge=1, le=MAX_COUNT, description="The context size that trips, with a warning at 65%."
    )
    max_compactions: int = Field(
        2,
        ge=0,
        le=MAX_COUNT,
        description="Most compactions in a row that each come within 10 reports of the last.",
    )


class AgentContext(Struct, array_like=True):
    tokens: int = 0
    peak: int = 0
    compactions: int = 0  # in the current quick succession
    reports_since_compaction: int = 0


class ContextState(Struct):
    agents: dict[str, AgentContext] = field(default_factory=dict)


class Context(Check[ContextSettings, ContextState]):
    name = "context"
    may_quote_calls = False
    Settings = ContextSettings
    State = ContextState

    def applies(self, turn: Turn) -> bool:
        return turn.step.context is not None

    def record(self, turn: Turn, state: ContextState, settings: ContextSettings) -> None:
        report = turn.step.context
        assert report is not None
        name = label(report.agent)
        agent = state.agents.pop(name, None) or AgentContext()
        if len(state.agents) >= _AGENTS_KEPT:
            del state.agents[next(iter(state.agents))]
        state.agents[name] = agent

        agent.tokens = report.tokens
        agent.reports_since_compaction += 1
        if agent.reports_since_compaction > _REPORTS_BETWEEN_COMPACTIONS:
            agent.compactions = 0
        if is_compaction(agent.peak, report.tokens):
            agent.compactions += 1
            agent.reports_since_compaction = agent.peak = 0
        agent.peak = max(agent.peak, report.tokens)

    def judge(self, turn: Turn, state: ContextState, settings: ContextSettings) -> Verdict:
        agent = next(reversed(state.agents.values()))
        tokens, ceiling = agent.tokens, settings.max_tokens
        figures = {"tokens": tokens}
        evidence = {"tokens": tokens, "max_tokens": ceiling, "compactions": agent.compactions}
        just_compacted = agent.compactions > 0 and agent.reports_since_compaction == 0

        if just_compacted and agent.compactions > settings.max_compactions:
            message = (
                f"The context has been compacted {agent.compactions} times in quick succession (the limit is "
                f"{settings.max_compactions}): it fills up again as fast as it is cleared. Do not retry. "
                "Read less at a time, or finish with what you have."
            )
            return Verdict("trip", message, evidence | {"limit": "max_compactions"}, figures)
        if tokens >= ceiling and turn.enforces(self.name, settings, "max_tokens"):
            message = (
                f"The context holds about {tokens:,} tokens and has reached its ceiling of {ceiling:,}. "
                "Do not retry at this size. Summarise the conversation, or finish with what you have."
            )
            return Verdict("trip", message, evidence | {"limit": "max_tokens"}, figures)
        if tokens >= ceiling * WARN_AT:
            message = (
                f"The context holds about {tokens:,} tokens, {tokens / ceiling:.0%} of its ceiling of "
                f"{ceiling:,}. Keep tool output short, and summarise what you no longer need."
            )
            return Verdict("warn", message, figures=figures)
        return Verdict("pass", figures=figures)

    def measure(self, turn: Turn, state: ContextState, settings: ContextSettings) -> dict[str, float]:
        agent = next(reversed(state.agents.values()))
        return {
            turn.measure_name(self.name, "tokens"): agent.tokens,
            "compactions": agent.compactions if agent.reports_since_compaction == 0 else 0,
        }

    def limits(self, settings: ContextSettings) -> list[Limit]:
        return [
            *Limit("max_tokens", "tokens", settings.max_tokens, trips_at_value=True).with_advisory(settings),
            Limit("max_compactions", "compactions", settings.max_compactions),
        ]

    def describe(self, state: ContextState, settings: ContextSettings, now: float) -> dict[str, Any]:
        agents = [
            {"agent": name, "tokens": agent.tokens, "peak": agent.peak, "compactions": agent.compactions}
            for name, agent in state.agents.items()
        ]
        return {"max_tokens": settings.max_tokens, "agents": agents}
