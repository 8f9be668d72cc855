"""Makes the search text of stored trips anew where it holds JSON's escapes, so that a Windows path is found."""

import sqlalchemy as sa
from alembic import op

from runguard.history.trips.search import search_text_of_stored
from runguard.upgrade.old_rows import rows, table

revision = "0031"
down_revision = "0030"

_events = table(
    "events",
    "id app_id session_id run_id decision_id reason tool_name worker detail search customer_id model flow",
    "at",
)
_details = table("event_details", "event_id", "evidence timeline")


def upgrade() -> None:
    connection = op.get_bind()
    query = sa.select(_events, _details.c.evidence, _details.c.timeline)
    query = query.join(_details, _details.c.event_id == _events.c.id)
    has_escapes = sa.cast(_details.c.timeline, sa.Text).contains("\\\\", autoescape=True)
    query = query.where(has_escapes | _events.c.search.contains("\\", autoescape=True))
    for row in rows(connection, query, _events.c.id):
        search = search_text_of_stored(row._asdict(), row.timeline)
        connection.execute(sa.update(_events).where(_events.c.id == row.id).values(search=search))
