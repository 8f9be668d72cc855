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
INSERT INTO "accounts" VALUES(1,'default','2026-12-31 09:53:20.896626');
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0014');
CREATE TABLE app_activity (
	app_uid TEXT NOT NULL, 
	subject TEXT NOT NULL, 
	last_at DATETIME NOT NULL, times BIGINT DEFAULT '1' NOT NULL, longest_pause INTEGER DEFAULT '0' NOT NULL, 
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
INSERT INTO "apps" VALUES('2841db3d3ad8602d',1,'demo','{}','2026-12-31 09:53:20.896626');
INSERT INTO "apps" VALUES('3b2159f7bf373b65',1,'shop','{"spiral": {"ignore_tools": ["sk-proj-IgnoredKd8Wm3Tb6Yh1Rc5Lp9"]}, "budget": {"customer_daily_usd": "6", "prices": {"shop-model": {"input_mtok": "100", "output_mtok": "500"}, "sk-proj-ModelKd8Wm3Tb6Yh1Rc5Lp9": {"input_mtok": "100", "output_mtok": "500"}}}}','2026-12-31 09:53:20.996581');
CREATE TABLE audit_entries (
	id INTEGER NOT NULL, 
	account_id INTEGER NOT NULL, 
	at DATETIME NOT NULL, 
	actor TEXT NOT NULL, 
	actor_key_id TEXT, 
	action TEXT NOT NULL, 
	app_uid TEXT, 
	app_id TEXT, 
	kind TEXT NOT NULL, 
	name TEXT, 
	"before" JSON, 
	"after" JSON, 
	PRIMARY KEY (id), 
	FOREIGN KEY(account_id) REFERENCES accounts (id)
);
INSERT INTO "audit_entries" VALUES(1,1,'2026-12-31 09:53:20.996581','First admin','7414f5a5a521','app.created','3b2159f7bf373b65','shop','app',NULL,'null','{"app_id": "shop"}');
INSERT INTO "audit_entries" VALUES(2,1,'2026-12-31 09:53:21.011166','First admin','7414f5a5a521','policy.changed','3b2159f7bf373b65','shop','app',NULL,'{}','{"spiral": {"ignore_tools": ["sk-proj-IgnoredKd8Wm3Tb6Yh1Rc5Lp9"]}, "budget": {"customer_daily_usd": "6", "prices": {"shop-model": {"input_mtok": "100", "output_mtok": "500"}, "sk-proj-ModelKd8Wm3Tb6Yh1Rc5Lp9": {"input_mtok": "100", "output_mtok": "500"}}}}');
INSERT INTO "audit_entries" VALUES(3,1,'2026-12-31 09:53:21.020743','First admin','7414f5a5a521','key.created','3b2159f7bf373b65','shop','key','f5ca5ca86535','null','{"name": ""}');
INSERT INTO "audit_entries" VALUES(4,1,'2026-12-31 09:53:21.042441','First admin','7414f5a5a521','channel.created','3b2159f7bf373b65','shop','channel','5336956acddf4745','null','{"kind": "webhook", "name": ""}');
INSERT INTO "audit_entries" VALUES(5,1,'2026-12-31 09:53:21.060032','First admin','7414f5a5a521','customer.caps_changed','3b2159f7bf373b65','shop','customer','sk-proj-AnnKd8Wm3Tb6Yh1Rc5Lp9','{"daily_usd": null, "monthly_usd": null}','{"daily_usd": "10", "monthly_usd": null}');
INSERT INTO "audit_entries" VALUES(6,1,'2026-12-31 09:53:21.160888','First admin','7414f5a5a521','channel.removed','3b2159f7bf373b65','shop','channel','5336956acddf4745','{"kind": "webhook", "name": ""}','null');
INSERT INTO "audit_entries" VALUES(7,1,'2026-12-31 09:53:21.212838','First admin','7414f5a5a521','session.stopped','3b2159f7bf373b65','shop','session','sk-proj-StoppedKd8Wm3Tb6Yh1Rc5Lp9','{"stopped": false}','{"stopped": true}');
INSERT INTO "audit_entries" VALUES(8,1,'2026-12-31 09:53:21.275504','First admin','7414f5a5a521','session.reset','3b2159f7bf373b65','shop','session','room','{"stopped": false, "halted_runs": 0, "spent_usd": "1", "budget_usd": "10"}','{"stopped": false}');
CREATE TABLE cap_marks (
	id TEXT NOT NULL, 
	app_uid TEXT NOT NULL, 
	ends_at DATETIME NOT NULL, 
	alerted_at_usd TEXT, 
	spent_at_usd TEXT, 
	notification_id TEXT, 
	PRIMARY KEY (id), 
	FOREIGN KEY(app_uid) REFERENCES apps (uid) ON DELETE CASCADE
);
INSERT INTO "cap_marks" VALUES('8971590eb7d6238b7f22a9a5085f33db','3b2159f7bf373b65','2027-01-01 00:00:00.000000','8',NULL,'84c589444b124caf7c4341bcf0d51c69');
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
	lease TEXT, failing_since DATETIME, failure TEXT, dead_since DATETIME, 
	PRIMARY KEY (id), 
	FOREIGN KEY(app_uid) REFERENCES apps (uid)
);
CREATE TABLE customer_caps (
	app_uid TEXT NOT NULL, 
	customer_id TEXT NOT NULL, 
	daily_usd TEXT, 
	monthly_usd TEXT, 
	revision BIGINT NOT NULL, 
	PRIMARY KEY (app_uid, customer_id), 
	FOREIGN KEY(app_uid) REFERENCES apps (uid)
);
INSERT INTO "customer_caps" VALUES('3b2159f7bf373b65','sk-proj-AnnKd8Wm3Tb6Yh1Rc5Lp9','10',NULL,1);
CREATE TABLE customer_caps_revision (
	revision BIGINT NOT NULL, erasures BIGINT DEFAULT '0' NOT NULL, 
	PRIMARY KEY (revision)
);
INSERT INTO "customer_caps_revision" VALUES(1,0);
CREATE TABLE "deliveries" (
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
	notification_id TEXT, resent_at DATETIME, 
	PRIMARY KEY (id), 
	CONSTRAINT deliveries_notification FOREIGN KEY(notification_id) REFERENCES notifications (id) ON DELETE CASCADE, 
	FOREIGN KEY(channel_id) REFERENCES channels (id) ON DELETE CASCADE, 
	FOREIGN KEY(event_id) REFERENCES events (id) ON DELETE CASCADE
);
CREATE TABLE directory_revision (
	revision TEXT NOT NULL, 
	PRIMARY KEY (revision)
);
INSERT INTO "directory_revision" VALUES('01798710801215722952-0c147896');
CREATE TABLE event_details (
	event_id TEXT NOT NULL, 
	evidence JSON NOT NULL, 
	timeline JSON NOT NULL, 
	PRIMARY KEY (event_id), 
	FOREIGN KEY(event_id) REFERENCES events (id) ON DELETE CASCADE
);
INSERT INTO "event_details" VALUES('f464433939b7b0280636e54cde4d7b1f','{"pattern": "identical_calls", "calls": [{"number": 1, "tool": "sk-proj-ToolKd8Wm3Tb6Yh1Rc5Lp9", "similarity": 1.0}, {"number": 2, "tool": "sk-proj-ToolKd8Wm3Tb6Yh1Rc5Lp9", "similarity": 1.0}, {"number": 3, "tool": "sk-proj-ToolKd8Wm3Tb6Yh1Rc5Lp9", "similarity": 1.0}], "count": 3}','[{"at": 1798710801.184, "decision_id": "463bb4822c430f651f6bfd68", "allowed": true, "run_id": "sk-proj-RunKd8Wm3Tb6Yh1Rc5Lp9", "calls": [{"number": 1, "tool": "sk-proj-ToolKd8Wm3Tb6Yh1Rc5Lp9", "digest": "f641fdb0bb", "preview": "terms"}], "warned": ["budget"], "opens_run": true}, {"at": 1798710801.187, "decision_id": "92999c7931c6a3f01035ce8c", "allowed": true, "run_id": "sk-proj-RunKd8Wm3Tb6Yh1Rc5Lp9", "calls": [{"number": 2, "tool": "sk-proj-ToolKd8Wm3Tb6Yh1Rc5Lp9", "digest": "f641fdb0bb", "preview": "terms"}], "warned": ["spiral", "budget"], "figures": {"spiral": {"similarity": 1.0}}}, {"at": 1798710801.191, "decision_id": "14b0a87507566aa60cf29d63", "allowed": false, "run_id": "sk-proj-RunKd8Wm3Tb6Yh1Rc5Lp9", "reason": "spiral", "calls": [{"number": 3, "tool": "sk-proj-ToolKd8Wm3Tb6Yh1Rc5Lp9", "digest": "f641fdb0bb", "preview": "terms"}], "warned": ["budget"], "figures": {"spiral": {"similarity": 1.0}}}]');
INSERT INTO "event_details" VALUES('57922b8fe080c4cb48c71c1e90dde5be','{"pattern": "identical_calls", "calls": [{"number": 1, "tool": "search", "similarity": 1.0}, {"number": 2, "tool": "search", "similarity": 1.0}, {"number": 3, "tool": "search", "similarity": 1.0}], "count": 3}','[{"at": 1798710801.26, "decision_id": "4744ec0a4628423a67487adc", "allowed": true, "run_id": "of-firstcomer", "cost_usd": "1", "figures": {"budget": {"spent_usd": "1", "tokens": 120}}, "opens_run": true}, {"at": 1798710801.263, "decision_id": "5962950a5054360ec4550e8c", "allowed": true, "run_id": "of-firstcomer", "calls": [{"number": 1, "tool": "search", "digest": "2d708bb54a", "preview": "orders of firstcomer"}], "figures": {"budget": {"spent_usd": "1", "tokens": 120}}}, {"at": 1798710801.265, "decision_id": "dfc502443024d53be6254804", "allowed": true, "run_id": "of-firstcomer", "calls": [{"number": 2, "tool": "search", "digest": "2d708bb54a", "preview": "orders of firstcomer"}], "warned": ["spiral"], "figures": {"spiral": {"similarity": 1.0}, "budget": {"spent_usd": "1", "tokens": 120}}}, {"at": 1798710801.268, "decision_id": "73a7eec4dddeaeae26522793", "allowed": false, "run_id": "of-firstcomer", "reason": "spiral", "calls": [{"number": 3, "tool": "search", "digest": "2d708bb54a", "preview": "orders of firstcomer"}], "figures": {"spiral": {"similarity": 1.0}, "budget": {"spent_usd": "1", "tokens": 120}}}]');
INSERT INTO "event_details" VALUES('17c5696ceeccc774001008d7f632250c','{"pattern": "identical_calls", "calls": [{"number": 1, "tool": "search", "similarity": 1.0}, {"number": 2, "tool": "search", "similarity": 1.0}, {"number": 3, "tool": "search", "similarity": 1.0}], "count": 3}','[{"at": 1798710801.285, "decision_id": "861ddabe81d51b808716dfed", "allowed": true, "run_id": "of-secondcomer", "cost_usd": "1", "figures": {"budget": {"spent_usd": "1", "tokens": 120}}, "opens_run": true}, {"at": 1798710801.291, "decision_id": "aadfdfb1d63f1d0cbe5dc20c", "allowed": true, "run_id": "of-secondcomer", "calls": [{"number": 1, "tool": "search", "digest": "04a8c82c62", "preview": "orders of secondcomer"}], "figures": {"budget": {"spent_usd": "1", "tokens": 120}}}, {"at": 1798710801.293, "decision_id": "40ee13d7845c6a9b45fc6743", "allowed": true, "run_id": "of-secondcomer", "calls": [{"number": 2, "tool": "search", "digest": "04a8c82c62", "preview": "orders of secondcomer"}], "warned": ["spiral"], "figures": {"spiral": {"similarity": 1.0}, "budget": {"spent_usd": "1", "tokens": 120}}}, {"at": 1798710801.3, "decision_id": "16776d2587bd5b4cd536f2fa", "allowed": false, "run_id": "of-secondcomer", "reason": "spiral", "calls": [{"number": 3, "tool": "search", "digest": "04a8c82c62", "preview": "orders of secondcomer"}], "figures": {"spiral": {"similarity": 1.0}, "budget": {"spent_usd": "1", "tokens": 120}}}]');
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
	search TEXT NOT NULL, customer_id TEXT, model TEXT, flow TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "events" VALUES('f464433939b7b0280636e54cde4d7b1f','2026-12-31 09:53:21.191084',1,'shop','sk-proj-HaltedKd8Wm3Tb6Yh1Rc5Lp9','sk-proj-RunKd8Wm3Tb6Yh1Rc5Lp9','14b0a87507566aa60cf29d63','spiral','sk-proj-ToolKd8Wm3Tb6Yh1Rc5Lp9',NULL,0,1,0,'This is call 3 in a row to "sk-proj-ToolKd8Wm3Tb6Yh1Rc5Lp9" with the same arguments (after calls 1 and 2). Do not retry. Use the result you already have, or take a different approach.','f464433939b7b0280636e54cde4d7b1f
14b0a87507566aa60cf29d63
sk-proj-toolkd8wm3tb6yh1rc5lp9
sk-proj-haltedkd8wm3tb6yh1rc5lp9
sk-proj-annkd8wm3tb6yh1rc5lp9
sk-proj-runkd8wm3tb6yh1rc5lp9
sk-proj-flowkd8wm3tb6yh1rc5lp9
sk-proj-toolkd8wm3tb6yh1rc5lp9
sk-proj-haltedkd8wm3tb6yh1rc5lp9
sk-proj-annkd8wm3tb6yh1rc5lp9
this is call 3 in a row to "sk-proj-toolkd8wm3tb6yh1rc5lp9" with the same arguments (after calls 1 and 2). do not retry. use the result you already have, or take a different approach.

shop
sk-proj- 
sk-proj- 
spiral
sk-proj- 
sk-proj- 
sk-proj- 
this is call 3 in a row to "sk-proj- " with the same arguments (after calls 1 and 2). do not retry. use the result you already have, or take a different approach.
terms','sk-proj-AnnKd8Wm3Tb6Yh1Rc5Lp9',NULL,'sk-proj-FlowKd8Wm3Tb6Yh1Rc5Lp9');
INSERT INTO "events" VALUES('57922b8fe080c4cb48c71c1e90dde5be','2026-12-31 09:53:21.268389',1,'shop','room','of-firstcomer','73a7eec4dddeaeae26522793','spiral','search',NULL,0,0,0,'This is call 3 in a row to "search" with the same arguments (after calls 1 and 2). Do not retry. Use the result you already have, or take a different approach.','57922b8fe080c4cb48c71c1e90dde5be
73a7eec4dddeaeae26522793
search
room
firstcomer
shop-model

shop
of-firstcomer
spiral
search
room
firstcomer
shop-model
this is call 3 in a row to "search" with the same arguments (after calls 1 and 2). do not retry. use the result you already have, or take a different approach.
orders of firstcomer','firstcomer','shop-model',NULL);
INSERT INTO "events" VALUES('17c5696ceeccc774001008d7f632250c','2026-12-31 09:53:21.300004',1,'shop','room','of-secondcomer','16776d2587bd5b4cd536f2fa','spiral','search',NULL,0,0,0,'This is call 3 in a row to "search" with the same arguments (after calls 1 and 2). Do not retry. Use the result you already have, or take a different approach.','17c5696ceeccc774001008d7f632250c
16776d2587bd5b4cd536f2fa
search
room
secondcomer
shop-model

shop
of-secondcomer
spiral
search
room
secondcomer
shop-model
this is call 3 in a row to "search" with the same arguments (after calls 1 and 2). do not retry. use the result you already have, or take a different approach.
orders of secondcomer','secondcomer','shop-model',NULL);
CREATE TABLE folded_trips (
	event_id TEXT NOT NULL, 
	notification_id TEXT NOT NULL, 
	PRIMARY KEY (event_id), 
	FOREIGN KEY(event_id) REFERENCES events (id) ON DELETE CASCADE
);
CREATE TABLE key_uses (
	key_id TEXT NOT NULL, 
	last_at DATETIME NOT NULL, 
	PRIMARY KEY (key_id), 
	FOREIGN KEY(key_id) REFERENCES keys (id) ON DELETE CASCADE
);
CREATE TABLE keys (
	id TEXT NOT NULL, 
	account_id INTEGER NOT NULL, 
	app_uid TEXT, 
	hash TEXT NOT NULL, 
	prefix TEXT NOT NULL, 
	name TEXT NOT NULL, 
	created_at DATETIME NOT NULL, 
	revoked_at DATETIME, role TEXT, 
	PRIMARY KEY (id), 
	FOREIGN KEY(account_id) REFERENCES accounts (id), 
	FOREIGN KEY(app_uid) REFERENCES apps (uid), 
	UNIQUE (hash)
);
INSERT INTO "keys" VALUES('ab4626d6c729',1,'2841db3d3ad8602d','47853ab86b093763fe661d7571dd53c01e60deeae1d36d93d2a0543337a231b1','rg_ab78300','','2026-12-31 09:53:20.896626',NULL,NULL);
INSERT INTO "keys" VALUES('7414f5a5a521',1,NULL,'ee171a962280f61f1033534cba722407efb6349eb7c01489023b131179ab4f06','rga_0de076','First admin','2026-12-31 09:53:20.896626',NULL,'admin');
INSERT INTO "keys" VALUES('f5ca5ca86535',1,'3b2159f7bf373b65','715cebb624a4884c0c8617ad1aaed1064f48a04b8065df9f3caa314b92431e64','rg_8d3df19','','2026-12-31 09:53:21.020743',NULL,NULL);
CREATE TABLE logins (
	token_hash TEXT NOT NULL, 
	key_id TEXT NOT NULL, 
	expires_at DATETIME NOT NULL, 
	PRIMARY KEY (token_hash), 
	FOREIGN KEY(key_id) REFERENCES keys (id)
);
CREATE TABLE notifications (
	id TEXT NOT NULL, 
	app_uid TEXT NOT NULL, 
	type TEXT NOT NULL, 
	at DATETIME NOT NULL, 
	incident_id TEXT NOT NULL, 
	data JSON NOT NULL, 
	PRIMARY KEY (id), 
	FOREIGN KEY(app_uid) REFERENCES apps (uid) ON DELETE CASCADE
);
INSERT INTO "notifications" VALUES('84c589444b124caf7c4341bcf0d51c69','3b2159f7bf373b65','cap.warning','2026-12-31 09:53:21.083189','84c589444b124caf7c4341bcf0d51c69','{"customer_id": "sk-proj-AnnKd8Wm3Tb6Yh1Rc5Lp9", "period": "day", "began": "2026-12-31", "resets_at": "2027-01-01T00:00:00Z", "spent_usd": "8", "cap_usd": "10"}');
CREATE TABLE rejections (
	id INTEGER NOT NULL, 
	app_uid TEXT NOT NULL, 
	at DATETIME NOT NULL, 
	path TEXT NOT NULL, 
	status INTEGER NOT NULL, 
	code TEXT NOT NULL, 
	detail TEXT NOT NULL, times BIGINT DEFAULT '1' NOT NULL, longest_pause INTEGER DEFAULT '0' NOT NULL, 
	PRIMARY KEY (id), 
	FOREIGN KEY(app_uid) REFERENCES apps (uid)
);
CREATE TABLE runs (
	id TEXT NOT NULL, 
	app_uid TEXT NOT NULL, 
	session_id TEXT NOT NULL, 
	run_id TEXT, 
	customer_id TEXT, 
	model TEXT, 
	flow TEXT, 
	last_tool TEXT, 
	state TEXT NOT NULL, 
	halted_by TEXT, 
	has_tripped BOOLEAN NOT NULL, 
	calls BIGINT NOT NULL, 
	cost_usd TEXT NOT NULL, 
	cost_order DOUBLE NOT NULL, 
	started_at DOUBLE NOT NULL, 
	last_at DOUBLE NOT NULL, 
	last_day INTEGER NOT NULL, 
	lot INTEGER NOT NULL, 
	peaks JSON NOT NULL, 
	PRIMARY KEY (id), 
	FOREIGN KEY(app_uid) REFERENCES apps (uid) ON DELETE CASCADE
);
INSERT INTO "runs" VALUES('20094162a5ee204e3f559bfd:0','3b2159f7bf373b65','sk-proj-WorkingKd8Wm3Tb6Yh1Rc5Lp9',NULL,'sk-proj-AnnKd8Wm3Tb6Yh1Rc5Lp9','sk-proj-ModelKd8Wm3Tb6Yh1Rc5Lp9','sk-proj-FlowKd8Wm3Tb6Yh1Rc5Lp9',NULL,'live',NULL,0,0,'8.5',8.5,1.79871080107390546795e+09,1.79871080117692303665e+09,20818,1779076680,'{"budget.spent_usd":8.5,"budget.needed_usd":8.75}');
INSERT INTO "runs" VALUES('463bb4822c430f651f6bfd68:10905587129469472059','3b2159f7bf373b65','sk-proj-HaltedKd8Wm3Tb6Yh1Rc5Lp9','sk-proj-RunKd8Wm3Tb6Yh1Rc5Lp9','sk-proj-AnnKd8Wm3Tb6Yh1Rc5Lp9',NULL,'sk-proj-FlowKd8Wm3Tb6Yh1Rc5Lp9','sk-proj-ToolKd8Wm3Tb6Yh1Rc5Lp9','halted','spiral',1,2,'0',0.0,1.79871080118410730359e+09,1.79871080120587253569e+09,20818,1798789187,'{"budget.calls":3.0,"spiral.refused_when_eager":1.0,"spiral.refused_when_cautious":1.0,"spiral.refused_when_balanced":1.0}');
INSERT INTO "runs" VALUES('4744ec0a4628423a67487adc:5876919785963857505','3b2159f7bf373b65','room','of-firstcomer','firstcomer','shop-model',NULL,'search','live',NULL,1,2,'1',1.0,1.79871080126076722145e+09,1.7987108012683894634e+09,20818,306985925,'{"budget.tokens":120.0,"budget.spent_usd":1.0,"budget.calls":3.0,"spiral.refused_when_eager":1.0,"spiral.refused_when_cautious":1.0,"spiral.refused_when_balanced":1.0}');
INSERT INTO "runs" VALUES('79a85495c7b3ff549581d2bf:12674024461405939862','3b2159f7bf373b65','owing','b83fe3e03f8f','sk-proj-OwingKd8Wm3Tb6Yh1Rc5Lp9','shop-model',NULL,NULL,'live',NULL,0,0,'0.0006',0.0006,1.79871080124179124832e+09,1.79871080125026917458e+09,20818,1733841975,'{"budget.needed_usd":0.0006,"context.advisory_tokens":6.0}');
INSERT INTO "runs" VALUES('861ddabe81d51b808716dfed:1866570798820831707','3b2159f7bf373b65','room','of-secondcomer','secondcomer','shop-model',NULL,'search','live',NULL,1,2,'1',1.0,1.79871080128582024569e+09,1.79871080130000376702e+09,20818,1696669349,'{"budget.tokens":120.0,"budget.spent_usd":1.0,"budget.calls":3.0,"spiral.refused_when_eager":1.0,"spiral.refused_when_cautious":1.0,"spiral.refused_when_balanced":1.0}');
INSERT INTO "runs" VALUES('dcba838fe4efa20eb56dfda2:0','3b2159f7bf373b65','room',NULL,'secondcomer','shop-model',NULL,'search','live',NULL,0,1,'0.5',0.5,1.79871080130346894265e+09,1.79871080130346894265e+09,20818,1927516979,'{"budget.calls":1.0,"budget.tokens":240.0,"budget.spent_usd":1.5}');
CREATE TABLE spend (
	app_uid TEXT NOT NULL, 
	customer_id TEXT NOT NULL, 
	day DATE NOT NULL, 
	model TEXT NOT NULL, 
	cost_dollars BIGINT NOT NULL, 
	cost_picos BIGINT NOT NULL, 
	fallback_dollars BIGINT NOT NULL, 
	fallback_picos BIGINT NOT NULL, 
	input_tokens BIGINT NOT NULL, 
	output_tokens BIGINT NOT NULL, 
	PRIMARY KEY (app_uid, customer_id, day, model), 
	FOREIGN KEY(app_uid) REFERENCES apps (uid) ON DELETE CASCADE
);
INSERT INTO "spend" VALUES('3b2159f7bf373b65','sk-proj-AnnKd8Wm3Tb6Yh1Rc5Lp9','2026-12-31','sk-proj-ModelKd8Wm3Tb6Yh1Rc5Lp9',8,0,0,0,0,0);
INSERT INTO "spend" VALUES('3b2159f7bf373b65','sk-proj-AnnKd8Wm3Tb6Yh1Rc5Lp9','2026-12-31','',0,500000000000,0,0,0,0);
INSERT INTO "spend" VALUES('3b2159f7bf373b65','firstcomer','2026-12-31','shop-model',1,0,0,0,100,20);
INSERT INTO "spend" VALUES('3b2159f7bf373b65','secondcomer','2026-12-31','shop-model',1,500000000000,0,0,200,40);
INSERT INTO "spend" VALUES('3b2159f7bf373b65','sk-proj-OwingKd8Wm3Tb6Yh1Rc5Lp9','2026-12-31','shop-model',0,600000000,0,0,6,0);
CREATE TABLE spend_ranks (
	app_uid TEXT NOT NULL, 
	customer_id TEXT NOT NULL, 
	period TEXT NOT NULL, 
	cost_dollars BIGINT NOT NULL, 
	cost_picos BIGINT NOT NULL, 
	PRIMARY KEY (app_uid, customer_id, period), 
	FOREIGN KEY(app_uid) REFERENCES apps (uid) ON DELETE CASCADE
);
INSERT INTO "spend_ranks" VALUES('3b2159f7bf373b65','sk-proj-AnnKd8Wm3Tb6Yh1Rc5Lp9','2026-12-31',8,500000000000);
INSERT INTO "spend_ranks" VALUES('3b2159f7bf373b65','sk-proj-AnnKd8Wm3Tb6Yh1Rc5Lp9','2026-12',8,500000000000);
INSERT INTO "spend_ranks" VALUES('3b2159f7bf373b65','sk-proj-AnnKd8Wm3Tb6Yh1Rc5Lp9','',8,500000000000);
INSERT INTO "spend_ranks" VALUES('3b2159f7bf373b65','firstcomer','2026-12-31',1,0);
INSERT INTO "spend_ranks" VALUES('3b2159f7bf373b65','firstcomer','2026-12',1,0);
INSERT INTO "spend_ranks" VALUES('3b2159f7bf373b65','firstcomer','',1,0);
INSERT INTO "spend_ranks" VALUES('3b2159f7bf373b65','secondcomer','2026-12-31',1,500000000000);
INSERT INTO "spend_ranks" VALUES('3b2159f7bf373b65','secondcomer','2026-12',1,500000000000);
INSERT INTO "spend_ranks" VALUES('3b2159f7bf373b65','secondcomer','',1,500000000000);
INSERT INTO "spend_ranks" VALUES('3b2159f7bf373b65','sk-proj-OwingKd8Wm3Tb6Yh1Rc5Lp9','2026-12-31',0,600000000);
INSERT INTO "spend_ranks" VALUES('3b2159f7bf373b65','sk-proj-OwingKd8Wm3Tb6Yh1Rc5Lp9','2026-12',0,600000000);
INSERT INTO "spend_ranks" VALUES('3b2159f7bf373b65','sk-proj-OwingKd8Wm3Tb6Yh1Rc5Lp9','',0,600000000);
CREATE TABLE spend_sources (
	source TEXT NOT NULL, 
	number BIGINT NOT NULL, 
	PRIMARY KEY (source)
);
INSERT INTO "spend_sources" VALUES('5f548bb66ac0e294',1798710801324995);
CREATE TABLE spend_totals (
	app_uid TEXT NOT NULL, 
	day DATE NOT NULL, 
	model TEXT NOT NULL, 
	cost_dollars BIGINT NOT NULL, 
	cost_picos BIGINT NOT NULL, 
	fallback_dollars BIGINT NOT NULL, 
	fallback_picos BIGINT NOT NULL, 
	input_tokens BIGINT NOT NULL, 
	output_tokens BIGINT NOT NULL, 
	PRIMARY KEY (app_uid, day, model), 
	FOREIGN KEY(app_uid) REFERENCES apps (uid) ON DELETE CASCADE
);
INSERT INTO "spend_totals" VALUES('3b2159f7bf373b65','2026-12-31','sk-proj-ModelKd8Wm3Tb6Yh1Rc5Lp9',8,0,0,0,0,0);
INSERT INTO "spend_totals" VALUES('3b2159f7bf373b65','2026-12-31','',0,500000000000,0,0,0,0);
INSERT INTO "spend_totals" VALUES('3b2159f7bf373b65','2026-12-31','shop-model',2,500600000000,0,0,306,60);
CREATE TABLE stops (
	app_uid TEXT NOT NULL, 
	session TEXT NOT NULL, 
	at DATETIME NOT NULL, 
	PRIMARY KEY (app_uid, session), 
	FOREIGN KEY(app_uid) REFERENCES apps (uid) ON DELETE CASCADE
);
INSERT INTO "stops" VALUES('3b2159f7bf373b65','"sk-proj-StoppedKd8Wm3Tb6Yh1Rc5Lp9"','2026-12-31 09:53:21.212838');
CREATE TABLE storms (
	id TEXT NOT NULL, 
	app_uid TEXT NOT NULL, 
	ends_at DATETIME NOT NULL, 
	size BIGINT NOT NULL, 
	incident_id TEXT, 
	summaries INTEGER NOT NULL, 
	summary_id TEXT, 
	summary_due DATETIME NOT NULL, 
	PRIMARY KEY (id), 
	FOREIGN KEY(app_uid) REFERENCES apps (uid) ON DELETE CASCADE
);
INSERT INTO "storms" VALUES('d714e6f72306295539c58fea8cc9c5a2','3b2159f7bf373b65','2026-12-31 10:03:21.083189',1,NULL,0,NULL,'1970-01-01 00:00:00.000000');
CREATE TABLE submissions (
	id TEXT NOT NULL, 
	expires_at DATETIME NOT NULL, 
	sealed_answer BLOB, 
	PRIMARY KEY (id)
);
CREATE TABLE tombstones (
	name TEXT NOT NULL, 
	at DOUBLE NOT NULL, 
	PRIMARY KEY (name)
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
INSERT INTO "trip_counts" VALUES(1,'2026-12-31','shop','spiral','sk-proj-ToolKd8Wm3Tb6Yh1Rc5Lp9',0,1);
INSERT INTO "trip_counts" VALUES(1,'2026-12-31','shop','spiral','search',0,2);
CREATE INDEX events_by_time ON events (at);
CREATE INDEX events_by_account ON events (account_id, at, id);
CREATE INDEX events_by_app ON events (account_id, app_id, at, id);
CREATE INDEX events_by_session ON events (account_id, session_id, at, id);
CREATE INDEX events_by_reason ON events (account_id, reason, at, id);
CREATE INDEX events_by_tool ON events (account_id, tool_name, at, id);
CREATE INDEX rejections_by_app ON rejections (app_uid, id);
CREATE INDEX channels_by_app ON channels (app_uid);
CREATE INDEX spend_by_day ON spend (app_uid, day);
CREATE INDEX spend_refunds ON spend (app_uid) WHERE cost_dollars < 0;
CREATE INDEX spend_ranks_by_cost ON spend_ranks (app_uid, period, cost_dollars DESC, cost_picos DESC, customer_id);
CREATE INDEX events_by_customer ON events (account_id, customer_id, at, id);
CREATE INDEX events_by_model ON events (account_id, model, at, id);
CREATE INDEX customer_caps_by_revision ON customer_caps (revision);
CREATE INDEX notifications_by_time ON notifications (at);
CREATE INDEX deliveries_by_channel ON deliveries (channel_id, created_at, id);
CREATE INDEX deliveries_pending ON deliveries (channel_id, next_attempt_at) WHERE next_attempt_at IS NOT NULL;
CREATE INDEX deliveries_by_event ON deliveries (event_id);
CREATE INDEX deliveries_by_notification ON deliveries (notification_id);
CREATE INDEX cap_marks_by_end ON cap_marks (ends_at);
CREATE INDEX runs_by_start ON runs (app_uid, state, started_at, id);
CREATE INDEX runs_by_cost ON runs (app_uid, state, cost_order, id);
CREATE INDEX runs_by_session ON runs (app_uid, session_id, state, started_at);
CREATE INDEX runs_by_customer ON runs (app_uid, customer_id, state, started_at) WHERE customer_id IS NOT NULL;
CREATE INDEX runs_by_activity ON runs (state, last_at);
CREATE INDEX runs_by_lot ON runs (app_uid, last_day, lot);
CREATE INDEX audit_by_account ON audit_entries (account_id, at, id);
CREATE INDEX audit_by_app ON audit_entries (app_uid, action, at, id);
CREATE INDEX audit_by_time ON audit_entries (at);
COMMIT;
