"""Forms that were just sent, so that all servers together act on each only once."""

from sqlalchemy import Column, Connection, LargeBinary, Table, Text, delete, select, update

from runguard.common.times import utc
from runguard.db.database import upsert
from runguard.db.tables import UtcDateTime, metadata

KEPT_SECONDS = 60

submissions = Table(
    "submissions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("expires_at", UtcDateTime, nullable=False),
    Column("sealed_answer", LargeBinary),  # null while a server works on the form
)


def claim(connection: Connection, submission_id: str, now: float) -> bool:
    """Whether the caller is the first to bring this form, and so must act on it."""
    connection.execute(delete(submissions).where(submissions.c.expires_at <= utc(now)))
    new = upsert(connection, submissions).values(id=submission_id, expires_at=utc(now + KEPT_SECONDS))
    return connection.execute(new.on_conflict_do_nothing().returning(submissions.c.id)).first() is not None


def finish(connection: Connection, submission_id: str, sealed_answer: bytes, now: float) -> None:
    values = {"sealed_answer": sealed_answer, "expires_at": utc(now + KEPT_SECONDS)}
    connection.execute(update(submissions).where(submissions.c.id == submission_id).values(values))


def release(connection: Connection, submission_id: str) -> None:
    connection.execute(delete(submissions).where(submissions.c.id == submission_id))


def sealed_answer(connection: Connection, submission_id: str) -> bytes | None:
    query = select(submissions.c.sealed_answer).where(submissions.c.id == submission_id)
    return connection.execute(query).scalar()
