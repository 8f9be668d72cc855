"""The spiral check's settings, and the limits that follow from them."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cached_property
from math import ceil, comb, sqrt
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field

from runguard.checks.base import MAX_COUNT, CheckSettings, Conflict


def _listed(value: Any) -> Any:
    return [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else value


ToolNames = Annotated[
    list[Annotated[str, Field(max_length=256)]], Field(max_length=256), BeforeValidator(_listed)
]


class Limits(NamedTuple):
    window: int
    worded_calls: int  # how many calls keep their words
    threshold: float
    min_pairs: int
    identical_calls: int  # without results, this one is refused
    max_repeats: int  # with results, the one after this is refused
    stall: float  # the stall score that refuses, with results
    retraced: int  # without results, the call after this many idle repeats is refused


class _Preset(NamedTuple):
    max_repeats: int
    stall: float
    retraced: int


_MOST_WORDED_CALLS = 10
_WIDEST_WINDOW = 32
_PRESETS = {
    "cautious": _Preset(8, 4.2, 6),
    "balanced": _Preset(3, 2.9, 3),
    "eager": _Preset(3, 1.5, 2),
}
_REPEATED_RUNS = {"cautious": 12, "balanced": 6, "eager": 4}


class SpiralSettings(CheckSettings):
    window: int = Field(
        4, ge=2, le=_WIDEST_WINDOW, description="How many of a tool's latest calls are compared."
    )
    threshold: float = Field(
        0.72, gt=0, le=1, description="The Jaccard similarity at which two calls are alike."
    )
    min_pairs: int = Field(
        3,
        ge=1,
        le=MAX_COUNT,
        description="How many alike pairs in the window trip, when no results are reported.",
    )
    max_repeats: int = Field(
        3,
        ge=1,
        le=MAX_COUNT,
        description="Most identical calls with an unchanged result; if unset, `cautious` allows 8.",
    )
    sensitivity: Literal["cautious", "balanced", "eager"] = Field(
        "balanced",
        description="How long a run may go without anything new: `cautious`, `balanced`, or `eager` for short "
        "tasks.",
    )
    ignore_tools: ToolNames = Field([], description="Tools that this check does not see, such as `log_*`.")
    polling_tools: ToolNames = Field(
        [], description="Tools that may repeat any number of times while they wait, such as `*_status`."
    )
    max_polling_minutes: float = Field(
        30, gt=0, le=MAX_COUNT, description="How long a poll may return the same result."
    )
    max_polls: int = Field(
        40,
        ge=1,
        le=MAX_COUNT,
        description='How often a call may get the same "still running" answer, unless its tool is a polling tool.',
    )
    max_repeated_runs: int = Field(
        6,
        ge=2,
        le=MAX_COUNT,
        description="How often in a row one task may end badly in the same way; if unset, `cautious` allows 12 "
        "and `eager` 4.",
    )

    exemptions: ClassVar = ("ignore_tools", "polling_tools")

    def bears_on(self, setting: str, limit: str) -> bool:
        return True  # its rules overlap, so each setting can excuse a loop that another was set to catch

    def is_tightened(self, setting: str, wanted: Self) -> bool:
        old, new = self.limits, wanted.limits
        match setting:
            case "window":
                return new.window > old.window
            case "threshold" | "min_pairs" | "max_repeats":
                return bool(getattr(new, setting) <= getattr(old, setting))
            case "sensitivity":  # beside a high max_repeats, a keener preset can allow a longer stall
                return _PRESETS[wanted.sensitivity] < _PRESETS[self.sensitivity] and new.stall <= old.stall
            case "max_repeated_runs":
                return wanted.most_repeated_runs <= self.most_repeated_runs
        return super().is_tightened(setting, wanted)

    def conflicts(self) -> Iterator[Conflict]:
        pairs = comb(self.window, 2)
        if self.min_pairs > pairs and "min_pairs" in self.model_fields_set:
            needed = self.limits.identical_calls
            wider = f", or raise window to {needed}" if needed <= _WIDEST_WINDOW else ""
            yield Conflict(
                ("min_pairs", "window"),
                f"a window of {self.window} calls never holds {self.min_pairs} pairs, so similar calls would never "
                f"trip. Lower min_pairs to {pairs} or less{wider}",
            )

    @cached_property
    def limits(self) -> Limits:
        preset = _PRESETS[self.sensitivity]
        repeats = self.max_repeats if "max_repeats" in self.model_fields_set else preset.max_repeats
        identical = ceil((1 + sqrt(1 + 8 * self.min_pairs)) / 2)  # this many calls make `min_pairs` pairs
        # Repeats add to the stall score, so allowing more repeats must also raise the stall limit.
        stall = preset.stall + max(0, repeats - preset.max_repeats)
        retraced = preset.retraced + max(0, identical - 3)
        worded = min(self.window + 2, _MOST_WORDED_CALLS)
        return Limits(
            self.window, worded, self.threshold, self.min_pairs, identical, repeats, stall, retraced
        )

    @cached_property
    def most_repeated_runs(self) -> int:
        is_set = "max_repeated_runs" in self.model_fields_set
        return self.max_repeated_runs if is_set else _REPEATED_RUNS[self.sensitivity]

    @cached_property
    def presets(self) -> dict[str, "SpiralSettings"]:
        """These settings at each sensitivity."""
        chosen = self.model_dump(exclude_unset=True)
        return {name: SpiralSettings.model_validate(chosen | {"sensitivity": name}) for name in _PRESETS}

    @cached_property
    def strictest_limits(self) -> Limits:
        """The lowest limits of all sensitivities. A call that passes these passes at every sensitivity."""
        return Limits(*map(min, *(preset.limits for preset in self.presets.values())))


def names_tool(names: list[str], tool: str) -> bool:
    """A tool behind the MCP gateway is SERVER/TOOL, and may be named with or without its server."""
    return bool(names) and any(
        form == name or ("*" in name and fnmatchcase(form, name))
        for form in {tool, tool.split("/", 1)[-1]}
        for name in names
    )
