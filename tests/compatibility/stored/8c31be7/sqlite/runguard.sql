PRAGMA journal_mode = wal;
PRAGMA user_version = 0;
BEGIN TRANSACTION;
CREATE TABLE accounts (
	id INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	created_at DATETIME NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (name)
);
INSERT INTO "accounts" VALUES(1,'default','2026-12-25 11:18:05.363765');
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0003');
CREATE TABLE app_activity (
	app_uid TEXT NOT NULL, 
	subject TEXT NOT NULL, 
	last_at DATETIME NOT NULL, 
	PRIMARY KEY (app_uid, subject), 
	FOREIGN KEY(app_uid) REFERENCES apps (uid)
);
CREATE TABLE apps (
	uid TEXT NOT NULL, 
	account_id INTEGER NOT NULL, 
	app_id TEXT NOT NULL, 
	policy JSON NOT NULL, 
	created_at DATETIME NOT NULL, 
	PRIMARY KEY (uid), 
	CONSTRAINT apps_one_name UNIQUE (account_id, app_id), 
	FOREIGN KEY(account_id) REFERENCES accounts (id)
);
INSERT INTO "apps" VALUES('0afcaa388e8b1734',1,'demo','{}','2026-12-25 11:18:05.363765');
INSERT INTO "apps" VALUES('3c1b4a3d96cbfd7d',1,'shop','{"delegation": {"max_per_worker": 2}, "budget": {"max_usd": "5", "prices": {"shop-model": {"input_mtok": "100", "output_mtok": "500"}}}}','2026-12-25 11:18:05.479343');
INSERT INTO "apps" VALUES('7e31e37e0622fe0d',1,'capped','{"budget": {"app_daily_usd": "8", "app_monthly_usd": "9"}}','2026-12-25 11:18:05.589285');
CREATE TABLE channels (
	id TEXT NOT NULL, 
	app_uid TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	name TEXT NOT NULL, 
	host TEXT NOT NULL, 
	key_id TEXT NOT NULL, 
	sealed TEXT NOT NULL, 
	created_at DATETIME NOT NULL, 
	disabled_at DATETIME, 
	free_at DATETIME NOT NULL, 
	lease TEXT, 
	PRIMARY KEY (id), 
	FOREIGN KEY(app_uid) REFERENCES apps (uid)
);
INSERT INTO "channels" VALUES('6d16a293d0100c21','3c1b4a3d96cbfd7d','webhook','On call','127.0.0.1','f69627720ec68654','gAAAAABrLlDtTx6yxkc05efRuux0C26H8UzcWeshOoWQeyUeeHISWlqNMVbBfjQRR31QNBE9NQ7t6XD34l7EK8l1dhPlor7uh7g-r3HR9-w4lRx_1Ybk5H0N81ulwG-jjHNV96JLkm9OPcLHQyWItQOsgduUkiKnqURGk745nkjJ1dhRBiw3PaMXlVHZ_0NNSOcbbfgbQr35Z7TgH_JOGr0I82Vlf_H8kg==','2026-12-25 11:18:05.673470',NULL,'2026-12-25 11:18:06.031502',NULL);
CREATE TABLE deliveries (
	id TEXT NOT NULL, 
	channel_id TEXT NOT NULL, 
	event_id TEXT, 
	status TEXT NOT NULL, 
	attempts INTEGER NOT NULL, 
	created_at DATETIME NOT NULL, 
	last_attempt_at DATETIME, 
	next_attempt_at DATETIME, 
	status_code INTEGER, 
	detail TEXT, 
	PRIMARY KEY (id), 
	FOREIGN KEY(channel_id) REFERENCES channels (id) ON DELETE CASCADE, 
	FOREIGN KEY(event_id) REFERENCES events (id) ON DELETE CASCADE
);
INSERT INTO "deliveries" VALUES('msg_2f02c86938b9d2860b112dc417868ea3','6d16a293d0100c21','5a3ff96b2a0724e788cf69e01c27f217','delivered',1,'2026-12-25 11:18:05.855005','2026-12-25 11:18:05.912210',NULL,204,NULL);
INSERT INTO "deliveries" VALUES('msg_b6032385a1fca106e031609657434823','6d16a293d0100c21','82e5bffda70c40666399400579be285f','delivered',1,'2026-12-25 11:18:05.897526','2026-12-25 11:18:06.006278',NULL,204,NULL);
CREATE TABLE directory_revision (
	revision TEXT NOT NULL, 
	PRIMARY KEY (revision)
);
INSERT INTO "directory_revision" VALUES('01798197485649211011-6065bafd');
CREATE TABLE event_details (
	event_id TEXT NOT NULL, 
	evidence JSON NOT NULL, 
	timeline JSON NOT NULL, 
	PRIMARY KEY (event_id), 
	FOREIGN KEY(event_id) REFERENCES events (id) ON DELETE CASCADE
);
INSERT INTO "event_details" VALUES('5a3ff96b2a0724e788cf69e01c27f217','{"pattern": "identical_calls", "calls": [{"number": 1, "tool": "search", "similarity": 1.0}, {"number": 2, "tool": "search", "similarity": 1.0}, {"number": 3, "tool": "search", "similarity": 1.0}], "count": 3}','[{"at": 1798197485.831, "decision_id": "e8105ddc3a1f344437728503", "allowed": true, "calls": [{"number": 1, "tool": "search", "digest": "beefd94f30", "preview": "R\u00fcckgabe \u8fd4\u54c1"}]}, {"at": 1798197485.841, "decision_id": "ba16c2f2aebd5a2f4f05e37d", "allowed": true, "calls": [{"number": 2, "tool": "search", "digest": "beefd94f30", "preview": "R\u00fcckgabe \u8fd4\u54c1"}], "warned": ["spiral"], "figures": {"spiral": {"similarity": 1.0}}}, {"at": 1798197485.853, "decision_id": "01964adefb001c8f0dd3ae29", "allowed": false, "reason": "spiral", "calls": [{"number": 3, "tool": "search", "digest": "beefd94f30", "preview": "R\u00fcckgabe \u8fd4\u54c1"}], "figures": {"spiral": {"similarity": 1.0}}}]');
INSERT INTO "event_details" VALUES('82e5bffda70c40666399400579be285f','{"pattern": "identical_calls", "calls": [{"number": 1, "tool": "search", "similarity": 1.0}, {"number": 2, "tool": "search", "similarity": 1.0}, {"number": 3, "tool": "search", "similarity": 1.0}], "count": 3}','[{"at": 1798197485.87, "decision_id": "86f0da606856ed6c305c58ae", "allowed": true, "run_id": "first", "calls": [{"number": 1, "tool": "search", "digest": "ed5f1ab575", "preview": "refund policy"}]}, {"at": 1798197485.873, "decision_id": "69a3f7523ac310b6286a4a08", "allowed": true, "run_id": "first", "calls": [{"number": 2, "tool": "search", "digest": "ed5f1ab575", "preview": "refund policy"}], "warned": ["spiral"], "figures": {"spiral": {"similarity": 1.0}}}, {"at": 1798197485.878, "decision_id": "4a7ff11821b7e1ec230571f9", "allowed": false, "run_id": "first", "reason": "spiral", "calls": [{"number": 3, "tool": "search", "digest": "ed5f1ab575", "preview": "refund policy"}], "figures": {"spiral": {"similarity": 1.0}}}]');
CREATE TABLE events (
	id TEXT NOT NULL, 
	at DATETIME NOT NULL, 
	account_id INTEGER NOT NULL, 
	app_id TEXT NOT NULL, 
	session_id TEXT NOT NULL, 
	run_id TEXT, 
	decision_id TEXT NOT NULL, 
	reason TEXT NOT NULL, 
	tool_name TEXT, 
	worker TEXT, 
	shadow BOOLEAN NOT NULL, 
	halt BOOLEAN NOT NULL, 
	retryable BOOLEAN NOT NULL, 
	detail TEXT NOT NULL, 
	search TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "events" VALUES('5a3ff96b2a0724e788cf69e01c27f217','2026-12-25 11:18:05.853195',1,'shop','refused',NULL,'01964adefb001c8f0dd3ae29','spiral','search',NULL,0,0,0,'This is call 3 in a row to "search" with the same arguments (after calls 1 and 2). Do not retry. Use the result you already have, or take a different approach.','5a3ff96b2a0724e788cf69e01c27f217
01964adefb001c8f0dd3ae29
shop
refused
spiral
search
this is call 3 in a row to "search" with the same arguments (after calls 1 and 2). do not retry. use the result you already have, or take a different approach.
rückgabe 返品');
INSERT INTO "events" VALUES('82e5bffda70c40666399400579be285f','2026-12-25 11:18:05.878856',1,'shop','halted','first','4a7ff11821b7e1ec230571f9','spiral','search',NULL,0,0,0,'This is call 3 in a row to "search" with the same arguments (after calls 1 and 2). Do not retry. Use the result you already have, or take a different approach.','82e5bffda70c40666399400579be285f
4a7ff11821b7e1ec230571f9
shop
halted
first
spiral
search
this is call 3 in a row to "search" with the same arguments (after calls 1 and 2). do not retry. use the result you already have, or take a different approach.
refund policy');
CREATE TABLE keys (
	id TEXT NOT NULL, 
	account_id INTEGER NOT NULL, 
	app_uid TEXT, 
	hash TEXT NOT NULL, 
	prefix TEXT NOT NULL, 
	name TEXT NOT NULL, 
	created_at DATETIME NOT NULL, 
	revoked_at DATETIME, 
	PRIMARY KEY (id), 
	FOREIGN KEY(account_id) REFERENCES accounts (id), 
	FOREIGN KEY(app_uid) REFERENCES apps (uid), 
	UNIQUE (hash)
);
INSERT INTO "keys" VALUES('7a7e11dcd509',1,'0afcaa388e8b1734','44e6cfd425b12ccd4d94220b005b54b31ff064a89589737326515d090917cdc6','rg_598e3d8','','2026-12-25 11:18:05.363765',NULL);
INSERT INTO "keys" VALUES('e1cba6c0405b',1,NULL,'fc866b90554debd1f571e3e2f1f533a18647b9b0d532e079c67201737de01735','rga_8300e1','','2026-12-25 11:18:05.363765',NULL);
INSERT INTO "keys" VALUES('12ebd8ba8c1e',1,'3c1b4a3d96cbfd7d','5204ed7acf78282bc047672eca84ff2b0685ad4cc64a5bf83d1945ad07971f8e','rg_42e92fe','Kundendienst, Köln','2026-12-25 11:18:05.507927',NULL);
INSERT INTO "keys" VALUES('66580013f10e',1,'7e31e37e0622fe0d','aae73c77348d405e8e68a0f89f296c81b2782f51f0838c4da0cfe1a10759d886','rg_8127f0f','Kundendienst, Köln','2026-12-25 11:18:05.612681',NULL);
INSERT INTO "keys" VALUES('a40f5add10e1',1,'3c1b4a3d96cbfd7d','5c71198ec06d066b0b074afbf8ad5e1141223cac4ee08b715a61d5430baccfc4','rg_500e1e6','Leaked','2026-12-25 11:18:05.630205','2026-12-25 11:18:05.645443');
CREATE TABLE logins (
	token_hash TEXT NOT NULL, 
	key_id TEXT NOT NULL, 
	expires_at DATETIME NOT NULL, 
	PRIMARY KEY (token_hash), 
	FOREIGN KEY(key_id) REFERENCES keys (id)
);
INSERT INTO "logins" VALUES('1f988fad3a7bf357e74597499ee214984e5d2d9f0273cc603365e1180fd95619','e1cba6c0405b','2027-01-08 11:18:05.827407');
CREATE TABLE rejections (
	id INTEGER NOT NULL, 
	app_uid TEXT NOT NULL, 
	at DATETIME NOT NULL, 
	path TEXT NOT NULL, 
	status INTEGER NOT NULL, 
	code TEXT NOT NULL, 
	detail TEXT NOT NULL, 
	PRIMARY KEY (id), 
	FOREIGN KEY(app_uid) REFERENCES apps (uid)
);
CREATE TABLE trip_counts (
	account_id INTEGER NOT NULL, 
	day DATE NOT NULL, 
	app_id TEXT NOT NULL, 
	reason TEXT NOT NULL, 
	tool_name TEXT NOT NULL, 
	shadow BOOLEAN NOT NULL, 
	trips BIGINT NOT NULL, 
	PRIMARY KEY (account_id, day, app_id, reason, tool_name, shadow)
);
INSERT INTO "trip_counts" VALUES(1,'2026-12-25','shop','spiral','search',0,2);
CREATE INDEX events_by_time ON events (at);
CREATE INDEX events_by_account ON events (account_id, at, id);
CREATE INDEX events_by_app ON events (account_id, app_id, at, id);
CREATE INDEX events_by_session ON events (account_id, session_id, at, id);
CREATE INDEX events_by_reason ON events (account_id, reason, at, id);
CREATE INDEX events_by_tool ON events (account_id, tool_name, at, id);
CREATE INDEX rejections_by_app ON rejections (app_uid, id);
CREATE INDEX channels_by_app ON channels (app_uid);
CREATE INDEX deliveries_by_channel ON deliveries (channel_id, created_at, id);
CREATE INDEX deliveries_by_event ON deliveries (event_id);
CREATE INDEX deliveries_pending ON deliveries (channel_id, next_attempt_at) WHERE next_attempt_at IS NOT NULL;
COMMIT;
