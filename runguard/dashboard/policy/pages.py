"""The policy pages of the account and of an app."""

from functools import partial

from starlette.responses import Response

from runguard.accounts.cap_cache import Caps
from runguard.accounts.inheritance import inherit
from runguard.accounts.key_cache import App
from runguard.accounts.policy_changes import Document, policy_tag
from runguard.dashboard.frame.edits import read_seen
from runguard.dashboard.frame.page import Page
from runguard.dashboard.frame.visit import Visit, attachment, redirect
from runguard.dashboard.policy.form import from_form, saving_problem, sections, to_form, with_routing
from runguard.dashboard.policy.preview import load_policy_preview
from runguard.dashboard.wording import about
from runguard.policy import Policy, PolicyError
from runguard.routing import ROUTING
from runguard.web.api.policies import save
from runguard.web.errors import json_response
from runguard.web.policy_edits import patched


class Editor:
    """The policy that a page is about: an app's if its path names one, and else the account's."""

    def __init__(self, visit: Visit) -> None:
        self.app = visit.app() if "app_id" in visit.path else None
        self.account = self.app.account if self.app else visit.services.keys.account(visit.actor.account_id)
        self.owner = self.app or self.account
        self.own = self.owner.own_policy.document
        self.inherited = self.account.policy if self.app else None
        self.route = "/apps/{app_id}/policy" if self.app else "/account/policy"
        self.path = self.route.format_map(visit.path)
        self.fields = to_form(self.own, self.inherited)
        self.tags = [policy_tag(self.owner.row.policy)]

    def in_force(self, own: Policy) -> Policy:
        inherited = self.inherited.document if self.inherited else {}
        return Policy.from_stored(inherit(inherited, own.document))[0]


async def show_policy(visit: Visit) -> Response:
    editor = Editor(visit)
    return await _form(visit, editor, editor.owner.own_policy, editor.fields, {})


async def show_preview(visit: Visit) -> Response:
    """Preview the submitted form. It keeps what it was opened with, so that saving still finds it stale."""
    editor = Editor(visit)
    form = with_routing(visit.form, editor.own)
    policy, problems = from_form(form, editor.own, editor.inherited)
    return await _form(visit, editor, policy, form, problems, seen=read_seen(form))


async def change_policy(visit: Visit) -> Response:
    editor = Editor(visit)
    edit = visit.edit(
        editor.fields, (path for path in editor.fields if path in visit.form or path not in ROUTING)
    )
    form, stored = edit.values, editor.owner.row.policy
    policy, problems = from_form(form, editor.own, editor.inherited)
    if edit.is_stale or problems:
        return await _form(visit, editor, policy, form, problems, 422)
    if not edit.typed:
        return redirect(editor.path, done="untouched")
    # The settings of a plug-in that this server lacks are kept: another server may have it.
    foreign = {name: value for name, value in stored.items() if name not in policy.effective}
    document = foreign | dict.fromkeys(ROUTING) | policy.document
    try:
        await save(visit.services, visit.actor, editor.app, lambda _: document, editor.tags)
    except PolicyError as error:
        return await _form(visit, editor, policy, form, saving_problem(error), 422)
    return redirect(editor.path, done="policy")


async def export_policy(visit: Visit) -> Response:
    """With what an app inherits, so that `runguard replay` judges as the server does."""
    return json_response(Editor(visit).owner.policy.document, headers=attachment("policy.json"))


async def patch_policy(visit: Visit, app: App | None, patch: Document) -> None:
    """Change only these of the app's own settings, or with no app, of the account's. Raises PolicyError."""
    await save(visit.services, visit.actor, app, partial(patched, patch))


async def store_customer_caps(
    visit: Visit, app: App, customer_id: str, caps: Caps, replaced: Caps | None = None
) -> None:
    await visit.catch_up()
    await visit.services.customer_caps.set(visit.actor, app, customer_id, caps, replaced)


async def _form(
    visit: Visit,
    editor: Editor,
    policy: Policy,
    values: dict[str, str],
    problems: dict[str, str],
    status: int = 200,
    seen: dict[str, str] | None = None,
) -> Response:
    app = editor.app
    preview = await load_policy_preview(visit, app, editor.in_force(policy), problems) if app else None
    return await visit.page(
        "policy",
        status,
        editor=editor,
        app=app,
        apps=visit.apps,
        sections=sections(),
        about=about,
        values=values,
        problems=problems,
        seen=editor.fields if seen is None else seen,
        policy_preview=preview,
    )


PAGES = [
    Page("GET", "/account/policy", show_policy),
    Page("POST", "/account/policy", change_policy),
    Page("GET", "/account/policy.json", export_policy, needs_database=False),
    Page("GET", "/apps/{app_id}/policy", show_policy),
    Page("POST", "/apps/{app_id}/policy", change_policy),
    Page("POST", "/apps/{app_id}/policy/preview", show_preview),
    Page("GET", "/apps/{app_id}/policy.json", export_policy, needs_database=False),
]
