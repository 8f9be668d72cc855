"""Liveness, readiness and metrics."""

from typing import Literal

from pydantic import BaseModel, Field
from starlette.responses import Response

from runguard.common import metrics
from runguard.state.health import state_health
from runguard.web.endpoint import ApiCall, Endpoint
from runguard.web.errors import json_response


class Liveness(BaseModel):
    status: Literal["ok"]


class Readiness(BaseModel):
    status: Literal["ok", "degraded", "unavailable"] = Field(
        description="`degraded`: a store is down, full or read-only, and requests are still answered. "
        "`unavailable`: no key is known."
    )
    state: Literal["ok", "down"]
    database: Literal["ok", "down"]
    eviction_policy: str | None = Field(
        None, description="Only if Redis may evict keys. That costs no money, but loops are caught later."
    )


async def liveness(call: ApiCall) -> dict[str, str]:
    return {"status": "ok"}


async def readiness(call: ApiCall) -> Response:
    """A server stays ready while a store is down: taking every server away would be the worse outage."""
    services = call.services
    state_is_up, eviction_policy = await state_health(services.state)
    database_is_up = not services.keys.outage.is_ongoing and services.database.fault is None
    can_answer = services.keys.is_loaded
    status = "unavailable" if not can_answer else "ok" if state_is_up and database_is_up else "degraded"
    body = {
        "status": status,
        "state": "ok" if state_is_up else "down",
        "database": "ok" if database_is_up else "down",
    }
    if eviction_policy:
        body["eviction_policy"] = eviction_policy
    return json_response(body, 200 if can_answer else 503)


async def show_metrics(call: ApiCall) -> Response:
    text, content_type = metrics.exposition()
    return Response(text, media_type=content_type)


ENDPOINTS = [
    Endpoint("GET", "/healthz", liveness, "Tell whether the process serves", response=Liveness),
    Endpoint(
        "GET",
        "/readyz",
        readiness,
        "Tell whether it is ready, and how its stores are",
        response=Readiness,
        other_responses={503: Readiness},
    ),
    Endpoint(
        "GET",
        "/metrics",
        show_metrics,
        "Read the server's metrics, for Prometheus",
        response=str,
        media_types=["text/plain"],
    ),
]
