"""Who may use each route, of the API and of the dashboard. A test fails for a route that is missing here."""

from typing import Literal

from runguard.accounts.queries import ROLES, Role

# public: anyone, with no key.
# guard: an app's guard key, within the app's rate. Every door has this access, and needs no entry here.
# A role: a team key with that role or a higher one.
Access = Literal["public", "guard", "viewer", "operator", "admin"]

_ROUTES: dict[Access, tuple[str, ...]] = {
    "public": (
        "GET /healthz",
        "GET /readyz",
        "GET /metrics",
        "GET /openapi.json",
        "GET /sign-in",
        "POST /sign-in",
    ),
    "viewer": (
        "GET /api/events",
        "GET /api/events/{id}",
        "GET /api/usage",
        "GET /api/runs",
        "GET /api/sessions/{id}",
        "GET /api/stats",
        "GET /api/stops",
        "GET /api/audit",
        "GET /api/keys",
        "GET /api/apps",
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
        "POST /apps/{app_id}/stop",
        "POST /apps/{app_id}/resume",
        "POST /sessions/stop",
        "POST /sessions/resume",
        "POST /sessions/reset",
        "POST /trips/{id}/reset",
    ),
    "admin": (
        "POST /api/keys",
        "DELETE /api/keys/{id}",
        "POST /api/apps",
        "DELETE /api/apps/{app_id}",
        "POST /api/apps/{app_id}/keys",
        "DELETE /api/apps/{app_id}/keys/{id}",
        "PUT /api/apps/{app_id}/policy",
        "POST /api/apps/{app_id}/policy/restore",
        "PUT /api/apps/{app_id}/customers/{id}",
        "DELETE /api/apps/{app_id}/customers/{id}",
        "DELETE /api/customers/{id}",
        "POST /api/apps/{app_id}/channels",
        "DELETE /api/apps/{app_id}/channels/{id}",
        "POST /api/apps/{app_id}/channels/{id}/test",
        "POST /api/apps/{app_id}/channels/{id}/resend",
        "POST /api/apps/{app_id}/channels/{id}/deliveries/{delivery_id}/resend",
        "POST /team",
        "POST /team/{id}/revoke",
        "POST /apps",
        "POST /apps/{app_id}/keys",
        "POST /apps/{app_id}/keys/{id}/revoke",
        "POST /apps/{app_id}/policy",
        "POST /apps/{app_id}/policy/restore",
        "POST /apps/{app_id}/prices",
        "POST /apps/{app_id}/alerts",
        "POST /apps/{app_id}/alerts/{id}/test",
        "POST /apps/{app_id}/alerts/{id}/remove",
        "POST /apps/{app_id}/alerts/{id}/resend",
        "GET /apps/{app_id}/data",
        "POST /apps/{app_id}/data/customer",
        "POST /apps/{app_id}/data/session",
        "POST /apps/{app_id}/remove",
        "POST /customers/erase",
        "POST /spend/caps",
        "POST /trips/{id}/remedy",
    ),
}

PERMISSIONS: dict[str, Access] = {route: access for access, routes in _ROUTES.items() for route in routes}


def route_name(method: str, path: str) -> str:
    return f"{method} {path.replace(':path}', '}')}"


def access_to(method: str, path: str) -> Access:
    """`path` is the route's pattern. A route that the table lacks is for admins alone."""
    return PERMISSIONS.get(route_name(method, path), "admin")


def permits(role: Role | None, access: Access) -> bool:
    """Whether a team key with this role, or with None a guard key, has that access."""
    if access == "public":
        return True
    if role is None:
        return access == "guard"
    return access in ROLES[: ROLES.index(role) + 1]
