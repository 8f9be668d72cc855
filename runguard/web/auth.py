"""Who is calling, and whether they may."""

import re
from urllib.parse import quote, unquote_to_bytes

from runguard.accounts.key_cache import App, Caller
from runguard.accounts.key_expiry import in_words
from runguard.accounts.queries import ADMIN_KEY_PREFIX, GUARD_KEY_PREFIX
from runguard.accounts.setup.rejections import EXPIRED_KEY, REVOKED_KEY
from runguard.common.forwarding import RawHeaders
from runguard.proxy.formats import PROVIDERS
from runguard.services import Services
from runguard.web.errors import ApiError

_CHALLENGE = {"WWW-Authenticate": "Bearer"}
_KEY_HEADERS = {header for provider in PROVIDERS.values() for header in provider.key_headers}
_KEY_PARAMETERS = {one.key_parameter.encode() for one in PROVIDERS.values() if one.key_parameter}
_JOINED_KEY = re.compile(
    rf"((?i:bearer) +)?((?:{GUARD_KEY_PREFIX}|{ADMIN_KEY_PREFIX})[^:\s]*)\s*(?::\s*(.*))?".encode()
)


def presented_key(key_header: str | None, authorization: str | None) -> str:
    """The key from X-RunGuard-Key, or else from a Bearer token."""
    if key_header and key_header.strip():
        return key_header.strip()
    scheme, _, token = (authorization or "").strip().partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def take_key(headers: RawHeaders, query: bytes) -> tuple[str, RawHeaders, str]:
    """For a request that is relayed: the RunGuard key, and the headers and the encoded query without it."""
    own = joined = b""
    fields = []
    for field in query.split(b"&") if query else ():
        name, _, value = map(unquote_to_bytes, field.partition(b"="))
        if name in _KEY_PARAMETERS and (parts := _JOINED_KEY.fullmatch(value.strip())):
            joined = parts[2]
            if parts[3]:
                fields.append(b"%b=%b" % (name, quote(parts[3], safe="").encode()))
        else:
            fields.append(field)
    kept = []
    for name, value in headers:
        if name == b"x-runguard-key":
            own = value.strip()
        elif name in _KEY_HEADERS and (parts := _JOINED_KEY.fullmatch(value.strip())):
            joined = parts[2]
            if parts[3]:
                kept.append((name, (parts[1] or b"") + parts[3]))
        else:
            kept.append((name, value))
    if key := own or joined:  # the two keys may have been joined the wrong way round
        kept = [header for header in kept if key not in header[1]]
        fields = [field for field in fields if key not in unquote_to_bytes(field)]
    return key.decode("latin-1"), kept, quote(b"&".join(fields), safe="%&=+,:/[]@")


async def authenticate(services: Services, key: str) -> Caller:
    if not key:
        detail = "No key was sent. Put it in the X-RunGuard-Key header, or in Authorization: Bearer."
        raise ApiError(401, "missing_key", detail, _CHALLENGE)
    keys = services.keys
    caller = keys.known(key) or (None if keys.revoked(key) else await keys.resolve(key))
    if caller is None and (former := keys.revoked(key)):
        _note_dead_key(services, former, REVOKED_KEY)
        detail = (
            "This RunGuard key was revoked. Create another with `runguard keys create` or in the dashboard."
        )
        raise ApiError(401, "invalid_key", detail, _CHALLENGE)
    if caller is None:
        detail = "The RunGuard key is unknown or revoked. Create one with `runguard keys create` or in the dashboard."
        raise ApiError(401, "invalid_key", detail, _CHALLENGE)
    if caller.expires_at and caller.has_expired(services.clock()):
        _note_dead_key(services, caller, EXPIRED_KEY)
        detail = (
            f"This RunGuard key expired at {in_words(caller.expires_at)}. Create another with "
            "`runguard keys create` or in the dashboard."
        )
        raise ApiError(401, "invalid_key", detail, _CHALLENGE)
    services.setup_status.key_used(caller.key_id)
    return caller


def _note_dead_key(services: Services, former: Caller, code: str) -> None:
    services.setup_status.key_used(former.key_id)
    if former.app is not None:
        named = f"“{former.name}” ({former.key_id})" if former.name else former.key_id
        detail = (
            f"Requests with the guard key {named} get 401, and are not checked. Give its agent a live key."
        )
        services.setup_status.rejected(former.app.uid, "", 401, code, detail)


def app_of_stray_request(services: Services, key: str) -> App | None:
    """Whose request has gone to a wrong route. It never waits for the database."""
    if caller := services.keys.known(key):
        if caller.has_expired(services.clock()):
            _note_dead_key(services, caller, EXPIRED_KEY)
            return None
        services.setup_status.key_used(caller.key_id)
        return caller.app
    if former := services.keys.revoked(key):
        _note_dead_key(services, former, REVOKED_KEY)
    return None


async def authorize_agent(services: Services, key: str) -> tuple[App, str]:
    """What every door does first: the key must be an app's guard key. Returns the app and the key's id."""
    caller = services.keys.known(key)
    if caller is None or caller.expires_at is not None:
        caller = await authenticate(services, key)
    services.setup_status.key_used(caller.key_id)
    if (app := caller.app) is None:
        detail = (
            "This is a viewer, operator or admin key, and only an app's guard key can guard: "
            "run `runguard keys create --app ID`."
        )
        raise ApiError(403, "guard_key_required", detail)
    return app, caller.key_id


def rate_limited(app: App) -> ApiError:
    detail = (
        f"This app sent more than {app.policy.general.max_requests_per_second:,} requests a second. Nothing in "
        "this request was recorded, so send it again. Slow down, or raise the policy's max_requests_per_second."
    )
    return ApiError(429, "rate_limited", detail, {"Retry-After": "1"}, app)


def wrong_app(app: App) -> ApiError:
    detail = (
        f'app_id: this key belongs to the app "{app.app_id}". Leave app_id out, or use the other app\'s key.'
    )
    return ApiError(403, "wrong_app", detail)
