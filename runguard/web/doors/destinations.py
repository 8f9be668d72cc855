"""The real URLs behind a policy's placeholders, for the doors that relay."""

from runguard.accounts.key_cache import App
from runguard.accounts.policy_urls import SealedUrlError
from runguard.services import Services
from runguard.web.errors import ApiError


def real_url(services: Services, app: App, shown: str, setting: str) -> str:
    """Raises ApiError. `setting` says where `shown` comes from."""
    try:
        return services.urls.open(app, shown)
    except SealedUrlError:
        detail = (
            f"This server cannot decrypt {setting}, so the request was sent nowhere. Set the same "
            "RUNGUARD_SECRET_KEY on every server, or enter the URL in the policy again."
        )
        raise ApiError(503, "secret_key_missing", detail) from None
