"""The http_failure check's part of a policy."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from runguard.checks.base import MAX_COUNT, CheckSettings, Conflict


class HttpFailureSettings(CheckSettings):
    max_consecutive: int = Field(
        2, ge=1, le=MAX_COUNT, description="Failures in a row that open the circuit."
    )
    max_rate: float = Field(0.6, ge=0, le=1, description="A higher share of failures opens the circuit.")
    min_calls: int = Field(5, ge=1, le=MAX_COUNT, description="Calls needed before the rate counts.")
    ignore_statuses: list[Annotated[int, Field(ge=100, le=999)]] = Field(
        [], description="Status codes that are not failures."
    )
    cooldown_seconds: float | None = Field(
        None,
        ge=0,
        le=MAX_COUNT,
        description="Let one probe through after this long. Unset: once in each later run.",
    )

    def conflicts(self) -> Iterator[Conflict]:
        yield from super().conflicts()
        if self.max_rate == 1 and "min_calls" in self.model_fields_set:
            yield Conflict(
                ("min_calls", "max_rate"),
                f"no share of failures is above a max_rate of 1, so the rate of {self.min_calls} calls would never "
                "trip. Lower max_rate, or leave min_calls out to go by max_consecutive alone",
            )
        if self.cooldown_seconds == 0:
            yield Conflict(
                ("cooldown_seconds",),
                "with 0, every call is a probe and an open circuit stops none. Give a wait such as 30, or leave it out",
            )
