"""What has been erased lately, by hash."""

from sqlalchemy import Column, Double, Table, Text

from runguard.store.tables import metadata

tombstones = Table(
    "tombstones",
    metadata,
    Column("name", Text, primary_key=True),
    Column("at", Double, nullable=False),  # epoch seconds
)
