"""An app's policy page."""

from starlette.responses import Response

from runguard.accounts.cap_cache import Caps
from runguard.accounts.changes import save_policy
from runguard.accounts.key_cache import App
from runguard.common.bodies.lenient_json import as_text
from runguard.dashboard.frame.page import Page
from runguard.dashboard.frame.visit import Visit, attachment, redirect
from runguard.dashboard.policy.form import from_form, routing_problem, sections, to_form, with_routing
from runguard.dashboard.policy.preview import load_policy_preview
from runguard.dashboard.wording import about
from runguard.policy import Policy, PolicyError
from runguard.routing import ROUTING
from runguard.web.errors import json_response
from runguard.wire import digest


async def show_policy(visit: Visit) -> Response:
    app = visit.app()
    return await _form(visit, app, app.policy, to_form(app.policy.document), {})


async def show_preview(visit: Visit) -> Response:
    """Preview the submitted form. It keeps its version, so that saving still detects a concurrent change."""
    app = visit.app()
    form = with_routing(visit.form, app.policy.document)
    policy, problems = from_form(form, app.policy.document)
    return await _form(visit, app, policy, form, problems, version=form.get("version"))


async def change_policy(visit: Visit) -> Response:
    app = visit.app()
    form = with_routing(visit.form, app.policy.document)
    policy, problems = from_form(form, app.policy.document)
    if form.get("version") != _version(app) and policy.document != app.policy.document:
        return await _form(visit, app, policy, form, problems, 409)
    if problems:
        return await _form(visit, app, policy, form, problems, 422)
    try:
        await store_policy(visit, app, policy)
    except PolicyError as error:
        return await _form(visit, app, policy, form, routing_problem(error), 422)
    return redirect(f"/apps/{app.app_id}/policy", done="policy")


async def export_policy(visit: Visit) -> Response:
    return json_response(visit.app().policy.document, headers=attachment("policy.json"))


async def store_policy(visit: Visit, app: App, policy: Policy) -> None:
    """The settings of a plug-in that this server lacks are kept: another server may have it."""
    foreign = {name: value for name, value in app.row.policy.items() if name not in policy.effective}
    document, services = foreign | dict.fromkeys(ROUTING) | policy.document, visit.services
    for name in ROUTING:
        if document[name] == app.policy.document.get(name):
            del document[name]  # another server may have changed it a moment ago
    await services.keys.change(save_policy, services.keyring, visit.actor, app, document)


async def store_customer_caps(visit: Visit, app: App, customer_id: str, caps: Caps) -> None:
    await visit.catch_up()
    await visit.services.customer_caps.set(visit.actor, app, customer_id, caps)


async def _form(
    visit: Visit,
    app: App,
    policy: Policy,
    values: dict[str, str],
    problems: dict[str, str],
    status: int = 200,
    version: str | None = None,
) -> Response:
    return await visit.page(
        "policy",
        status,
        app=app,
        apps=visit.apps,
        sections=sections(),
        about=about,
        values=values,
        problems=problems,
        conflict=status == 409,
        version=version or _version(app),
        policy_preview=await load_policy_preview(visit, app, policy, problems),
    )


def _version(app: App) -> str:
    return f"{digest(as_text(app.policy.document)):x}"


PAGES = [
    Page("GET", "/apps/{app_id}/policy", show_policy),
    Page("POST", "/apps/{app_id}/policy", change_policy),
    Page("POST", "/apps/{app_id}/policy/preview", show_preview),
    Page("GET", "/apps/{app_id}/policy.json", export_policy, needs_database=False),
]
