"""Repairs what earlier releases stored, and drops the ranking of customers."""

import contextlib

import sqlalchemy as sa
from alembic import op
from cryptography.fernet import InvalidToken

from runguard.alerts.base import Target
from runguard.alerts.sending.transport import may_hide_password
from runguard.keyring import Keyring, Sealed

revision = "0016"
down_revision = "0015"

# 8c31be7 noted an accepted request only under the checks that had input. Their names have no colon.
_NOTE_ACCEPTED = """
INSERT INTO app_activity (app_uid, subject, last_at)
SELECT app_uid, :accepted, max(last_at) FROM app_activity
WHERE subject NOT IN ('', 'usage') AND subject NOT LIKE :not_a_check
GROUP BY app_uid ON CONFLICT DO NOTHING
"""


def upgrade() -> None:
    op.drop_table("spend_ranks")
    op.drop_index("spend_refunds", "spend")
    # 8c31be7 had no roles, and every team key was an admin's.
    op.execute("UPDATE keys SET role = 'admin' WHERE app_uid IS NULL AND role IS NULL")
    op.execute(sa.text(_NOTE_ACCEPTED).bindparams(accepted="sent:anything", not_a_check="%:%"))
    # Short words are looked for only after this mark, which 8c31be7's search texts lack.
    divide = sa.text("UPDATE events SET search = :mark || search WHERE search NOT LIKE :marked")
    op.execute(divide.bindparams(mark="\x01\n", marked="%\x01%"))
    _hide_doubtful_hosts()


def _hide_doubtful_hosts() -> None:
    """8c31be7 accepted URLs whose host may be part of a password, and stored that host in the clear."""
    connection, config = op.get_bind(), op.get_context().config
    assert config is not None
    keyring = Keyring(config.attributes["settings"])
    hide = sa.text("UPDATE channels SET host = '(hidden)' WHERE id = :id")
    for channel in connection.execute(sa.text("SELECT id, key_id, sealed FROM channels")).all():
        if not _is_safe(keyring, Sealed(channel.key_id, channel.sealed)):
            connection.execute(hide, {"id": channel.id})


def _is_safe(keyring: Keyring, sealed: Sealed) -> bool:
    """False too if the URL cannot be decrypted here, since nothing checks it later."""
    if sealed.key_id in keyring.key_ids():
        with contextlib.suppress(InvalidToken):
            return not may_hide_password(keyring.open(sealed, Target).url)
    return False
