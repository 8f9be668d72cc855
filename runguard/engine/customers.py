"""Whom a session and its runs have served, so that one customer can be erased and the others kept.

Nothing is noted until a session has a second customer. From then on it is shared, and its steps and runs carry
tags. Whatever has no tag belongs to its first customer.
"""

from runguard.engine.session import Run, Session
from runguard.wire import digest

UNLISTED = "*"  # ends a full list of tags, and stands for any number of further customers
_MOST_LISTED = 16


def tag_of(customer_id: str | None) -> str:
    return "" if customer_id is None else f"{digest(customer_id):016x}"


def served_by(session: Session) -> list[str]:
    """Tags, in the order in which the customers came."""
    return session.customers or ([] if session.customer_id is None else [tag_of(session.customer_id)])


def served_in(run: Run, session: Session) -> list[str]:
    """Empty unless the session is shared."""
    return run.customers or session.customers[:1]


def serve(session: Session, customer_id: str | None) -> None:
    """Make this the session's latest customer."""
    if customer_id != session.customer_id and (earlier := served_by(session)):
        session.customers = _with(earlier, customer_id)
    session.customer_id = customer_id


def serve_in(run: Run, session: Session, is_new: bool) -> None:
    """Note that the session's latest customer takes a step in this run."""
    run.customer_id = session.customer_id
    if session.customers:
        run.customers = _with([] if is_new else served_in(run, session), session.customer_id)


def _with(tags: list[str], customer_id: str | None) -> list[str]:
    if customer_id is None or UNLISTED in tags or (tag := tag_of(customer_id)) in tags:
        return tags
    return [*tags, tag if len(tags) < _MOST_LISTED else UNLISTED]
