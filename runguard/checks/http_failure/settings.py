"""The http_failure check's part of a policy."""

from typing import Annotated

from pydantic import Field

from runguard.checks.base import MAX_COUNT, CheckSettings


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
