"""What the routes that stop and resume apps and sessions have in common."""

from datetime import datetime

from msgspec import Struct
from pydantic import BaseModel, model_validator

from runguard.accounts.key_cache import App
from runguard.guard.controls import Resumption
from runguard.guard.obstacles import Obstacle
from runguard.web.endpoint import ApiCall
from runguard.web.errors import invalid
from runguard.web.lenient import Lenient


class StrictBody(Lenient):
    """A misspelt field is an error, or the caller would think that it had been acted on."""

    @model_validator(mode="after")
    def _refuse_unknown_fields(self) -> "StrictBody":
        for name in self.model_extra or ():
            known = " and ".join(type(self).model_fields) or "no fields"
            raise invalid(name[:80], f"there is no such field. This route takes {known}")
        return self


class StopState(Struct, omit_defaults=True):
    app_id: str
    session_id: str | None
    stopped: bool
    obstacles: list[Obstacle]
    later_obstacles: list[Obstacle] = []  # the next action passes these, and those after it do not


class StopInfo(BaseModel):
    app_id: str
    session_id: str | None
    stopped_at: datetime


class StopList(BaseModel):
    stops: list[StopInfo]


def stop_state(call: ApiCall, app: App, session_id: str | None, resumption: Resumption) -> StopState:
    is_stopped = call.services.stops.find(app.uid) is not None
    now, later = ([each for each in resumption.obstacles if each.is_later == kind] for kind in (False, True))
    return StopState(app.app_id, session_id, is_stopped, now, later)
