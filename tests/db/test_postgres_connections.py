import os

import pytest
from sqlalchemy import text

from runguard.db.database import Database, DatabaseUnavailableError
from runguard.settings import Settings, SettingsError
from tests.support.backends import LocalPostgres
from tests.support.certificates import write_certificates


def test_postgres_through_tls(tmp_path):
    postgres = LocalPostgres("-c", "ssl=on", "-c", "ssl_cert_file=server.pem")
    authority, *own = write_certificates(postgres.folder / "data")
    for path in own:
        os.chown(path, postgres.folder.stat().st_uid, -1)
    with postgres:
        url = f"{postgres.url}?sslmode=verify-full&sslrootcert={authority}"
        database = Database(Settings(database_url=url.replace("127.0.0.1", "localhost")))
        with database.transaction() as connection:
            assert connection.scalar(text("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"))
        database.close()
        wrong_name = Database(Settings(database_url=url))
        with pytest.raises(DatabaseUnavailableError, match="does not match"), wrong_name.transaction():
            pass


def test_an_unencoded_password_is_not_shown_as_a_host():
    with pytest.raises(SettingsError, match="percent-encoded") as raised:
        Database(Settings(database_url="postgresql://user:top@s3cret@127.0.0.1/runguard"))
    assert "s3cret" not in str(raised.value)
