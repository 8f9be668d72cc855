import psycopg
from sqlalchemy import create_engine

from runguard.state.sql.tables import metadata
from tests.support.backends import new_database

# Alembic's own comparison overlooks collations, primary keys and the conditions of indexes.
DESCRIPTIONS = [
    """SELECT table_name, ordinal_position, column_name, data_type, collation_name, is_nullable, column_default
       FROM information_schema.columns WHERE starts_with(table_name, 'state_') ORDER BY 1, 2""",
    "SELECT indexdef FROM pg_indexes WHERE starts_with(tablename, 'state_') ORDER BY 1",
]


def described(url):
    with psycopg.connect(url) as connection:
        return [connection.execute(query).fetchall() for query in DESCRIPTIONS]


def test_the_migrations_build_exactly_the_tables_that_the_store_uses(migrated_postgres, postgres_url):
    url = new_database(postgres_url)
    engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    metadata.create_all(engine)
    engine.dispose()
    columns, indexes = described(migrated_postgres)
    assert {column[0] for column in columns} == set(metadata.tables)
    assert [columns, indexes] == described(url)
