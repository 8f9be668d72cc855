"""Places a request that carries no conversation in a session and a run."""

from dataclasses import dataclass

from runguard.accounts.key_cache import App
from runguard.engine.session import RUN_IDLE_SECONDS, Run
from runguard.guard.request import Request
from runguard.guard.service import Guard
from runguard.lib.lenient_json import as_text
from runguard.policy import Policy
from runguard.proxy.customer import Customer
from runguard.proxy.other_routes.fields import Fields
from runguard.wire import Step, digest

_OWN_RUN = "other-routes-"
_BUDGET_ONLY = frozenset({"budget"})


@dataclass(slots=True)
class OtherRequest:
    app: App
    policy: Policy
    session_id: str | None
    given_run: str | None
    route: str  # below the version, such as `embeddings` or `models/MODEL:embedContent`
    model: str  # if the path names one
    body: bytes
    fields: Fields
    customer: Customer
    is_free: bool
    flow: str | None


async def guard_request(guard: Guard, request: OtherRequest, now: float) -> Request:
    """Asks whether the request may go. It brings no calls and no context, so it is no part of any loop.

    With no run id it joins the session's latest run only to share its halt. Otherwise it has a run of its own,
    which begins anew with the day, the policy and the customer's caps, as a spent budget may.
    """
    app, policy = request.app, request.policy
    grounds = f"{now // 86_400}:{as_text(policy.document)}{request.customer.grounds}"
    own_run = f"{_OWN_RUN}{digest(grounds) >> 32:08x}"
    step = Step(request.given_run or own_run, only=_BUDGET_ONLY, asks_to_continue=True, flow=request.flow)
    if request.session_id is not None and request.given_run is None:
        latest = await guard.sessions.latest_run(app, request.session_id, besides=own_run)
        if latest is not None and _shares_its_halt(latest, policy, now):
            step.run_id = latest.id
    return Request(
        app,
        request.session_id or own_run,
        step,
        policy,
        is_detached=request.session_id is None,
        customer_id=request.customer.id,
        is_free=request.is_free,
    )


def _shares_its_halt(run: Run, policy: Policy, now: float) -> bool:
    # Once it is idle, the request probably belongs to the user's next question: retrieval comes before the model.
    if run.halt is None or now - run.last_at >= RUN_IDLE_SECONDS:
        return False
    # Money is judged afresh, since the budget may have been raised.
    return run.halt.reason != "budget" or 0 < run.calls_made >= policy.budget.max_calls
