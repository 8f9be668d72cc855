"""What the tombstones of erased things are called, and how long they are kept, in both stores."""

from runguard.common.ids import scoped_key

KEPT_SECONDS = 86_400  # longer than any request or stream


def of_app(app_uid: str) -> str:
    return scoped_key("erased", f"app:{app_uid}")


def of_customer(app_uid: str, customer_id: str) -> str:
    return scoped_key("erased", f"customer:{app_uid}:{customer_id}")


def of_session(session_key: str) -> str:
    return scoped_key("erased", f"session:{session_key}")


def covering(app_uid: str, session_id: str, customer_id: str | None) -> list[str]:
    """The names that would cover a request or a trip. The app's comes first."""
    names = [of_app(app_uid), of_session(scoped_key(app_uid, session_id))]
    return names if customer_id is None else [*names, of_customer(app_uid, customer_id)]
