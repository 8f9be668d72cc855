"""Who may use each route, of the API and of the dashboard. A test fails for a route that is missing here."""

from typing import Literal

from runguard.accounts.key_cache import Caller
from runguard.common.roles import ROLES, Role
from runguard.web.errors import ApiError

# public: anyone, with no key.
# guard: an app's guard key, within the app's rate. Every door has this access, and needs no entry here.
# A role: a team key with that role or a higher one.
# A team key that is limited to one app sees only that app on those routes: see accounts/reach.py.
# account_viewer: any team key that is not limited to one app.
# account: an admin key that is not limited to one app.
Access = Literal["public", "guard", "viewer", "operator", "admin", "account_viewer", "account"]
_ACCOUNT_WIDE: dict[Access, Role] = {"account_viewer": "viewer", "account": "admin"}

_ROUTES: dict[Access, tuple[str, ...]] = {
    "public": (
        "GET /healthz",
        "GET /readyz",
        "GET /metrics",
        "GET /openapi.json",
        "GET /sign-in",
        "POST /sign-in",
        "GET /sign-on",
        "GET /sign-on/callback",
    ),
    "viewer": (
        "GET /api/events",
        "GET /api/events/replay.jsonl",
        "GET /api/events/{id}",
        "GET /api/usage",
        "GET /api/metrics",
        "GET /api/runs",
        "GET /api/sessions/{id}",
        "GET /api/stats",
        "GET /api/stops",
        "GET /api/audit",
        "GET /api/keys",
        "GET /api/apps",
        "GET /api/config",
        "GET /api/apps/{app_id}/setup",
        "GET /api/apps/{app_id}/keys",
        "GET /api/apps/{app_id}/policy",
        "GET /api/apps/{app_id}/policy/history",
        "POST /api/apps/{app_id}/policy/preview",
        "GET /api/apps/{app_id}/customers",
        "GET /api/apps/{app_id}/customers/{id}",
        "GET /api/apps/{app_id}/channels",
        "GET /api/apps/{app_id}/channels/{id}/deliveries",
        "POST /sign-out",
        "GET /",
        "GET /runs",
        "GET /runs/{id}",
        "GET /stops",
        "GET /spend",
        "GET /spend.csv",
        "GET /trips",
        "GET /trips.csv",
        "GET /trips.jsonl",
        "GET /trips/replay.jsonl",
        "GET /trips/{id}",
        "GET /trips/{id}/replay.jsonl",
        "GET /sessions",
        "GET /sessions/export",
        "GET /sessions/replay.jsonl",
        "GET /setup",
        "GET /team",
        "GET /audit",
        "GET /audit.csv",
        "GET /apps",
        "GET /apps/{app_id}",
        "GET /apps/{app_id}/setup",
        "GET /apps/{app_id}/keys",
        "GET /apps/{app_id}/alerts",
        "GET /apps/{app_id}/alerts/{id}",
        "GET /apps/{app_id}/policy",
        "GET /apps/{app_id}/policy.json",
        "GET /apps/{app_id}/policy/history",
        "POST /apps/{app_id}/policy/preview",
    ),
    "operator": (
        "POST /api/apps/{app_id}/stop",
        "POST /api/apps/{app_id}/resume",
        "POST /api/sessions/{id}/stop",
        "POST /api/sessions/{id}/resume",
        "DELETE /api/sessions/{id}",  # with ?erase=true, its handler asks for an admin
        "PUT /api/events/{id}/verdict",
        "DELETE /api/events/{id}/verdict",
        "POST /apps/{app_id}/stop",
        "POST /apps/{app_id}/resume",
        "POST /sessions/stop",
        "POST /sessions/resume",
        "POST /sessions/reset",
        "POST /trips/{id}/reset",
        "POST /trips/{id}/verdict",
    ),
    "admin": (
        "POST /api/keys",
        "POST /api/config",
        "DELETE /api/keys/{id}",
        "POST /api/apps/{app_id}/keys",
        "DELETE /api/apps/{app_id}/keys/{id}",
        "PUT /api/apps/{app_id}/policy",
        "PATCH /api/apps/{app_id}/policy",
        "POST /api/apps/{app_id}/policy/restore",
        "PUT /api/apps/{app_id}/customers/{id}",
        "DELETE /api/apps/{app_id}/customers/{id}",
        "POST /api/apps/{app_id}/channels",
        "DELETE /api/apps/{app_id}/channels/{id}",
        "POST /api/apps/{app_id}/channels/{id}/test",
        "POST /api/apps/{app_id}/channels/{id}/rotate",
        "POST /api/apps/{app_id}/channels/{id}/resend",
        "POST /api/apps/{app_id}/channels/{id}/deliveries/{delivery_id}/resend",
        "POST /team",
        "POST /team/{id}/revoke",
        "POST /apps/{app_id}/keys",
        "POST /apps/{app_id}/keys/{id}/revoke",
        "POST /apps/{app_id}/policy",
        "POST /apps/{app_id}/policy/restore",
        "POST /apps/{app_id}/prices",
        "POST /apps/{app_id}/alerts",
        "POST /apps/{app_id}/alerts/{id}/test",
        "POST /apps/{app_id}/alerts/{id}/rotate",
        "POST /apps/{app_id}/alerts/{id}/remove",
        "POST /apps/{app_id}/alerts/{id}/resend",
        "GET /apps/{app_id}/data",
        "POST /apps/{app_id}/data/customer",
        "POST /apps/{app_id}/data/session",
        "POST /spend/caps",
        "POST /trips/{id}/remedy",
    ),
    "account_viewer": (
        "GET /api/account/provider-keys",
        "GET /account/provider-keys",
        "GET /api/account/policy",
        "GET /api/account/policy/history",
        "GET /account/policy",
        "GET /account/policy.json",
        "GET /account/policy/history",
        "GET /api/account/channels",
        "GET /api/account/channels/{id}/deliveries",
        "GET /account/alerts",
        "GET /account/alerts/{id}",
    ),
    "account": (
        "PUT /api/account/provider-keys/{upstream}",
        "DELETE /api/account/provider-keys/{upstream}",
        "POST /account/provider-keys",
        "POST /account/provider-keys/{upstream}/remove",
        "PUT /api/account/policy",
        "PATCH /api/account/policy",
        "POST /api/account/policy/restore",
        "POST /account/policy",
        "POST /account/policy/restore",
        "POST /api/account/channels",
        "DELETE /api/account/channels/{id}",
        "POST /api/account/channels/{id}/test",
        "POST /api/account/channels/{id}/rotate",
        "POST /api/account/channels/{id}/resend",
        "POST /api/account/channels/{id}/deliveries/{delivery_id}/resend",
        "POST /account/alerts",
        "POST /account/alerts/{id}/test",
        "POST /account/alerts/{id}/rotate",
        "POST /account/alerts/{id}/resend",
        "POST /account/alerts/{id}/remove",
        "POST /api/apps",
        "DELETE /api/apps/{app_id}",
        "DELETE /api/customers/{id}",
        "POST /customers/erase",
        "POST /apps",
        "POST /apps/{app_id}/remove",
    ),
}

