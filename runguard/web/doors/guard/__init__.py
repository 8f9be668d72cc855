"""POST /api/guard: an agent reports what has happened, and asks whether it may act."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any
from urllib.parse import parse_qsl

from pydantic import BaseModel, Field

from runguard.accounts.key_cache import App
from runguard.common.bodies.lenient_json import as_text, encode_json
from runguard.common.bodies.off_loop import off_loop_if_large
from runguard.common.masking.stand_ins import with_stand_ins_within
from runguard.engine.refusals import STOPPED
from runguard.guard.request import Request
from runguard.policy import PolicyError
from runguard.web.auth import wrong_app
from runguard.web.body import parse_body
from runguard.web.door import Door
from runguard.web.doors.guard.request import GuardRequest
from runguard.web.doors.guard.unfilled_templates import has_arguments, unfilled_template
from runguard.web.doors.guard.unknown_fields import NAMES_SHOWN, Ignored, hints, ignored_fields
from runguard.web.endpoint import Endpoint
from runguard.web.errors import ApiError, invalid
from runguard.web.lenient import MAX_ID_CHARACTERS, is_unresolved_id, tidy_policy, unresolved, validate
from runguard.wire import Decision, Notice, Step, digest


class GuardQuery(BaseModel):
    always_200: bool = Field(
        False, description="Answer a trip with 200, for callers that cannot read errors."
    )


class GuardDoor(Door):
    async def answer(self) -> None:
        app, cohorts, query = self.app, self.services.cohorts, self.scope["query_string"]
        always_200 = bool(query) and _query(query).always_200
        body = await self.read_body()
        with cohorts:
            await cohorts.assemble()
            data = await parse_body(body, self.header(b"content-type"))
            idempotency_key = self.header(b"idempotency-key")
            request, notices, ignored = await off_loop_if_large(
                _read, app, data, idempotency_key, self.services.clock
            )
            request.key_id = self.key_id
            self.check_rate(self.is_stopped(request.session_id))
            await cohorts.next_stage()
            decision = await self.services.guard.decide(request)
            if decision.reason == STOPPED:  # a client keeps to the stop while the server is away
                scope = "app" if self.services.stops.find(app.uid) else "session"
                decision.evidence = {"stopped": True, "scope": scope}
            # After the decision, or Set-up would take this very request for the mended one.
            decision.warnings += self._note_faults(app, request.step, ignored) + notices
            answer = encode_json(decision)
            await cohorts.next_stage()
        status = 200 if decision.allowed or always_200 else 409
        head = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(answer))]
        await self.send({"type": "http.response.start", "status": status, "headers": head})
        await self.send({"type": "http.response.body", "body": answer})

    def header_names(self) -> tuple[()]:
        return ()  # its ids are in the body

    def _note_faults(self, app: App, step: Step, ignored: list[Ignored]) -> list[Notice]:
        """Tell the Set-up page what keeps input from the checks. Returns the same as warnings."""
        status, notices = self.services.setup_status, []
        if ignored:
            for field in ignored:
                status.ignored_field(app.uid, field.name, field.meant)
            message = f"Unknown fields were ignored: {_names(field.name for field in ignored)}."
            notices.append(Notice("request", " ".join([message, *hints(ignored)])))
        # A misspelt field has a finding of its own.
        if step.calls and not any(field.meant for field in ignored):
            status.called(app.uid, self.key_id, any(map(has_arguments, step.calls)))
        for call in (step.task,) if step.task else step.calls:
            if unfilled := unfilled_template(call):
                status.unfilled_template(app.uid, *unfilled)
                notices.append(Notice("request", f"{unfilled.field}: {unresolved(unfilled.template)}."))
                break
        return notices


def _read(
    app: App, data: dict[str, Any], idempotency_key: str, clock: Callable[[], float]
) -> tuple[Request, list[Notice], list[Ignored]]:
    """The request for the guard, warnings about its overrides, and the fields that were ignored."""
    try:
        body = validate(GuardRequest, data)
        step = body.to_step(app.policy.budget, clock)
    except ApiError as error:
        detail = " ".join([error.detail, *hints(ignored_fields(data))[:3]])
        raise ApiError(error.status, error.code, detail) from None
    if body.app_id is not None and body.app_id != app.app_id:
        raise wrong_app(app)
    request = Request(app, body.session_id, step, app.policy, customer_id=body.customer_id)
    notices = []
    if idempotency_key:
        request.count_once(_checked_key(idempotency_key), f"{digest(as_text(data)):x}")
    if body.overrides:
        try:
            request.step.overrides = with_stand_ins_within(tidy_policy(body.overrides, "overrides."))
            request.policy, ignored = app.policy.with_overrides(request.step.overrides)
        except PolicyError as error:
            raise invalid(f"overrides.{error.field}", error.problem) from None
        if ignored:
            message = (
                f"These overrides were ignored: {_names(ignored)}. A request cannot change a mode, or loosen the "
                "budget, a required check or a limit that the policy sets; change the app's policy instead."
            )
            notices.append(Notice("request", message))
    return request, notices, [] if next(body.unknown_fields(), None) is None else ignored_fields(data)


def _query(query_string: bytes) -> GuardQuery:
    return validate(GuardQuery, dict(parse_qsl(query_string.decode("latin-1"))))


def _checked_key(key: str) -> str:
    if len(key) > MAX_ID_CHARACTERS:
        raise invalid("Idempotency-Key", f"it must have at most {MAX_ID_CHARACTERS} characters")
    if is_unresolved_id(key):
        raise invalid("Idempotency-Key", unresolved(key))
    return key


def _names(names: Iterable[str]) -> str:
    return ", ".join(name[:80] for name in islice(dict.fromkeys(names), NAMES_SHOWN))


ENDPOINTS = [
    Endpoint(
        "POST",
        "/api/guard",
        GuardDoor,
        "Report what has happened, and ask whether the agent may act",
        query=GuardQuery,
        body=GuardRequest,
        response=Decision,
        other_responses={409: Decision},
        headers={"Idempotency-Key": "A repeat within 15 minutes returns the first answer and counts once."},
    )
]
