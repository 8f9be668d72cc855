"""The tables of accounts, apps, keys and stops, and of what each app has been sending."""

from sqlalchemy import JSON, BigInteger, Column, ForeignKey, Index, Integer, Table, Text, UniqueConstraint

from runguard.db.tables import UserText, UtcDateTime, metadata

accounts = Table(
    "accounts",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", UserText, nullable=False, unique=True),
    Column("created_at", UtcDateTime, nullable=False),
    Column("policy", JSON, nullable=False, server_default="{}"),  # what its apps inherit
)

apps = Table(
    "apps",
    metadata,
    Column("uid", UserText, primary_key=True),
    Column("account_id", ForeignKey("accounts.id"), nullable=False),
    Column("app_id", UserText, nullable=False),
    Column("policy", JSON, nullable=False),
    Column("created_at", UtcDateTime, nullable=False),
    UniqueConstraint("account_id", "app_id", name="apps_one_name"),
)

# What the placeholders in an app's policy, and in its earlier versions, stand for.
policy_urls = Table(
    "policy_urls",
    metadata,
    Column("app_uid", ForeignKey("apps.uid"), primary_key=True),
    Column("placeholder", Text, primary_key=True),
    Column("key_id", Text, nullable=False),
    Column("sealed", Text, nullable=False),
    Column("retired_at", UtcDateTime),  # none while the policy has it
)

# The same for an account's policy.
account_policy_urls = Table(
    "account_policy_urls",
    metadata,
    Column("account_id", ForeignKey("accounts.id"), primary_key=True),
    Column("placeholder", Text, primary_key=True),
    Column("key_id", Text, nullable=False),
    Column("sealed", Text, nullable=False),
    Column("retired_at", UtcDateTime),
)

keys = Table(
    "keys",
    metadata,
    Column("id", UserText, primary_key=True),
    Column("account_id", ForeignKey("accounts.id"), nullable=False),
    Column("app_uid", ForeignKey("apps.uid")),  # none for a team key of the whole account
    Column("hash", Text, nullable=False, unique=True),
    Column("prefix", Text, nullable=False),
    Column("name", UserText, nullable=False),
    Column("created_at", UtcDateTime, nullable=False),
    Column("revoked_at", UtcDateTime),
    Column("role", Text),  # none for a guard key
    Column("expires_at", UtcDateTime),
)

provider_keys = Table(
    "provider_keys",
    metadata,
    Column("account_id", ForeignKey("accounts.id"), primary_key=True),
    Column("upstream", Text, primary_key=True),
    Column("origin", Text, nullable=False),  # to show; the whole address is sealed with the key
    Column("stored_at", UtcDateTime, nullable=False),
    Column("key_id", Text, nullable=False),
    Column("sealed", Text, nullable=False),
)

stops = Table(
    "stops",
    metadata,
    Column("app_uid", ForeignKey("apps.uid", ondelete="CASCADE"), primary_key=True),
    Column("session", Text, primary_key=True),  # its id as JSON, which keeps every character; null for all
    Column("at", UtcDateTime, nullable=False),
)

# One row, rewritten with every change to keys, apps, policies or stops.
directory_revision = Table("directory_revision", metadata, Column("revision", Text, primary_key=True))

# What an app has been sending. activity.py lists the subjects.
app_activity = Table(
    "app_activity",
    metadata,
    Column("app_uid", ForeignKey("apps.uid"), primary_key=True),
    Column("subject", Text, primary_key=True),
    Column("last_at", UtcDateTime, nullable=False),
    Column("times", BigInteger, nullable=False, server_default="1"),
    Column("longest_pause", Integer, nullable=False, server_default="0"),
)

rejections = Table(
    "rejections",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("app_uid", ForeignKey("apps.uid"), nullable=False),
    Column("at", UtcDateTime, nullable=False),
    Column("path", UserText, nullable=False),
    Column("status", Integer, nullable=False),
    Column("code", Text, nullable=False),
    Column("detail", UserText, nullable=False),
    Column("times", BigInteger, nullable=False, server_default="1"),
    Column("longest_pause", Integer, nullable=False, server_default="0"),
    Index("rejections_by_app", "app_uid", "id"),
)