PERMISSIONS: dict[str, Access] = {route: access for access, routes in _ROUTES.items() for route in routes}


def route_name(method: str, path: str) -> str:
    return f"{method} {path.replace(':path}', '}')}"


def access_to(method: str, path: str) -> Access:
    """`path` is the route's pattern. A route that the table lacks is for the account's admins alone."""
    return PERMISSIONS.get(route_name(method, path), "account")


def least_role(access: Access) -> Role:
    return access if access in ROLES else _ACCOUNT_WIDE.get(access, "admin")


def refusal(caller: Caller, access: Access) -> ApiError | None:
    """Why this key cannot use a route that is for team keys; None if it can."""
    needed, limited_to = least_role(access), caller.reach.app
    command = f"runguard keys create --role {needed}"
    if limited_to is not None and access not in _ACCOUNT_WIDE:
        command += f" --app {limited_to.app_id}"
    if caller.role is None:
        code = "admin_key_required"
        why = f"This is a guard key, which only guards. This needs a team key with the {needed} role."
    elif ROLES.index(caller.role) < ROLES.index(needed):
        code, why = "role_required", f"This key's role is {caller.role}, and this needs an {needed} key."
    elif limited_to is not None and access in _ACCOUNT_WIDE:
        code = "account_key_required"
        kind = "an admin" if needed == "admin" else "a team"
        why = f"This key is limited to the app {limited_to.app_id}, and this needs {kind} key of the whole account."
    else:
        return None
    return ApiError(403, code, f"{why} Ask an admin for one, or run `{command}`.")
