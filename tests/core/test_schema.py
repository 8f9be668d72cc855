from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

import runguard.web.app  # noqa: F401  (it loads every table)
from runguard.infra.settings import Settings
from runguard.store.database import Database
from runguard.store.schema import is_modelled, migrate
from runguard.store.tables import metadata


def test_the_migrations_build_exactly_the_tables_that_the_code_uses(stores):
    database = Database(Settings(**stores))
    with database.transaction(write=True) as connection:
        migrate(connection)
        context = MigrationContext.configure(connection, opts={"include_name": is_modelled})
        assert compare_metadata(context, metadata) == []
    database.close()


def test_a_database_from_a_later_release_is_left_alone(tmp_path, caplog):
    database = Database(Settings(data_dir=tmp_path))
    with database.transaction(write=True) as connection:
        migrate(connection)
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
        migrate(connection)
    assert "later release" in caplog.text
