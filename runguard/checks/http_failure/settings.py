"""The http_failure check's part of a policy."""

from typing import Annotated, ClassVar, Self

from pydantic import Field

from runguard.checks.base import MAX_COUNT, CheckSettings

_UNRELATED = ({"max_consecutive", "max_rate"}, {"max_consecutive", "min_calls"})


class HttpFailureSettings(CheckSettings):
    max_consecutive: int = Field(
        2, ge=1, le=MAX_COUNT, description="This many failures in a row open the circuit."
    )
    max_rate: float = Field(
        0.6, ge=0, le=1, description="The circuit also opens when more than this share of calls have failed."
    )
    min_calls: int = Field(
        5, ge=1, le=MAX_COUNT, description="The share of failures counts only after this many calls."
    )
    ignore_statuses: list[Annotated[int, Field(ge=100, le=999)]] = Field(
        [], description="Status codes that are not failures."
    )
    cooldown_seconds: float | None = Field(
        None,
        ge=0,
        le=MAX_COUNT,
        description="Lets one probe through after this long, instead of one in each later run.",
    )

    exemptions: ClassVar = ("ignore_statuses",)

    def bears_on(self, setting: str, limit: str) -> bool:
        return setting == limit or {setting, limit} not in _UNRELATED

    def is_tightened(self, setting: str, wanted: Self) -> bool:
        if setting == "min_calls":
            return wanted.min_calls < self.min_calls
        if setting == "cooldown_seconds":  # probes by the clock cannot be compared with probes by the run
            old, new = self.cooldown_seconds, wanted.cooldown_seconds
            return old is not None and new is not None and new > old
        return super().is_tightened(setting, wanted)
