from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from runguard.db.database import Database
from runguard.db.schema import is_modelled, migrate
from runguard.history.all_tables import metadata
from runguard.settings import Settings


def test_the_migrations_build_exactly_the_tables_that_the_code_uses(stores):
    settings = Settings(**stores)
    database = Database(settings)
    with database.transaction(write=True) as connection:
        migrate(connection, settings)
        context = MigrationContext.configure(connection, opts={"include_name": is_modelled})
        assert compare_metadata(context, metadata) == []
    database.close()


def test_a_database_from_a_later_release_is_left_alone(tmp_path, caplog):
    settings = Settings(data_dir=tmp_path)
    database = Database(settings)
    with database.transaction(write=True) as connection:
        migrate(connection, settings)
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
        migrate(connection, settings)
    assert "later release" in caplog.text
