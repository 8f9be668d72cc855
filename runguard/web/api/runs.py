"""Live and past runs, and what another policy would have done to them."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from runguard.history.runs.preview import Preview
from runguard.history.runs.query import RunFilter
from runguard.web.api.policies import policy_model
from runguard.web.endpoint import ApiCall, Endpoint
from runguard.web.policy_edits import read_policy


class Run(BaseModel):
    id: str
    app_id: str
    session_id: str
    run_id: str | None
    customer_id: str | None
    state: Literal["live", "ended", "halted"] = Field(
        description="A run that a check ended stays `halted`, also once its halt is forgotten."
    )
    halted_by: str | None = Field(description="A check, or `stopped`.")
    has_tripped: bool
    observed: bool
    calls: int
    cost_usd: str
    model: str | None
    flow: str | None
    last_tool: str | None
    started_at: datetime
    last_at: datetime
    peaks: dict[str, float] = Field(description="The highest value of what each check limits.")


class RunPage(BaseModel):
    runs: list[Run]
    next_cursor: str | None


async def show_runs(call: ApiCall) -> dict[str, Any]:
    runs, cursor = await call.services.runs.find(call.apps, call.query(RunFilter))
    return {"runs": runs, "next_cursor": cursor}


async def show_preview(call: ApiCall) -> dict[str, Any]:
    app = call.app(call.path["app_id"])
    policy = read_policy(await call.json(required=True), app)
    return (await call.services.runs.preview(app, policy)).model_dump()


ENDPOINTS = [
    Endpoint("GET", "/api/runs", show_runs, "List live and past runs", RunFilter, response=RunPage),
    Endpoint(
        "POST",
        "/api/apps/{app_id}/policy/preview",
        show_preview,
        "Count the last 7 days' runs that a policy would have stopped",
        body=policy_model(),
        response=Preview,
    ),
]
