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
INSERT INTO "accounts" VALUES(1,'default','2026-12-30 04:58:44.497711');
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
INSERT INTO "app_activity" VALUES('001b3da7bec460dc','','2026-12-31 04:58:47.263551',1,0);
INSERT INTO "app_activity" VALUES('001b3da7bec460dc','budget','2026-12-31 04:58:47.263551',1,0);
INSERT INTO "app_activity" VALUES('001b3da7bec460dc','sent:anything','2026-12-31 04:58:47.263551',1,0);
INSERT INTO "app_activity" VALUES('001b3da7bec460dc','usage','2026-12-31 04:58:47.263551',1,0);
INSERT INTO "app_activity" VALUES('01c254511effd127','','2026-12-31 04:58:47.274756',1,0);
INSERT INTO "app_activity" VALUES('01c254511effd127','budget','2026-12-31 04:58:47.274756',1,0);
INSERT INTO "app_activity" VALUES('01c254511effd127','sent:anything','2026-12-31 04:58:47.274756',1,0);
INSERT INTO "app_activity" VALUES('01c254511effd127','usage','2026-12-31 04:58:47.274756',1,0);
INSERT INTO "app_activity" VALUES('156d235af4ae7b0b','','2026-12-31 04:58:47.326206',1,0);
INSERT INTO "app_activity" VALUES('156d235af4ae7b0b','budget','2026-12-31 04:58:47.326206',1,0);
INSERT INTO "app_activity" VALUES('156d235af4ae7b0b','context','2026-12-31 04:58:47.326206',1,0);
INSERT INTO "app_activity" VALUES('156d235af4ae7b0b','sent:anything','2026-12-31 04:58:47.326206',1,0);
INSERT INTO "app_activity" VALUES('156d235af4ae7b0b','sent:calls','2026-12-31 04:58:47.321159',1,0);
INSERT INTO "app_activity" VALUES('156d235af4ae7b0b','spiral','2026-12-31 04:58:47.326206',1,0);
INSERT INTO "app_activity" VALUES('156d235af4ae7b0b','usage','2026-12-31 04:58:47.326206',1,0);
INSERT INTO "app_activity" VALUES('17bbba95053bb3dc','','2026-12-31 04:58:47.208041',1,0);
INSERT INTO "app_activity" VALUES('17bbba95053bb3dc','budget','2026-12-31 04:58:47.208041',1,0);
INSERT INTO "app_activity" VALUES('17bbba95053bb3dc','sent:anything','2026-12-31 04:58:47.208041',1,0);
INSERT INTO "app_activity" VALUES('17bbba95053bb3dc','usage','2026-12-31 04:58:47.091603',1,0);
INSERT INTO "app_activity" VALUES('6efdbf8e899dd459','','2026-12-31 04:58:47.272322',1,0);
INSERT INTO "app_activity" VALUES('6efdbf8e899dd459','budget','2026-12-31 04:58:47.272322',1,0);
INSERT INTO "app_activity" VALUES('6efdbf8e899dd459','context','2026-12-31 04:58:47.272322',1,0);
INSERT INTO "app_activity" VALUES('6efdbf8e899dd459','sent:anything','2026-12-31 04:58:47.272322',1,0);
INSERT INTO "app_activity" VALUES('6efdbf8e899dd459','usage','2026-12-31 04:58:47.272322',1,0);
INSERT INTO "app_activity" VALUES('929f6485870e565f','','2026-12-31 04:58:47.251638',1,0);
INSERT INTO "app_activity" VALUES('929f6485870e565f','budget','2026-12-31 04:58:47.251638',1,0);
INSERT INTO "app_activity" VALUES('929f6485870e565f','sent:anything','2026-12-31 04:58:47.251638',1,0);
INSERT INTO "app_activity" VALUES('929f6485870e565f','usage','2026-12-31 04:58:47.251638',1,0);
INSERT INTO "app_activity" VALUES('9d991a9c16d098aa','','2026-12-31 04:58:47.276443',1,0);
INSERT INTO "app_activity" VALUES('9d991a9c16d098aa','budget','2026-12-31 04:58:47.276443',1,0);
INSERT INTO "app_activity" VALUES('9d991a9c16d098aa','sent:anything','2026-12-31 04:58:47.276443',1,0);
INSERT INTO "app_activity" VALUES('9d991a9c16d098aa','usage','2026-12-31 04:58:47.276443',1,0);
INSERT INTO "app_activity" VALUES('b5cdd78806c8edc3','','2026-12-31 04:58:47.248989',1,0);
INSERT INTO "app_activity" VALUES('b5cdd78806c8edc3','budget','2026-12-31 04:58:47.248989',1,0);
INSERT INTO "app_activity" VALUES('b5cdd78806c8edc3','fallback:unpriced-model','2026-12-31 04:58:47.244070',1,0);
INSERT INTO "app_activity" VALUES('b5cdd78806c8edc3','sent:anything','2026-12-31 04:58:47.248989',1,0);
INSERT INTO "app_activity" VALUES('b5cdd78806c8edc3','usage','2026-12-31 04:58:47.248989',1,0);
INSERT INTO "app_activity" VALUES('b686053480a99e30','','2026-12-31 04:58:47.211076',1,0);
INSERT INTO "app_activity" VALUES('b686053480a99e30','budget','2026-12-31 04:58:47.211076',1,0);
INSERT INTO "app_activity" VALUES('b686053480a99e30','context','2026-12-31 04:58:47.211076',1,0);
INSERT INTO "app_activity" VALUES('b686053480a99e30','delegation','2026-12-31 04:58:47.211076',1,0);
INSERT INTO "app_activity" VALUES('b686053480a99e30','sent:anything','2026-12-31 04:58:47.211076',1,0);
INSERT INTO "app_activity" VALUES('b686053480a99e30','sent:calls','2026-12-31 04:58:47.211076',1,0);
INSERT INTO "app_activity" VALUES('b686053480a99e30','sent:results','2026-12-31 04:58:47.121661',1,0);
INSERT INTO "app_activity" VALUES('b686053480a99e30','spiral','2026-12-31 04:58:47.211076',1,0);
INSERT INTO "app_activity" VALUES('b686053480a99e30','usage','2026-12-31 04:58:47.211076',1,0);
INSERT INTO "app_activity" VALUES('35f4bb4c607f9a98','','2026-12-31 04:58:49.866871',1,0);
INSERT INTO "app_activity" VALUES('35f4bb4c607f9a98','budget','2026-12-31 04:58:49.866871',1,0);
INSERT INTO "app_activity" VALUES('35f4bb4c607f9a98','sent:anything','2026-12-31 04:58:49.866871',1,0);
INSERT INTO "app_activity" VALUES('35f4bb4c607f9a98','usage','2026-12-31 04:58:49.866871',1,0);
INSERT INTO "app_activity" VALUES('5033349a81543fc6','','2026-12-31 04:58:50.243875',1,0);
INSERT INTO "app_activity" VALUES('5033349a81543fc6','budget','2026-12-31 04:58:50.243875',1,0);
INSERT INTO "app_activity" VALUES('5033349a81543fc6','sent:anything','2026-12-31 04:58:50.243875',1,0);
INSERT INTO "app_activity" VALUES('5033349a81543fc6','usage','2026-12-31 04:58:49.834139',1,0);
INSERT INTO "app_activity" VALUES('b4c36b53a4c672c2','','2026-12-31 04:58:49.777107',1,0);
INSERT INTO "app_activity" VALUES('b4c36b53a4c672c2','budget','2026-12-31 04:58:49.777107',1,0);
INSERT INTO "app_activity" VALUES('b4c36b53a4c672c2','sent:anything','2026-12-31 04:58:49.777107',1,0);
INSERT INTO "app_activity" VALUES('b4c36b53a4c672c2','usage','2026-12-31 04:58:49.777107',1,0);
INSERT INTO "app_activity" VALUES('c88f0f3d1c166c78','','2026-12-31 04:58:49.763073',1,0);
INSERT INTO "app_activity" VALUES('c88f0f3d1c166c78','budget','2026-12-31 04:58:49.763073',1,0);
INSERT INTO "app_activity" VALUES('c88f0f3d1c166c78','sent:anything','2026-12-31 04:58:49.763073',1,0);
INSERT INTO "app_activity" VALUES('c88f0f3d1c166c78','usage','2026-12-31 04:58:49.763073',1,0);
INSERT INTO "app_activity" VALUES('de53664a1036dc69','','2026-12-31 04:58:50.288645',1,0);
INSERT INTO "app_activity" VALUES('de53664a1036dc69','budget','2026-12-31 04:58:50.288645',1,0);
INSERT INTO "app_activity" VALUES('de53664a1036dc69','context','2026-12-31 04:58:50.288645',1,0);
INSERT INTO "app_activity" VALUES('de53664a1036dc69','sent:anything','2026-12-31 04:58:50.288645',1,0);
INSERT INTO "app_activity" VALUES('de53664a1036dc69','sent:calls','2026-12-31 04:58:50.256243',1,0);
INSERT INTO "app_activity" VALUES('de53664a1036dc69','spiral','2026-12-31 04:58:50.288645',1,0);
INSERT INTO "app_activity" VALUES('de53664a1036dc69','usage','2026-12-31 04:58:50.280314',1,0);
INSERT INTO "app_activity" VALUES('eafc8a16024b93c0','','2026-12-31 04:58:49.697412',1,0);
INSERT INTO "app_activity" VALUES('eafc8a16024b93c0','budget','2026-12-31 04:58:49.697412',1,0);
INSERT INTO "app_activity" VALUES('eafc8a16024b93c0','sent:anything','2026-12-31 04:58:49.697412',1,0);
INSERT INTO "app_activity" VALUES('eafc8a16024b93c0','sent:calls','2026-12-31 04:58:49.697412',1,0);
INSERT INTO "app_activity" VALUES('eafc8a16024b93c0','spiral','2026-12-31 04:58:49.697412',1,0);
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
INSERT INTO "apps" VALUES('589cfaf4b0353aca',1,'demo','{}','2026-12-30 04:58:44.497711');
INSERT INTO "apps" VALUES('b686053480a99e30',1,'shop','{"delegation": {"max_per_worker": 2}, "budget": {"max_usd": "5", "prices": {"shop-model": {"input_mtok": "100", "output_mtok": "500"}}}}','2026-12-30 04:58:44.553059');
INSERT INTO "apps" VALUES('17bbba95053bb3dc',1,'capped','{"budget": {"app_daily_usd": "8", "app_monthly_usd": "9"}}','2026-12-30 04:58:44.591649');
INSERT INTO "apps" VALUES('b5cdd78806c8edc3',1,'tenants','{"budget": {"customer_daily_usd": "6", "customer_monthly_usd": "30"}}','2026-12-30 04:58:44.628632');
INSERT INTO "apps" VALUES('929f6485870e565f',1,'monthly','{"budget": {"app_daily_usd": "20", "app_monthly_usd": "21"}}','2026-12-30 04:58:44.667024');
INSERT INTO "apps" VALUES('001b3da7bec460dc',1,'uncapped','{}','2026-12-30 04:58:44.704429');
INSERT INTO "apps" VALUES('5033349a81543fc6',1,'reserving','{"budget": {"app_daily_usd": "20", "customer_daily_usd": "6"}}','2026-12-30 04:58:44.742997');
INSERT INTO "apps" VALUES('35f4bb4c607f9a98',1,'settling','{"budget": {"app_daily_usd": "20", "customer_daily_usd": "6"}}','2026-12-30 04:58:44.778015');
INSERT INTO "apps" VALUES('c88f0f3d1c166c78',1,'retrying','{"budget": {"app_daily_usd": "20", "customer_daily_usd": "6"}}','2026-12-30 04:58:44.821609');
INSERT INTO "apps" VALUES('b4c36b53a4c672c2',1,'alerting','{"budget": {"app_daily_usd": "10"}}','2026-12-30 04:58:44.877896');
INSERT INTO "apps" VALUES('eafc8a16024b93c0',1,'storming','{}','2026-12-30 04:58:44.922965');
INSERT INTO "apps" VALUES('6efdbf8e899dd459',1,'background','{"budget": {"app_daily_usd": "20", "customer_daily_usd": "6", "prices": {"shop-model": {"input_mtok": "100", "output_mtok": "500"}}}}','2026-12-30 04:58:44.977992');
INSERT INTO "apps" VALUES('156d235af4ae7b0b',1,'erasing','{"budget": {"app_daily_usd": "20", "customer_daily_usd": "6", "prices": {"shop-model": {"input_mtok": "100", "output_mtok": "500"}}}}','2026-12-30 04:58:45.035156');
INSERT INTO "apps" VALUES('de53664a1036dc69',1,'sessions','{"budget": {"max_usd": "5", "max_tokens": 1000, "prices": {"shop-model": {"input_mtok": "100", "output_mtok": "500"}}}}','2026-12-30 04:58:45.081652');
INSERT INTO "apps" VALUES('c4122f06b867fb72',1,'paused','{"budget": {"max_usd": "2"}}','2026-12-30 04:58:45.122061');
INSERT INTO "apps" VALUES('01c254511effd127',1,'queued-capped','{"budget": {"app_daily_usd": "20", "customer_daily_usd": "6"}}','2026-12-30 04:58:45.191762');
INSERT INTO "apps" VALUES('9d991a9c16d098aa',1,'queued-uncapped','{}','2026-12-30 04:58:45.224868');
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
INSERT INTO "audit_entries" VALUES(1,1,'2026-12-30 04:58:44.553059','First admin','26f9fffd6f74','app.created','b686053480a99e30','shop','app',NULL,'null','{"app_id": "shop"}');
INSERT INTO "audit_entries" VALUES(2,1,'2026-12-30 04:58:44.560064','First admin','26f9fffd6f74','policy.changed','b686053480a99e30','shop','app',NULL,'{}','{"delegation": {"max_per_worker": 2}, "budget": {"max_usd": "5", "prices": {"shop-model": {"input_mtok": "100", "output_mtok": "500"}}}}');
INSERT INTO "audit_entries" VALUES(3,1,'2026-12-30 04:58:44.564521','First admin','26f9fffd6f74','key.created','b686053480a99e30','shop','key','4210cb06ac69','null','{"name": "Kundendienst, K\u00f6ln"}');
INSERT INTO "audit_entries" VALUES(4,1,'2026-12-30 04:58:44.591649','First admin','26f9fffd6f74','app.created','17bbba95053bb3dc','capped','app',NULL,'null','{"app_id": "capped"}');
INSERT INTO "audit_entries" VALUES(5,1,'2026-12-30 04:58:44.596848','First admin','26f9fffd6f74','policy.changed','17bbba95053bb3dc','capped','app',NULL,'{}','{"budget": {"app_daily_usd": "8", "app_monthly_usd": "9"}}');
INSERT INTO "audit_entries" VALUES(6,1,'2026-12-30 04:58:44.602834','First admin','26f9fffd6f74','key.created','17bbba95053bb3dc','capped','key','493db87f9d91','null','{"name": "Kundendienst, K\u00f6ln"}');
INSERT INTO "audit_entries" VALUES(7,1,'2026-12-30 04:58:44.628632','First admin','26f9fffd6f74','app.created','b5cdd78806c8edc3','tenants','app',NULL,'null','{"app_id": "tenants"}');
INSERT INTO "audit_entries" VALUES(8,1,'2026-12-30 04:58:44.634638','First admin','26f9fffd6f74','policy.changed','b5cdd78806c8edc3','tenants','app',NULL,'{}','{"budget": {"customer_daily_usd": "6", "customer_monthly_usd": "30"}}');
INSERT INTO "audit_entries" VALUES(9,1,'2026-12-30 04:58:44.638925','First admin','26f9fffd6f74','key.created','b5cdd78806c8edc3','tenants','key','403a15ac7452','null','{"name": "Kundendienst, K\u00f6ln"}');
INSERT INTO "audit_entries" VALUES(10,1,'2026-12-30 04:58:44.667024','First admin','26f9fffd6f74','app.created','929f6485870e565f','monthly','app',NULL,'null','{"app_id": "monthly"}');
INSERT INTO "audit_entries" VALUES(11,1,'2026-12-30 04:58:44.671992','First admin','26f9fffd6f74','policy.changed','929f6485870e565f','monthly','app',NULL,'{}','{"budget": {"app_daily_usd": "20", "app_monthly_usd": "21"}}');
INSERT INTO "audit_entries" VALUES(12,1,'2026-12-30 04:58:44.675805','First admin','26f9fffd6f74','key.created','929f6485870e565f','monthly','key','1e846fdd167e','null','{"name": "Kundendienst, K\u00f6ln"}');
INSERT INTO "audit_entries" VALUES(13,1,'2026-12-30 04:58:44.704429','First admin','26f9fffd6f74','app.created','001b3da7bec460dc','uncapped','app',NULL,'null','{"app_id": "uncapped"}');
INSERT INTO "audit_entries" VALUES(14,1,'2026-12-30 04:58:44.712579','First admin','26f9fffd6f74','key.created','001b3da7bec460dc','uncapped','key','ebfab2fbc1a1','null','{"name": "Kundendienst, K\u00f6ln"}');
INSERT INTO "audit_entries" VALUES(15,1,'2026-12-30 04:58:44.742997','First admin','26f9fffd6f74','app.created','5033349a81543fc6','reserving','app',NULL,'null','{"app_id": "reserving"}');
INSERT INTO "audit_entries" VALUES(16,1,'2026-12-30 04:58:44.748807','First admin','26f9fffd6f74','policy.changed','5033349a81543fc6','reserving','app',NULL,'{}','{"budget": {"app_daily_usd": "20", "customer_daily_usd": "6"}}');
INSERT INTO "audit_entries" VALUES(17,1,'2026-12-30 04:58:44.752956','First admin','26f9fffd6f74','key.created','5033349a81543fc6','reserving','key','f4302441ce4a','null','{"name": "Kundendienst, K\u00f6ln"}');
INSERT INTO "audit_entries" VALUES(18,1,'2026-12-30 04:58:44.778015','First admin','26f9fffd6f74','app.created','35f4bb4c607f9a98','settling','app',NULL,'null','{"app_id": "settling"}');
INSERT INTO "audit_entries" VALUES(19,1,'2026-12-30 04:58:44.789114','First admin','26f9fffd6f74','policy.changed','35f4bb4c607f9a98','settling','app',NULL,'{}','{"budget": {"app_daily_usd": "20", "customer_daily_usd": "6"}}');
INSERT INTO "audit_entries" VALUES(20,1,'2026-12-30 04:58:44.795365','First admin','26f9fffd6f74','key.created','35f4bb4c607f9a98','settling','key','64576fedf2a5','null','{"name": "Kundendienst, K\u00f6ln"}');
INSERT INTO "audit_entries" VALUES(21,1,'2026-12-30 04:58:44.821609','First admin','26f9fffd6f74','app.created','c88f0f3d1c166c78','retrying','app',NULL,'null','{"app_id": "retrying"}');
INSERT INTO "audit_entries" VALUES(22,1,'2026-12-30 04:58:44.829233','First admin','26f9fffd6f74','policy.changed','c88f0f3d1c166c78','retrying','app',NULL,'{}','{"budget": {"app_daily_usd": "20", "customer_daily_usd": "6"}}');
INSERT INTO "audit_entries" VALUES(23,1,'2026-12-30 04:58:44.836468','First admin','26f9fffd6f74','key.created','c88f0f3d1c166c78','retrying','key','8913f8083226','null','{"name": "Kundendienst, K\u00f6ln"}');
INSERT INTO "audit_entries" VALUES(24,1,'2026-12-30 04:58:44.877896','First admin','26f9fffd6f74','app.created','b4c36b53a4c672c2','alerting','app',NULL,'null','{"app_id": "alerting"}');
INSERT INTO "audit_entries" VALUES(25,1,'2026-12-30 04:58:44.885403','First admin','26f9fffd6f74','policy.changed','b4c36b53a4c672c2','alerting','app',NULL,'{}','{"budget": {"app_daily_usd": "10"}}');
INSERT INTO "audit_entries" VALUES(26,1,'2026-12-30 04:58:44.896930','First admin','26f9fffd6f74','key.created','b4c36b53a4c672c2','alerting','key','fba905db2c31','null','{"name": "Kundendienst, K\u00f6ln"}');
INSERT INTO "audit_entries" VALUES(27,1,'2026-12-30 04:58:44.922965','First admin','26f9fffd6f74','app.created','eafc8a16024b93c0','storming','app',NULL,'null','{"app_id": "storming"}');
INSERT INTO "audit_entries" VALUES(28,1,'2026-12-30 04:58:44.932470','First admin','26f9fffd6f74','key.created','eafc8a16024b93c0','storming','key','e95ed62eaff9','null','{"name": "Kundendienst, K\u00f6ln"}');
INSERT INTO "audit_entries" VALUES(29,1,'2026-12-30 04:58:44.977992','First admin','26f9fffd6f74','app.created','6efdbf8e899dd459','background','app',NULL,'null','{"app_id": "background"}');
INSERT INTO "audit_entries" VALUES(30,1,'2026-12-30 04:58:44.986592','First admin','26f9fffd6f74','policy.changed','6efdbf8e899dd459','background','app',NULL,'{}','{"budget": {"app_daily_usd": "20", "customer_daily_usd": "6", "prices": {"shop-model": {"input_mtok": "100", "output_mtok": "500"}}}}');
INSERT INTO "audit_entries" VALUES(31,1,'2026-12-30 04:58:44.992615','First admin','26f9fffd6f74','key.created','6efdbf8e899dd459','background','key','5672c8c299a6','null','{"name": "Kundendienst, K\u00f6ln"}');
INSERT INTO "audit_entries" VALUES(32,1,'2026-12-30 04:58:45.035156','First admin','26f9fffd6f74','app.created','156d235af4ae7b0b','erasing','app',NULL,'null','{"app_id": "erasing"}');
INSERT INTO "audit_entries" VALUES(33,1,'2026-12-30 04:58:45.041119','First admin','26f9fffd6f74','policy.changed','156d235af4ae7b0b','erasing','app',NULL,'{}','{"budget": {"app_daily_usd": "20", "customer_daily_usd": "6", "prices": {"shop-model": {"input_mtok": "100", "output_mtok": "500"}}}}');
INSERT INTO "audit_entries" VALUES(34,1,'2026-12-30 04:58:45.045358','First admin','26f9fffd6f74','key.created','156d235af4ae7b0b','erasing','key','3e1b671e251c','null','{"name": "Kundendienst, K\u00f6ln"}');
INSERT INTO "audit_entries" VALUES(35,1,'2026-12-30 04:58:45.081652','First admin','26f9fffd6f74','app.created','de53664a1036dc69','sessions','app',NULL,'null','{"app_id": "sessions"}');
INSERT INTO "audit_entries" VALUES(36,1,'2026-12-30 04:58:45.087472','First admin','26f9fffd6f74','policy.changed','de53664a1036dc69','sessions','app',NULL,'{}','{"budget": {"max_usd": "5", "max_tokens": 1000, "prices": {"shop-model": {"input_mtok": "100", "output_mtok": "500"}}}}');
INSERT INTO "audit_entries" VALUES(37,1,'2026-12-30 04:58:45.097239','First admin','26f9fffd6f74','key.created','de53664a1036dc69','sessions','key','5073bb7aee8d','null','{"name": "Kundendienst, K\u00f6ln"}');
INSERT INTO "audit_entries" VALUES(38,1,'2026-12-30 04:58:45.122061','First admin','26f9fffd6f74','app.created','c4122f06b867fb72','paused','app',NULL,'null','{"app_id": "paused"}');
INSERT INTO "audit_entries" VALUES(39,1,'2026-12-30 04:58:45.126864','First admin','26f9fffd6f74','policy.changed','c4122f06b867fb72','paused','app',NULL,'{}','{"budget": {"max_usd": "1"}}');
INSERT INTO "audit_entries" VALUES(40,1,'2026-12-30 04:58:45.130479','First admin','26f9fffd6f74','key.created','c4122f06b867fb72','paused','key','b48306daf43a','null','{"name": "Kundendienst, K\u00f6ln"}');
INSERT INTO "audit_entries" VALUES(41,1,'2026-12-30 04:58:45.153949','First admin','26f9fffd6f74','app.created','8cab38bfb11da8a9','removed','app',NULL,'null','{"app_id": "removed"}');
INSERT INTO "audit_entries" VALUES(42,1,'2026-12-30 04:58:45.162688','First admin','26f9fffd6f74','key.created','8cab38bfb11da8a9','removed','key','8a0af034b7d9','null','{"name": "Kundendienst, K\u00f6ln"}');
INSERT INTO "audit_entries" VALUES(43,1,'2026-12-30 04:58:45.191762','First admin','26f9fffd6f74','app.created','01c254511effd127','queued-capped','app',NULL,'null','{"app_id": "queued-capped"}');
INSERT INTO "audit_entries" VALUES(44,1,'2026-12-30 04:58:45.196986','First admin','26f9fffd6f74','policy.changed','01c254511effd127','queued-capped','app',NULL,'{}','{"budget": {"app_daily_usd": "20", "customer_daily_usd": "6"}}');
INSERT INTO "audit_entries" VALUES(45,1,'2026-12-30 04:58:45.201013','First admin','26f9fffd6f74','key.created','01c254511effd127','queued-capped','key','f7a25ee3cfa7','null','{"name": "Kundendienst, K\u00f6ln"}');
INSERT INTO "audit_entries" VALUES(46,1,'2026-12-30 04:58:45.224868','First admin','26f9fffd6f74','app.created','9d991a9c16d098aa','queued-uncapped','app',NULL,'null','{"app_id": "queued-uncapped"}');
INSERT INTO "audit_entries" VALUES(47,1,'2026-12-30 04:58:45.238124','First admin','26f9fffd6f74','key.created','9d991a9c16d098aa','queued-uncapped','key','36013afc9999','null','{"name": "Kundendienst, K\u00f6ln"}');
INSERT INTO "audit_entries" VALUES(48,1,'2026-12-31 04:58:46.935196','First admin','26f9fffd6f74','key.created','b686053480a99e30','shop','key','d6bd0d38007d','null','{"name": "Leaked"}');
INSERT INTO "audit_entries" VALUES(49,1,'2026-12-31 04:58:46.951773','First admin','26f9fffd6f74','key.revoked','b686053480a99e30','shop','key','d6bd0d38007d','{"name": "Leaked"}','null');
INSERT INTO "audit_entries" VALUES(50,1,'2026-12-31 04:58:46.962249','First admin','26f9fffd6f74','channel.created','b686053480a99e30','shop','channel','b18a6bcb49fe60d1','null','{"kind": "webhook", "name": "On call"}');
INSERT INTO "audit_entries" VALUES(51,1,'2026-12-31 04:58:47.213937','First admin','26f9fffd6f74','customer.caps_changed','b5cdd78806c8edc3','tenants','customer','globex','{"daily_usd": null, "monthly_usd": null}','{"daily_usd": "9", "monthly_usd": "10"}');
INSERT INTO "audit_entries" VALUES(52,1,'2026-12-31 04:58:47.255714','First admin','26f9fffd6f74','session.reset','929f6485870e565f','monthly','session','today','{"stopped": false, "halted_runs": 0, "spent_usd": "1.5", "budget_usd": "10"}','{"stopped": false}');
INSERT INTO "audit_entries" VALUES(53,1,'2026-12-31 04:58:47.278807','First admin','26f9fffd6f74','customer.caps_changed','156d235af4ae7b0b','erasing','customer',NULL,'{"daily_usd": null, "monthly_usd": null}','{"daily_usd": "3", "monthly_usd": null}');
INSERT INTO "audit_entries" VALUES(54,1,'2026-12-31 04:58:47.331946','First admin','26f9fffd6f74','customer.erased','156d235af4ae7b0b','erasing','customer',NULL,'{"sessions": 1, "runs": 2, "trips": 1}','null');
INSERT INTO "audit_entries" VALUES(55,1,'2026-12-31 04:58:47.467566','First admin','26f9fffd6f74','session.erased','156d235af4ae7b0b','erasing','session',NULL,'{"sessions": 1, "runs": 2, "trips": 1}','null');
INSERT INTO "audit_entries" VALUES(56,1,'2026-12-31 04:58:47.513762','First admin','26f9fffd6f74','app.removed','8cab38bfb11da8a9','removed','app',NULL,'{"trips": 0, "runs": 1, "keys": 1, "channels": 0}','null');
INSERT INTO "audit_entries" VALUES(57,1,'2026-12-31 04:58:49.651474','First admin','26f9fffd6f74','channel.created','eafc8a16024b93c0','storming','channel','251eef3b03bf79cd','null','{"kind": "webhook", "name": "storm"}');
INSERT INTO "audit_entries" VALUES(58,1,'2026-12-31 04:58:49.765769','First admin','26f9fffd6f74','channel.created','b4c36b53a4c672c2','alerting','channel','d81e88ce60a99fe9','null','{"kind": "webhook", "name": "caps"}');
INSERT INTO "audit_entries" VALUES(59,1,'2026-12-31 04:58:49.770813','First admin','26f9fffd6f74','channel.created','b4c36b53a4c672c2','alerting','channel','0beb697d2197441b','null','{"kind": "webhook", "name": "gone"}');
INSERT INTO "audit_entries" VALUES(60,1,'2026-12-31 04:58:50.250761','First admin','26f9fffd6f74','session.resumed','de53664a1036dc69','sessions','session','resumed','{"stopped": false, "halted_runs": 1, "spent_usd": "5.5", "budget_usd": "5"}','{"stopped": false, "halted_runs": 0, "spent_usd": "5.5", "budget_usd": "8"}');
INSERT INTO "audit_entries" VALUES(61,1,'2026-12-31 04:58:50.257961','First admin','26f9fffd6f74','session.stopped','de53664a1036dc69','sessions','session','stopped','{"stopped": false}','{"stopped": true}');
INSERT INTO "audit_entries" VALUES(62,1,'2026-12-31 04:58:50.263244','First admin','26f9fffd6f74','session.stopped','de53664a1036dc69','sessions','session','not-begun','{"stopped": false}','{"stopped": true}');
INSERT INTO "audit_entries" VALUES(63,1,'2026-12-31 04:58:50.307359','First admin','26f9fffd6f74','key.created',NULL,NULL,'key','91f87d2941c9','null','{"name": "Finance", "role": "viewer"}');
INSERT INTO "audit_entries" VALUES(64,1,'2026-12-31 04:58:50.314464','First admin','26f9fffd6f74','key.created',NULL,NULL,'key','1fe43c06a3c8','null','{"name": "On-call", "role": "operator"}');
INSERT INTO "audit_entries" VALUES(65,1,'2026-12-31 04:58:50.319988','First admin','26f9fffd6f74','key.created',NULL,NULL,'key','28995a526317','null','{"name": "Former", "role": "admin"}');
INSERT INTO "audit_entries" VALUES(66,1,'2026-12-31 04:58:50.324798','First admin','26f9fffd6f74','key.revoked',NULL,NULL,'key','28995a526317','{"name": "Former", "role": "admin"}','null');
INSERT INTO "audit_entries" VALUES(67,1,'2026-12-31 04:58:50.332573','First admin','26f9fffd6f74','policy.changed','c4122f06b867fb72','paused','app',NULL,'{"budget": {"max_usd": "1"}}','{"budget": {"max_usd": "2"}}');
INSERT INTO "audit_entries" VALUES(68,1,'2026-12-31 04:58:50.338546','On-call','1fe43c06a3c8','app.stopped','c4122f06b867fb72','paused','app',NULL,'{"stopped": false}','{"stopped": true}');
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
INSERT INTO "cap_marks" VALUES('06c0f966b3cd135bdf8b0a8cd1d42fbc','b4c36b53a4c672c2','2027-01-01 00:00:00.000000','8',NULL,'9d4dcbc8466709bf216dbbfa1232ede0');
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
INSERT INTO "channels" VALUES('b18a6bcb49fe60d1','b686053480a99e30','webhook','On call','127.0.0.1','e49e522029f217e9','gAAAAABrNeEGhQaHvbtzxqqL8qGNV46Y8k1Lt3DrAcZt0Q5jT9a7xaNChMwQV8CUdr_AGX0tgb05aq4tzOkc57YmxVNUbrLx4hb7Kn29jOZ5RSMLLhbE50jnBGK6szUl1Z_my92h9sUBrjbnrdlwCuwChE7i_BmH4oxPIAsVKtZR12bIXpeltGbS3Joa0M7yH7cSOhsXgVQrdmLB0zh8l_EjmMKIkd0QHw==','2026-12-31 04:58:46.965281',NULL,'2026-12-31 04:58:47.142040',NULL,NULL,NULL,NULL);
INSERT INTO "channels" VALUES('251eef3b03bf79cd','eafc8a16024b93c0','webhook','storm','127.0.0.1','e49e522029f217e9','gAAAAABrNeEJ17om2mlm6gZtGTi0xziH7WyQoZZBqP2FMEqE8C6h0SXbN2cszJ26v9OzNU7n4NA5CRkByFmtkmQrNwIeynjfAxDPZr8ys9M_e92ZhS2VoI7mTkPh-z8lwiOVZDwR-L-ogBBJCIAWqa1lq6txZ9cS4ccTF0uzsVe1QBvEe4bPEr6W_c6Jqt7j2n7x1RHzvm0osgwvZSoqJasMpx8pyw7eDg==','2026-12-31 04:58:49.651745',NULL,'2026-12-31 04:58:49.731066',NULL,NULL,NULL,NULL);
INSERT INTO "channels" VALUES('d81e88ce60a99fe9','b4c36b53a4c672c2','webhook','caps','127.0.0.1','e49e522029f217e9','gAAAAABrNeEJVmjN2zE4vPlaFm7NhEi9Y2lPMNYFHFOXJXPGF60GKUIAl6g4OPP2-pWzAB_b_yuK7tN_D2kZKuZRJ-xapHyjhVuWgdZquPdjk3cz2at4baSUhyxj7bL7x9KIz-gVzSFKHteoMJebI-Mp_ztI7JEE3NUIrE8tUj9jjGVDoHF-anWXknjsKSvbtI-YEmU0KwBKccd1SOiqmcW1Y_Hkps2fuQ==','2026-12-31 04:58:49.766051',NULL,'2026-12-31 04:58:49.809260',NULL,NULL,NULL,NULL);
INSERT INTO "channels" VALUES('0beb697d2197441b','b4c36b53a4c672c2','webhook','gone','127.0.0.1','e49e522029f217e9','gAAAAABrNeEJo4YJwa4bvTFhlXBVwjEm2uHa9aHCc_-jpzJ8DLfatiMFL4yd0CW4NGy7qGVHS--u0N7xtK74Gf7Y9a6iPeqelS0F5kMdGvXhZCk-rAKf03tqzJG5sL8LVbNzbdl_FJdfW4W9TMeQ9ZU_VVrhAJaMO9JLrIiX7ZeDJzF6Rulo2BI9SR7liyek6d3aFIPmcuVPrtSuJNTjtHKNzENrHdjObA==','2026-12-31 04:58:49.771025','2026-12-31 04:58:49.818999','2026-12-31 04:58:50.818971',NULL,'2026-12-31 04:58:49.818999','The answer was HTTP 410. The channel is disabled until a test or a resend succeeds.','2026-12-31 04:58:49.818999');
CREATE TABLE customer_caps (
	app_uid TEXT NOT NULL, 
	customer_id TEXT NOT NULL, 
	daily_usd TEXT, 
	monthly_usd TEXT, 
	revision BIGINT NOT NULL, 
	PRIMARY KEY (app_uid, customer_id), 
	FOREIGN KEY(app_uid) REFERENCES apps (uid)
);
INSERT INTO "customer_caps" VALUES('b5cdd78806c8edc3','globex','9','10',1);
CREATE TABLE customer_caps_revision (
	revision BIGINT NOT NULL, erasures BIGINT DEFAULT '0' NOT NULL, 
	PRIMARY KEY (revision)
);
INSERT INTO "customer_caps_revision" VALUES(2,3);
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
	FOREIGN KEY(event_id) REFERENCES events (id) ON DELETE CASCADE, 
	FOREIGN KEY(channel_id) REFERENCES channels (id) ON DELETE CASCADE
);
INSERT INTO "deliveries" VALUES('msg_fc432889b68b126f1512604984cd3a07','b18a6bcb49fe60d1','35428176608fad1c6c098e5d2fcf7c5f','delivered',1,'2026-12-31 04:58:47.050203','2026-12-31 04:58:47.083641',NULL,204,NULL,NULL,NULL);
INSERT INTO "deliveries" VALUES('msg_603feee5f25941438573db61c79831be','b18a6bcb49fe60d1','5c228ea96c61b0988b935efd0a6e27b2','delivered',1,'2026-12-31 04:58:47.075349','2026-12-31 04:58:47.128238',NULL,204,NULL,NULL,NULL);
INSERT INTO "deliveries" VALUES('msg_1e235d1c93e86938579145416c45f32f','251eef3b03bf79cd','42a16e8cc794fb967122ba3a556cc153','delivered',1,'2026-12-31 04:58:49.668313','2026-12-31 04:58:49.696369',NULL,204,NULL,NULL,NULL);
INSERT INTO "deliveries" VALUES('msg_82f7af778051bdd5d25ce08f75ee69b4','251eef3b03bf79cd',NULL,'pending',0,'2026-12-31 04:58:49.688460',NULL,'2026-12-31 04:59:49.688460',NULL,NULL,'45f30a786e6676c35d1825b51b65c8f6',NULL);
INSERT INTO "deliveries" VALUES('msg_36d11229f25f3ce5b83c3a62509f2543','d81e88ce60a99fe9',NULL,'delivered',1,'2026-12-31 04:58:49.780279','2026-12-31 04:58:49.801038',NULL,204,NULL,'9d4dcbc8466709bf216dbbfa1232ede0',NULL);
INSERT INTO "deliveries" VALUES('msg_87e5077fc5fb0ad14fc2dad71280eb6b','0beb697d2197441b',NULL,'failed',1,'2026-12-31 04:58:49.780279','2026-12-31 04:58:49.801009',NULL,410,'The answer was HTTP 410. The channel is disabled until a test or a resend succeeds.','9d4dcbc8466709bf216dbbfa1232ede0',NULL);
CREATE TABLE directory_revision (
	revision TEXT NOT NULL, 
	PRIMARY KEY (revision)
);
INSERT INTO "directory_revision" VALUES('01798693130338767373-ec2e0b44');
CREATE TABLE event_details (
	event_id TEXT NOT NULL, 
	evidence JSON NOT NULL, 
	timeline JSON NOT NULL, 
	PRIMARY KEY (event_id), 
	FOREIGN KEY(event_id) REFERENCES events (id) ON DELETE CASCADE
);
INSERT INTO "event_details" VALUES('35428176608fad1c6c098e5d2fcf7c5f','{"pattern": "identical_calls", "calls": [{"number": 1, "tool": "search", "similarity": 1.0}, {"number": 2, "tool": "search", "similarity": 1.0}, {"number": 3, "tool": "search", "similarity": 1.0}], "count": 3}','[{"at": 1798693127.043, "decision_id": "0e260f0582ce42d947c1606a", "allowed": true, "calls": [{"number": 1, "tool": "search", "digest": "beefd94f30", "preview": "R\u00fcckgabe \u8fd4\u54c1"}], "opens_run": true}, {"at": 1798693127.046, "decision_id": "75e9b8ff489a6d1272c1ec2b", "allowed": true, "calls": [{"number": 2, "tool": "search", "digest": "beefd94f30", "preview": "R\u00fcckgabe \u8fd4\u54c1"}], "warned": ["spiral"], "figures": {"spiral": {"similarity": 1.0}}}, {"at": 1798693127.048, "decision_id": "a66a6df7972c5d757fa26a54", "allowed": false, "reason": "spiral", "calls": [{"number": 3, "tool": "search", "digest": "beefd94f30", "preview": "R\u00fcckgabe \u8fd4\u54c1"}], "figures": {"spiral": {"similarity": 1.0}}}]');
INSERT INTO "event_details" VALUES('5c228ea96c61b0988b935efd0a6e27b2','{"pattern": "identical_calls", "calls": [{"number": 1, "tool": "lookup", "similarity": 1.0}, {"number": 2, "tool": "lookup", "similarity": 1.0}, {"number": 3, "tool": "lookup", "similarity": 1.0}], "count": 3}','[{"at": 1798693127.055, "decision_id": "9b41c9f7bf698470cbb548f1", "allowed": true, "run_id": "first", "calls": [{"number": 1, "tool": "lookup", "digest": "ed5f1ab575", "preview": "refund policy"}], "opens_run": true}, {"at": 1798693127.057, "decision_id": "56426582035aa00c5e7e06d6", "allowed": true, "run_id": "first", "calls": [{"number": 2, "tool": "lookup", "digest": "ed5f1ab575", "preview": "refund policy"}], "warned": ["spiral"], "figures": {"spiral": {"similarity": 1.0}}}, {"at": 1798693127.063, "decision_id": "8674d4e393da6239ae6b0522", "allowed": false, "run_id": "first", "reason": "spiral", "calls": [{"number": 3, "tool": "lookup", "digest": "ed5f1ab575", "preview": "refund policy"}], "figures": {"spiral": {"similarity": 1.0}}}]');
INSERT INTO "event_details" VALUES('d6911c7dba18ddbe0ee3c41b1e4de892','{"limit": "customer_daily_usd", "max_usd": "6", "spent_usd": "6.5", "held_usd": "0"}','[{"at": 1798693127.248, "decision_id": "d9cb20c95abf7385dc48c691", "allowed": false, "reason": "budget", "cost_usd": "6.5", "figures": {"budget": {"spent_usd": "6.5", "tokens": 120}}, "opens_run": true, "particulars": {"hit_shared_cap": true}}]');
INSERT INTO "event_details" VALUES('42a16e8cc794fb967122ba3a556cc153','{"pattern": "identical_calls", "calls": [{"number": 1, "tool": "search", "similarity": 1.0}, {"number": 2, "tool": "search", "similarity": 1.0}, {"number": 3, "tool": "search", "similarity": 1.0}], "count": 3}','[{"at": 1798693129.659, "decision_id": "e6c7c33eee327ec2f194090f", "allowed": true, "calls": [{"number": 1, "tool": "search", "digest": "ed5f1ab575", "preview": "refund policy"}], "opens_run": true}, {"at": 1798693129.663, "decision_id": "e8835a6cec48fac547d3925a", "allowed": true, "calls": [{"number": 2, "tool": "search", "digest": "ed5f1ab575", "preview": "refund policy"}], "warned": ["spiral"], "figures": {"spiral": {"similarity": 1.0}}}, {"at": 1798693129.667, "decision_id": "1b6d8de72ce8c004039dd5a9", "allowed": false, "reason": "spiral", "calls": [{"number": 3, "tool": "search", "digest": "ed5f1ab575", "preview": "refund policy"}], "figures": {"spiral": {"similarity": 1.0}}}]');
INSERT INTO "event_details" VALUES('ba89b0701d8d1fcabe1a6073571f15b3','{"pattern": "identical_calls", "calls": [{"number": 1, "tool": "search", "similarity": 1.0}, {"number": 2, "tool": "search", "similarity": 1.0}, {"number": 3, "tool": "search", "similarity": 1.0}], "count": 3}','[{"at": 1798693129.672, "decision_id": "048d78190e4b8f6d8ee198df", "allowed": true, "calls": [{"number": 1, "tool": "search", "digest": "ed5f1ab575", "preview": "refund policy"}], "opens_run": true}, {"at": 1798693129.679, "decision_id": "d1cfdb25215980f0c6fcca62", "allowed": true, "calls": [{"number": 2, "tool": "search", "digest": "ed5f1ab575", "preview": "refund policy"}], "warned": ["spiral"], "figures": {"spiral": {"similarity": 1.0}}}, {"at": 1798693129.681, "decision_id": "07df7ac2d2e60860a9c4c125", "allowed": false, "reason": "spiral", "calls": [{"number": 3, "tool": "search", "digest": "ed5f1ab575", "preview": "refund policy"}], "figures": {"spiral": {"similarity": 1.0}}}]');
INSERT INTO "event_details" VALUES('4c29ae4add01d30c0873698b49227b70','{"pattern": "identical_calls", "calls": [{"number": 1, "tool": "search", "similarity": 1.0}, {"number": 2, "tool": "search", "similarity": 1.0}, {"number": 3, "tool": "search", "similarity": 1.0}], "count": 3}','[{"at": 1798693129.686, "decision_id": "a45b942f39ca74954c73b9e0", "allowed": true, "calls": [{"number": 1, "tool": "search", "digest": "ed5f1ab575", "preview": "refund policy"}], "opens_run": true}, {"at": 1798693129.688, "decision_id": "3a998ccdcd34c152f0f8f8f6", "allowed": true, "calls": [{"number": 2, "tool": "search", "digest": "ed5f1ab575", "preview": "refund policy"}], "warned": ["spiral"], "figures": {"spiral": {"similarity": 1.0}}}, {"at": 1798693129.695, "decision_id": "a9403d0f2ed8f0d4d2c0f42c", "allowed": false, "reason": "spiral", "calls": [{"number": 3, "tool": "search", "digest": "ed5f1ab575", "preview": "refund policy"}], "figures": {"spiral": {"similarity": 1.0}}}]');
INSERT INTO "event_details" VALUES('023716d20bb53395ac0c907dc8533a6a','{"limit": "max_usd", "max_usd": "5", "spent_usd": "5.5", "held_usd": "0"}','[{"at": 1798693130.244, "decision_id": "4307c35eb27b5b623ab7882b", "allowed": false, "reason": "budget", "cost_usd": "5.5", "figures": {"budget": {"spent_usd": "5.5", "tokens": 0}}, "opens_run": true}]');
INSERT INTO "event_details" VALUES('11694a165e9c5ba19ee65a436eddd7b4','{"pattern": "unchanged_result", "calls": [{"number": 1, "tool": "search", "similarity": 1.0}, {"number": 2, "tool": "search", "similarity": 1.0}, {"number": 3, "tool": "search", "similarity": 1.0}, {"number": 4, "tool": "search", "similarity": 1.0}], "count": 3}','[{"at": 1798693130.267, "decision_id": "9fe6b5abef20c9f86a0454fc", "allowed": true, "run_id": "9a20b5b6dcd7", "reserve_usd": "5", "figures": {"context": {"tokens": 6}}, "opens_run": true, "particulars": {"least_reserve_usd": "0.0006", "asks_to_continue": true, "agent": "9a20b5b6dcd7-0", "advisory": ["context"]}}, {"at": 1798693130.268, "decision_id": "81ba54af3aba75ccdcf95a37", "allowed": true, "run_id": "9a20b5b6dcd7", "cost_usd": "0.02", "particulars": {"settles": "9fe6b5abef20c9f86a0454fc", "tokens": 120, "judged": false}}, {"at": 1798693130.27, "decision_id": "29d0aeca4cd23ad98b06580c", "allowed": true, "run_id": "9a20b5b6dcd7", "calls": [{"number": 1, "tool": "search", "digest": "6a1768c847", "preview": "{\"query\":\"refund policy\"}"}], "particulars": {"has_run": true, "only": ["context", "delegation", "http_failure", "spiral"]}}, {"at": 1798693130.27, "decision_id": "29d0aeca4cd23ad98b06580c", "allowed": true, "run_id": "9a20b5b6dcd7", "results": [{"digest": "7db28bc8f5", "number": 1, "tool": "search", "preview": "Returns are taken for 30 days."}], "reserve_usd": "4.98", "figures": {"budget": {"spent_usd": "0.02", "tokens": 120}, "context": {"tokens": 19}}, "particulars": {"call_count": 1, "least_reserve_usd": "0.0019", "asks_to_continue": true, "agent": "9a20b5b6dcd7-0", "advisory": ["context"]}}, {"at": 1798693130.272, "decision_id": "f50060ba64743d851d141764", "allowed": true, "run_id": "9a20b5b6dcd7", "cost_usd": "0.02", "particulars": {"settles": "29d0aeca4cd23ad98b06580c", "tokens": 120, "judged": false}}, {"at": 1798693130.274, "decision_id": "0663baea039f0aa53aeaf3df", "allowed": true, "run_id": "9a20b5b6dcd7", "calls": [{"number": 2, "tool": "search", "digest": "6a1768c847", "preview": "{\"query\":\"refund policy\"}"}], "figures": {"spiral": {"similarity": 1}}, "particulars": {"has_run": true, "only": ["context", "delegation", "http_failure", "spiral"]}}, {"at": 1798693130.274, "decision_id": "0663baea039f0aa53aeaf3df", "allowed": true, "run_id": "9a20b5b6dcd7", "results": [{"digest": "7db28bc8f5", "number": 2, "tool": "search", "preview": "Returns are taken for 30 days."}], "reserve_usd": "4.96", "figures": {"budget": {"spent_usd": "0.04", "tokens": 240}, "context": {"tokens": 32}}, "particulars": {"call_count": 1, "least_reserve_usd": "0.0032", "asks_to_continue": true, "agent": "9a20b5b6dcd7-0", "advisory": ["context"]}}, {"at": 1798693130.276, "decision_id": "08d03f6b476d622762f18dff", "allowed": true, "run_id": "9a20b5b6dcd7", "cost_usd": "0.02", "particulars": {"settles": "0663baea039f0aa53aeaf3df", "tokens": 120, "judged": false}}, {"at": 1798693130.277, "decision_id": "fd5635ab28d38fd70fe3c428", "allowed": true, "run_id": "9a20b5b6dcd7", "calls": [{"number": 3, "tool": "search", "digest": "6a1768c847", "preview": "{\"query\":\"refund policy\"}"}], "warned": ["spiral"], "figures": {"spiral": {"similarity": 1.0}}, "particulars": {"has_run": true, "only": ["context", "delegation", "http_failure", "spiral"]}}, {"at": 1798693130.277, "decision_id": "fd5635ab28d38fd70fe3c428", "allowed": true, "run_id": "9a20b5b6dcd7", "results": [{"digest": "7db28bc8f5", "number": 3, "tool": "search", "preview": "Returns are taken for 30 days."}], "reserve_usd": "4.94", "figures": {"budget": {"spent_usd": "0.06", "tokens": 360}, "context": {"tokens": 45}}, "particulars": {"call_count": 1, "least_reserve_usd": "0.0045", "asks_to_continue": true, "agent": "9a20b5b6dcd7-0", "advisory": ["context"]}}, {"at": 1798693130.279, "decision_id": "af4990ac7ce7fa120509bbd6", "allowed": true, "run_id": "9a20b5b6dcd7", "cost_usd": "0.02", "particulars": {"settles": "fd5635ab28d38fd70fe3c428", "tokens": 120, "judged": false}}, {"at": 1798693130.281, "decision_id": "307e6b435f24c2db1f213277", "allowed": false, "run_id": "9a20b5b6dcd7", "reason": "spiral", "calls": [{"number": 4, "tool": "search", "digest": "6a1768c847", "preview": "{\"query\":\"refund policy\"}"}], "figures": {"spiral": {"similarity": 1.0}}, "particulars": {"has_run": true, "only": ["context", "delegation", "http_failure", "spiral"]}}]');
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
INSERT INTO "events" VALUES('35428176608fad1c6c098e5d2fcf7c5f','2026-12-31 04:58:47.048722',1,'shop','refused',NULL,'a66a6df7972c5d757fa26a54','spiral','search',NULL,0,0,0,'This is call 3 in a row to "search" with the same arguments (after calls 1 and 2). Do not retry. Use the result you already have, or take a different approach.','35428176608fad1c6c098e5d2fcf7c5f
a66a6df7972c5d757fa26a54
search
refused

shop
spiral
search
refused
this is call 3 in a row to "search" with the same arguments (after calls 1 and 2). do not retry. use the result you already have, or take a different approach.
rückgabe 返品',NULL,NULL,NULL);
INSERT INTO "events" VALUES('5c228ea96c61b0988b935efd0a6e27b2','2026-12-31 04:58:47.063424',1,'shop','halted','first','8674d4e393da6239ae6b0522','spiral','lookup',NULL,0,1,0,'This is call 3 in a row to "lookup" with the same arguments (after calls 1 and 2). Do not retry. Use the result you already have, or take a different approach.','5c228ea96c61b0988b935efd0a6e27b2
8674d4e393da6239ae6b0522
lookup
halted

shop
first
spiral
lookup
halted
this is call 3 in a row to "lookup" with the same arguments (after calls 1 and 2). do not retry. use the result you already have, or take a different approach.
refund policy',NULL,NULL,NULL);
INSERT INTO "events" VALUES('d6911c7dba18ddbe0ee3c41b1e4de892','2026-12-31 04:58:47.248215',1,'tenants','overspent',NULL,'d9cb20c95abf7385dc48c691','budget',NULL,NULL,0,1,0,'Today this customer has spent $6.50 of its $6.00 budget. Do not retry. Stop now and report what you have so far.','d6911c7dba18ddbe0ee3c41b1e4de892
d9cb20c95abf7385dc48c691
overspent
müller & söhne
shop-model

tenants
budget
overspent
müller & söhne
shop-model
today this customer has spent $6.50 of its $6.00 budget. do not retry. stop now and report what you have so far.','Müller & Söhne','shop-model',NULL);
INSERT INTO "events" VALUES('42a16e8cc794fb967122ba3a556cc153','2026-12-31 04:58:49.667020',1,'storming','first',NULL,'1b6d8de72ce8c004039dd5a9','spiral','search',NULL,0,0,0,'This is call 3 in a row to "search" with the same arguments (after calls 1 and 2). Do not retry. Use the result you already have, or take a different approach.','42a16e8cc794fb967122ba3a556cc153
1b6d8de72ce8c004039dd5a9
search
first

storming
spiral
search
first
this is call 3 in a row to "search" with the same arguments (after calls 1 and 2). do not retry. use the result you already have, or take a different approach.
refund policy',NULL,NULL,NULL);
INSERT INTO "events" VALUES('ba89b0701d8d1fcabe1a6073571f15b3','2026-12-31 04:58:49.681390',1,'storming','second',NULL,'07df7ac2d2e60860a9c4c125','spiral','search',NULL,0,0,0,'This is call 3 in a row to "search" with the same arguments (after calls 1 and 2). Do not retry. Use the result you already have, or take a different approach.','ba89b0701d8d1fcabe1a6073571f15b3
07df7ac2d2e60860a9c4c125
search
second

storming
spiral
search
second
this is call 3 in a row to "search" with the same arguments (after calls 1 and 2). do not retry. use the result you already have, or take a different approach.
refund policy',NULL,NULL,NULL);
INSERT INTO "events" VALUES('4c29ae4add01d30c0873698b49227b70','2026-12-31 04:58:49.695789',1,'storming','third',NULL,'a9403d0f2ed8f0d4d2c0f42c','spiral','search',NULL,0,0,0,'This is call 3 in a row to "search" with the same arguments (after calls 1 and 2). Do not retry. Use the result you already have, or take a different approach.','4c29ae4add01d30c0873698b49227b70
a9403d0f2ed8f0d4d2c0f42c
search
third

storming
spiral
search
third
this is call 3 in a row to "search" with the same arguments (after calls 1 and 2). do not retry. use the result you already have, or take a different approach.
refund policy',NULL,NULL,NULL);
INSERT INTO "events" VALUES('023716d20bb53395ac0c907dc8533a6a','2026-12-31 04:58:50.244739',1,'sessions','resumed',NULL,'4307c35eb27b5b623ab7882b','budget',NULL,NULL,0,1,0,'This session has spent $5.50 of its $5.00 budget. Do not retry. Stop now and report what you have so far.','023716d20bb53395ac0c907dc8533a6a
4307c35eb27b5b623ab7882b
resumed

sessions
budget
resumed
this session has spent $5.50 of its $5.00 budget. do not retry. stop now and report what you have so far.',NULL,NULL,NULL);
INSERT INTO "events" VALUES('11694a165e9c5ba19ee65a436eddd7b4','2026-12-31 04:58:50.281788',1,'sessions','proxy-halted','9a20b5b6dcd7','307e6b435f24c2db1f213277','spiral','search',NULL,0,1,0,'"search" has returned the same result 3 times for these arguments (calls 1, 2 and 3). Do not retry. Use that result, or take a different approach.','11694a165e9c5ba19ee65a436eddd7b4
307e6b435f24c2db1f213277
search
proxy-halted
shop-model
9a20b5b6dcd7

sessions
 
spiral
search
proxy-halted
shop-model
"search" has returned the same result 3 times for these arguments (calls 1, 2 and 3). do not retry. use that result, or take a different approach.
{"query":"refund policy"}
returns are taken for 30 days.',NULL,'shop-model',NULL);
CREATE TABLE folded_trips (
	event_id TEXT NOT NULL, 
	notification_id TEXT NOT NULL, 
	PRIMARY KEY (event_id), 
	FOREIGN KEY(event_id) REFERENCES events (id) ON DELETE CASCADE
);
INSERT INTO "folded_trips" VALUES('ba89b0701d8d1fcabe1a6073571f15b3','45f30a786e6676c35d1825b51b65c8f6');
INSERT INTO "folded_trips" VALUES('4c29ae4add01d30c0873698b49227b70','45f30a786e6676c35d1825b51b65c8f6');
CREATE TABLE key_uses (
	key_id TEXT NOT NULL, 
	last_at DATETIME NOT NULL, 
	PRIMARY KEY (key_id), 
	FOREIGN KEY(key_id) REFERENCES keys (id) ON DELETE CASCADE
);
INSERT INTO "key_uses" VALUES('1e846fdd167e','2026-12-31 04:58:47.250520');
INSERT INTO "key_uses" VALUES('26f9fffd6f74','2026-12-31 04:58:50.377709');
INSERT INTO "key_uses" VALUES('36013afc9999','2026-12-31 04:58:47.275828');
INSERT INTO "key_uses" VALUES('3e1b671e251c','2026-12-31 04:58:47.322535');
INSERT INTO "key_uses" VALUES('403a15ac7452','2026-12-31 04:58:47.248025');
INSERT INTO "key_uses" VALUES('4210cb06ac69','2026-12-31 04:58:47.209849');
INSERT INTO "key_uses" VALUES('493db87f9d91','2026-12-31 04:58:47.206372');
INSERT INTO "key_uses" VALUES('5672c8c299a6','2026-12-31 04:58:47.269361');
INSERT INTO "key_uses" VALUES('ebfab2fbc1a1','2026-12-31 04:58:47.263134');
INSERT INTO "key_uses" VALUES('f7a25ee3cfa7','2026-12-31 04:58:47.273706');
INSERT INTO "key_uses" VALUES('1fe43c06a3c8','2026-12-31 04:58:50.338532');
INSERT INTO "key_uses" VALUES('5073bb7aee8d','2026-12-31 04:58:50.289814');
INSERT INTO "key_uses" VALUES('64576fedf2a5','2026-12-31 04:58:49.864845');
INSERT INTO "key_uses" VALUES('8913f8083226','2026-12-31 04:58:49.760803');
INSERT INTO "key_uses" VALUES('e95ed62eaff9','2026-12-31 04:58:49.695598');
INSERT INTO "key_uses" VALUES('f4302441ce4a','2026-12-31 04:58:50.242995');
INSERT INTO "key_uses" VALUES('fba905db2c31','2026-12-31 04:58:49.775739');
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
INSERT INTO "keys" VALUES('3b7b9c05a762',1,'589cfaf4b0353aca','ab2596f0a5b20ff9f1508a7138a27cb154d0d0ac1e26e3ff3cfecb2261e9ab65','rg_91ff061','','2026-12-30 04:58:44.497711',NULL,NULL);
INSERT INTO "keys" VALUES('26f9fffd6f74',1,NULL,'9de61e40ce42d19c44493fcb0782229d71416309f655800b4c5b8dd281cd9f33','rga_c7aafc','First admin','2026-12-30 04:58:44.497711',NULL,'admin');
INSERT INTO "keys" VALUES('4210cb06ac69',1,'b686053480a99e30','edf00ef01dabddc3c694c855155a9fc65a130c04a38439ba9390d8b3a155992f','rg_6e9efc3','Kundendienst, Köln','2026-12-30 04:58:44.564521',NULL,NULL);
INSERT INTO "keys" VALUES('493db87f9d91',1,'17bbba95053bb3dc','bffa0e6b53ea7bf6094236b14731f010ec8c28f9e2e75c6af18eb1462101f851','rg_2baa84e','Kundendienst, Köln','2026-12-30 04:58:44.602834',NULL,NULL);
INSERT INTO "keys" VALUES('403a15ac7452',1,'b5cdd78806c8edc3','0758717a607b203aa8845d0d029fe2cb997b000e04107b11c0225eb96bb45549','rg_774317a','Kundendienst, Köln','2026-12-30 04:58:44.638925',NULL,NULL);
INSERT INTO "keys" VALUES('1e846fdd167e',1,'929f6485870e565f','da3e3e360ebe7c01bd30743f7b6f6bc2922863fdfb1ccead86a43a2e7c3ab96b','rg_3e49f1c','Kundendienst, Köln','2026-12-30 04:58:44.675805',NULL,NULL);
INSERT INTO "keys" VALUES('ebfab2fbc1a1',1,'001b3da7bec460dc','13fa7ef334a0519e92cf0dd9d224c08b15cc196bfc6e170092a8c17d16993525','rg_fc4faad','Kundendienst, Köln','2026-12-30 04:58:44.712579',NULL,NULL);
INSERT INTO "keys" VALUES('f4302441ce4a',1,'5033349a81543fc6','bc70c9e5044cc4eb3aed8639a83583bec0e81ce10d1a7abb9e6c9cbb3c1f617e','rg_ec02c03','Kundendienst, Köln','2026-12-30 04:58:44.752956',NULL,NULL);
INSERT INTO "keys" VALUES('64576fedf2a5',1,'35f4bb4c607f9a98','5702c493b71fee89e9281cc177fffe4d2362496f1de4d6c94b4194e13b4e1059','rg_5089e55','Kundendienst, Köln','2026-12-30 04:58:44.795365',NULL,NULL);
INSERT INTO "keys" VALUES('8913f8083226',1,'c88f0f3d1c166c78','d589ca43cbead2638219cbfaa8daffb785999839d301fe24087cc803482cc3df','rg_dc2df0c','Kundendienst, Köln','2026-12-30 04:58:44.836468',NULL,NULL);
INSERT INTO "keys" VALUES('fba905db2c31',1,'b4c36b53a4c672c2','f375ce343a848756ddaebddadecb82e1cde53710aa11781800c89805f556124b','rg_d3f9518','Kundendienst, Köln','2026-12-30 04:58:44.896930',NULL,NULL);
INSERT INTO "keys" VALUES('e95ed62eaff9',1,'eafc8a16024b93c0','63847c7a51dd2fdc80e4eca2e70dd4dea3d063edaf48ceda5f2f362ec2c488f7','rg_21dd8b6','Kundendienst, Köln','2026-12-30 04:58:44.932470',NULL,NULL);
INSERT INTO "keys" VALUES('5672c8c299a6',1,'6efdbf8e899dd459','3ecceec0a06189c3e387a53f6ac169aa76e791ffa50ae2a060a43a26ed830bb6','rg_755fc1f','Kundendienst, Köln','2026-12-30 04:58:44.992615',NULL,NULL);
INSERT INTO "keys" VALUES('3e1b671e251c',1,'156d235af4ae7b0b','849b6d62a27a618f8f9793b5c631dd5f6e7d36c90d4feb780466a4ddec695513','rg_d9563d2','Kundendienst, Köln','2026-12-30 04:58:45.045358',NULL,NULL);
INSERT INTO "keys" VALUES('5073bb7aee8d',1,'de53664a1036dc69','86e95cc8112758cd1c1183fdf5e5a27d999604be778d5939b1b978b2e9b4bacc','rg_bb4e2b7','Kundendienst, Köln','2026-12-30 04:58:45.097239',NULL,NULL);
INSERT INTO "keys" VALUES('b48306daf43a',1,'c4122f06b867fb72','b91748b386a3dd47d67058b4041206e953b6493c376b0b4e364f790800daae31','rg_4e9381a','Kundendienst, Köln','2026-12-30 04:58:45.130479',NULL,NULL);
INSERT INTO "keys" VALUES('f7a25ee3cfa7',1,'01c254511effd127','cc35d01522fc6f16b7384ef719c1e68217ebb9f880e83c941192cf1a01e81cab','rg_77d81b4','Kundendienst, Köln','2026-12-30 04:58:45.201013',NULL,NULL);
INSERT INTO "keys" VALUES('36013afc9999',1,'9d991a9c16d098aa','b7caa8ca52a0fddbe05049597aeb3bc0b2816ed5c1dece0fbcd1b7dcb7053e15','rg_cfa5e0e','Kundendienst, Köln','2026-12-30 04:58:45.238124',NULL,NULL);
INSERT INTO "keys" VALUES('d6bd0d38007d',1,'b686053480a99e30','b8a9c1228c09e7a278f356a1b2fd59ed7c25cc30e5ee54391d1162248b615a0c','rg_aabb76d','Leaked','2026-12-31 04:58:46.935196','2026-12-31 04:58:46.951773',NULL);
INSERT INTO "keys" VALUES('91f87d2941c9',1,NULL,'12955f5cd029ff2f0e9e7deb336e8884472ce60ebc91aa7f0898e3b88b37c4e9','rga_31a2f8','Finance','2026-12-31 04:58:50.307359',NULL,'viewer');
INSERT INTO "keys" VALUES('1fe43c06a3c8',1,NULL,'044edc60c7df7c5951c0b4c8b147b70e275cb6b078e2d3c4da119fda3db04e6e','rga_55ae9e','On-call','2026-12-31 04:58:50.314464',NULL,'operator');
INSERT INTO "keys" VALUES('28995a526317',1,NULL,'bfb91908126ce0d9fdd2012393fdd0cbd33abe4b61ef4b2f66635a4e330143c4','rga_de8ff9','Former','2026-12-31 04:58:50.319988','2026-12-31 04:58:50.324798','admin');
CREATE TABLE logins (
	token_hash TEXT NOT NULL, 
	key_id TEXT NOT NULL, 
	expires_at DATETIME NOT NULL, 
	PRIMARY KEY (token_hash), 
	FOREIGN KEY(key_id) REFERENCES keys (id)
);
INSERT INTO "logins" VALUES('600100fcc19745a5e57e15ef603dd094a7001ac81be77660eea9f624ce2dd2c6','26f9fffd6f74','2027-01-14 04:58:47.037074');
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
INSERT INTO "notifications" VALUES('45f30a786e6676c35d1825b51b65c8f6','eafc8a16024b93c0','trip.summary','2026-12-31 04:59:49.688460','42a16e8cc794fb967122ba3a556cc153','{"reason": "spiral", "tool_name": "search", "limit": null, "host": null, "halt": false, "first_at": "2026-12-31T04:58:49.681390Z", "last_at": "2026-12-31T04:58:49.695789Z", "last_event_id": "4c29ae4add01d30c0873698b49227b70", "customer_ids": [], "count": 2, "total": 3}');
INSERT INTO "notifications" VALUES('9d4dcbc8466709bf216dbbfa1232ede0','b4c36b53a4c672c2','cap.warning','2026-12-31 04:58:49.780279','9d4dcbc8466709bf216dbbfa1232ede0','{"customer_id": null, "period": "day", "began": "2026-12-31", "resets_at": "2027-01-01T00:00:00Z", "spent_usd": "8", "cap_usd": "10"}');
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
INSERT INTO "runs" VALUES('25c0cb49c8cd702f42a8888a:0','b5cdd78806c8edc3','yesterday-globex',NULL,'globex','shop-model',NULL,NULL,'ended',NULL,0,0,'4',4.0,1.79860672524705338471e+09,1.79860672524705338471e+09,20817,1784563756,'{"budget.tokens":120.0,"budget.spent_usd":4.0}');
INSERT INTO "runs" VALUES('52cf5420c97d4d23ebf4da7d:0','b5cdd78806c8edc3','yesterday-acme',NULL,'acme','shop-model',NULL,NULL,'ended',NULL,0,0,'3',3.0,1.79860672524455785748e+09,1.79860672524455785748e+09,20817,1239184749,'{"budget.tokens":120.0,"budget.spent_usd":3.0}');
INSERT INTO "runs" VALUES('acc8d956cea01b814186700f:0','929f6485870e565f','yesterday',NULL,NULL,'shop-model',NULL,NULL,'ended',NULL,0,0,'7',7.0,1.79860672524938750268e+09,1.79860672524938750268e+09,20817,257767216,'{"budget.tokens":120.0,"budget.spent_usd":7.0}');
INSERT INTO "runs" VALUES('fca26f9b89cf50807f1f02a6:0','001b3da7bec460dc','yesterday',NULL,'acme','shop-model',NULL,NULL,'ended',NULL,0,0,'2',2.0,1.79860672525131440159e+09,1.79860672525131440159e+09,20817,753978315,'{"budget.tokens":120.0,"budget.spent_usd":2.0}');
INSERT INTO "runs" VALUES('07bbc6bfa4e91657cdcddeaa:5563808931405085768','b686053480a99e30','with-history','376f7938575a',NULL,'shop-model',NULL,'search','live',NULL,0,2,'0.06',0.06,1.79869312713711571689e+09,1.79869312718069195751e+09,20818,1778955952,'{"budget.needed_usd":0.0432,"context.advisory_tokens":32.0,"budget.calls":2.0,"budget.tokens":240.0,"budget.spent_usd":0.04}');
INSERT INTO "runs" VALUES('0e260f0582ce42d947c1606a:0','b686053480a99e30','refused',NULL,NULL,NULL,NULL,'search','live',NULL,1,2,'0',0.0,1.79869312704308509831e+09,1.79869312704872155186e+09,20818,2130071832,'{"budget.calls":3.0,"spiral.refused_when_eager":1.0,"spiral.refused_when_cautious":1.0,"spiral.refused_when_balanced":1.0}');
INSERT INTO "runs" VALUES('18a9c0df481e38d62f73470a:0','b686053480a99e30','holding',NULL,NULL,NULL,NULL,NULL,'live',NULL,0,0,'1.5',1.5,1.79869312708667945864e+09,1.7986931272020347119e+09,20818,1399997018,'{"budget.spent_usd":1.5,"budget.needed_usd":3.5}');
INSERT INTO "runs" VALUES('53aae5898c315e2cbcd52acf:0','b686053480a99e30','delegating',NULL,NULL,NULL,NULL,'researcher','live',NULL,0,0,'0',0.0,1.79869312707565641405e+09,1.79869312708004522325e+09,20818,2061716884,'{"delegation.total":2.0,"delegation.per_worker":2.0,"delegation.minutes":0.00007314682006835938}');
INSERT INTO "runs" VALUES('642277f76a0b598e479a2b32:2665680142144767983','b686053480a99e30','chained','8e77be02d4a0',NULL,'shop-model',NULL,'search','live',NULL,0,2,'0.06',0.06,1.79869312715438055987e+09,1.79869312718729948991e+09,20818,832998809,'{"budget.needed_usd":0.0408,"context.advisory_tokens":128.0,"budget.calls":2.0,"budget.tokens":240.0,"budget.spent_usd":0.04}');
INSERT INTO "runs" VALUES('9378cbe8605c35afef21d314:0','17bbba95053bb3dc','spender',NULL,NULL,NULL,NULL,NULL,'live',NULL,0,0,'4.25',4.25,1.7986931270901436806e+09,1.79869312720657277106e+09,20818,77136587,'{"budget.spent_usd":4.25,"budget.needed_usd":7.25}');
INSERT INTO "runs" VALUES('9b41c9f7bf698470cbb548f1:3967406410050873939','b686053480a99e30','halted','first',NULL,NULL,NULL,'lookup','halted','spiral',1,2,'0',0.0,1.79869312705514812467e+09,1.79869312706784987448e+09,20818,1546352571,'{"budget.calls":3.0,"spiral.refused_when_eager":1.0,"spiral.refused_when_cautious":1.0,"spiral.refused_when_balanced":1.0}');
INSERT INTO "runs" VALUES('a6b64a24e521f248996e2bd4:0','b686053480a99e30','retried',NULL,NULL,NULL,NULL,'search','live',NULL,0,1,'0.25',0.25,1.79869312721011757848e+09,1.79869312721011757848e+09,20818,1802239871,'{"budget.calls":1.0,"budget.spent_usd":0.25}');
INSERT INTO "runs" VALUES('e4bfe31a9c173c307db9841b:0','b686053480a99e30','looping',NULL,NULL,NULL,NULL,'search','live',NULL,0,2,'0',0.0,1.79869312706968069079e+09,1.79869312707377982142e+09,20818,1222047035,'{"budget.calls":2.0}');
INSERT INTO "runs" VALUES('f88492592f4cb14e7eca8b5c:5035530648757331978','b686053480a99e30','coding','prompt-1',NULL,NULL,NULL,'Bash','live',NULL,0,3,'0',0.0,1.79869312709923744207e+09,1.7986931271260247231e+09,20818,9896128,'{"budget.calls":3.0,"context.advisory_tokens":25.0}');
INSERT INTO "runs" VALUES('2b0a9c44e9a4fc4d0620ae13:0','001b3da7bec460dc','anonymous',NULL,NULL,'shop-model',NULL,NULL,'live',NULL,0,0,'0.5',0.5,1.7986931272632594109e+09,1.7986931272632594109e+09,20818,2039001979,'{"budget.tokens":120.0,"budget.spent_usd":0.5}');
INSERT INTO "runs" VALUES('34d9b2a1c3ea505f2e39a285:0','b5cdd78806c8edc3','globex-1',NULL,'globex','shop-model',NULL,NULL,'live',NULL,0,0,'2.5',2.5,1.79869312724592709542e+09,1.79869312724592709542e+09,20818,1033213718,'{"budget.tokens":120.0,"budget.spent_usd":2.5}');
INSERT INTO "runs" VALUES('3e9060249160349a05e1ce4f:0','b5cdd78806c8edc3','acme-2',NULL,'acme','unpriced-model',NULL,NULL,'live',NULL,0,0,'0.75',0.75,1.79869312724216961858e+09,1.79869312724216961858e+09,20818,961452857,'{"budget.tokens":110000.0,"budget.spent_usd":0.75}');
INSERT INTO "runs" VALUES('4ed696217cc4943846bd41e6:0','b5cdd78806c8edc3','acme-1',NULL,'acme','shop-model',NULL,NULL,'live',NULL,0,0,'1.25',1.25,1.79869312723910307881e+09,1.79869312723910307881e+09,20818,1998707487,'{"budget.tokens":120.0,"budget.spent_usd":1.25}');
INSERT INTO "runs" VALUES('93af860c99c9176e36b2ab19:16041959646916340014','6efdbf8e899dd459','owing','521a1835df39','acme','shop-model',NULL,NULL,'live',NULL,0,0,'0.0006',0.0006,1.79869312726507878303e+09,1.79869312726757907871e+09,20818,2129216804,'{"budget.needed_usd":0.0006,"context.advisory_tokens":6.0}');
INSERT INTO "runs" VALUES('b156d540f0b0cc8d12c342bc:0','01c254511effd127','worker',NULL,'acme','shop-model',NULL,NULL,'live',NULL,0,0,'2',2.0,1.79869312727407622341e+09,1.79869312727407622341e+09,20818,986049127,'{"budget.tokens":120.0,"budget.spent_usd":2.0}');
INSERT INTO "runs" VALUES('b2ff1be5e467241f9da1b17a:0','001b3da7bec460dc','today',NULL,'acme','shop-model',NULL,NULL,'live',NULL,0,0,'1.25',1.25,1.79869312726187682155e+09,1.79869312726187682155e+09,20818,1256335482,'{"budget.tokens":120.0,"budget.spent_usd":1.25}');
INSERT INTO "runs" VALUES('b34f8a77c3a997729d02802e:0','929f6485870e565f','today',NULL,NULL,'shop-model',NULL,NULL,'live',NULL,0,0,'1.5',1.5,1.79869312725090360637e+09,1.79869312725090360637e+09,20818,2055687515,'{"budget.tokens":120.0,"budget.spent_usd":1.5}');
INSERT INTO "runs" VALUES('d50513e37d5f473f5e957ee3:0','9d991a9c16d098aa','worker',NULL,'acme','shop-model',NULL,NULL,'live',NULL,0,0,'2',2.0,1.79869312727612757686e+09,1.79869312727612757686e+09,20818,300667842,'{"budget.tokens":120.0,"budget.spent_usd":2.0}');
INSERT INTO "runs" VALUES('d9cb20c95abf7385dc48c691:0','b5cdd78806c8edc3','overspent',NULL,'Müller & Söhne','shop-model',NULL,NULL,'halted','budget',1,0,'6.5',6.5,1.79869312724821543694e+09,1.79869312724821543694e+09,20818,1401165029,'{"budget.tokens":120.0,"budget.spent_usd":6.5}');
INSERT INTO "runs" VALUES('048d78190e4b8f6d8ee198df:0','eafc8a16024b93c0','second',NULL,NULL,NULL,NULL,'search','live',NULL,1,2,'0',0.0,1.79869312967235541345e+09,1.79869312968138980865e+09,20818,547464855,'{"budget.calls":3.0,"spiral.refused_when_eager":1.0,"spiral.refused_when_cautious":1.0,"spiral.refused_when_balanced":1.0}');
INSERT INTO "runs" VALUES('a45b942f39ca74954c73b9e0:0','eafc8a16024b93c0','third',NULL,NULL,NULL,NULL,'search','live',NULL,1,2,'0',0.0,1.79869312968625020979e+09,1.79869312969578862195e+09,20818,934925426,'{"budget.calls":3.0,"spiral.refused_when_eager":1.0,"spiral.refused_when_cautious":1.0,"spiral.refused_when_balanced":1.0}');
INSERT INTO "runs" VALUES('e6c7c33eee327ec2f194090f:0','eafc8a16024b93c0','first',NULL,NULL,NULL,NULL,'search','live',NULL,1,2,'0',0.0,1.79869312965906715398e+09,1798693129.66702,20818,2104346340,'{"budget.calls":3.0,"spiral.refused_when_eager":1.0,"spiral.refused_when_cautious":1.0,"spiral.refused_when_balanced":1.0}');
INSERT INTO "runs" VALUES('2676062d84b27cbe32366e6d:0','b4c36b53a4c672c2','first',NULL,NULL,'shop-model',NULL,NULL,'live',NULL,0,0,'8',8.0,1.79869312977634644504e+09,1.79869312977634644504e+09,20818,1324968083,'{"budget.tokens":120.0,"budget.spent_usd":8.0}');
INSERT INTO "runs" VALUES('c05ec56b3f1bc0baf8d37669:0','c88f0f3d1c166c78','retried',NULL,'acme',NULL,NULL,NULL,'live',NULL,0,0,'0.25',0.25,1.79869312976165723798e+09,1.79869312976165723798e+09,20818,1421242448,'{"budget.spent_usd":0.25,"budget.needed_usd":1.25}');
INSERT INTO "runs" VALUES('4307c35eb27b5b623ab7882b:0','de53664a1036dc69','resumed',NULL,NULL,NULL,NULL,NULL,'live',NULL,1,0,'5.5',5.5,1.79869313024473905567e+09,1.79869313024473905567e+09,20818,779798703,'{"budget.spent_usd":5.5}');
INSERT INTO "runs" VALUES('654411db25541673272d8840:0','de53664a1036dc69','stopped',NULL,NULL,NULL,NULL,'search','live',NULL,0,1,'0.75',0.75,1.79869313025559496872e+09,1.79869313025559496872e+09,20818,1783341230,'{"budget.calls":1.0,"budget.spent_usd":0.75}');
INSERT INTO "runs" VALUES('9e33ae2fa11c4cd02b990a6f:0','de53664a1036dc69','many-holds',NULL,NULL,NULL,NULL,NULL,'live',NULL,0,0,'2.57',2.57,1.79869312986982655524e+09,1.79869313024125313761e+09,20818,130489488,'{"budget.spent_usd":2.57}');
INSERT INTO "runs" VALUES('9fe6b5abef20c9f86a0454fc:17933068001450514390','de53664a1036dc69','proxy-halted','9a20b5b6dcd7',NULL,'shop-model',NULL,'search','halted','spiral',1,5,'0.08',0.08,1.79869313026734805108e+09,1.79869313028749847407e+09,20818,257006168,'{"budget.needed_usd":0.0645,"context.advisory_tokens":45.0,"budget.calls":3.0,"budget.tokens":360.0,"budget.spent_usd":0.06,"spiral.refused_when_eager":1.0,"spiral.refused_when_balanced":1.0}');
INSERT INTO "runs" VALUES('b51c581ef244c97ac3efa3a4:0','de53664a1036dc69','wordy',NULL,NULL,NULL,NULL,NULL,'live',NULL,0,0,'0.1',0.1,1.79869313025395703318e+09,1.79869313025395703318e+09,20818,1375764388,'{"budget.tokens":700.0,"budget.spent_usd":0.1}');
INSERT INTO "runs" VALUES('c78d60368453a11f205df9eb:0','5033349a81543fc6','open',NULL,'acme','shop-model',NULL,NULL,'live',NULL,0,0,'1',1.0,1.79869312983315229412e+09,1.7986931302430925369e+09,20818,1417925545,'{"budget.tokens":120.0,"budget.spent_usd":1.0,"budget.needed_usd":3.0}');
INSERT INTO "runs" VALUES('cbbe4a4c9304ede742e0d81b:0','35f4bb4c607f9a98','settled',NULL,'acme',NULL,NULL,NULL,'live',NULL,0,0,'0.5',0.5,1.79869312983620023723e+09,1.7986931298650717736e+09,20818,523879819,'{"budget.needed_usd":2.0,"budget.spent_usd":0.5}');
INSERT INTO "runs" VALUES('0d1aebc98b29ec3307e10cf3:0','01c254511effd127','earlier',NULL,'acme','shop-model',NULL,'read','live',NULL,0,1,'1',1.0,1.7986931305979020595e+09,1.7986931305979020595e+09,20818,816869050,'{"budget.calls":1.0,"budget.tokens":120.0,"budget.spent_usd":1.0}');
INSERT INTO "runs" VALUES('79eed51fcbaa3b308da8b78c:0','9d991a9c16d098aa','earlier',NULL,'acme','shop-model',NULL,'read','live',NULL,0,1,'1',1.0,1.79869313060052943235e+09,1.79869313060052943235e+09,20818,1523716089,'{"budget.calls":1.0,"budget.tokens":120.0,"budget.spent_usd":1.0}');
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
INSERT INTO "spend" VALUES('001b3da7bec460dc','acme','2026-12-30','shop-model',2,0,0,0,100,20);
INSERT INTO "spend" VALUES('929f6485870e565f','','2026-12-30','shop-model',7,0,0,0,100,20);
INSERT INTO "spend" VALUES('b5cdd78806c8edc3','acme','2026-12-30','shop-model',3,0,0,0,100,20);
INSERT INTO "spend" VALUES('b5cdd78806c8edc3','globex','2026-12-30','shop-model',4,0,0,0,100,20);
INSERT INTO "spend" VALUES('17bbba95053bb3dc','','2026-12-31','',4,250000000000,0,0,0,0);
INSERT INTO "spend" VALUES('b686053480a99e30','','2026-12-31','',1,750000000000,0,0,0,0);
INSERT INTO "spend" VALUES('b686053480a99e30','','2026-12-31','shop-model',0,120000000000,0,0,600,120);
INSERT INTO "spend" VALUES('001b3da7bec460dc','','2026-12-31','shop-model',0,500000000000,0,0,100,20);
INSERT INTO "spend" VALUES('001b3da7bec460dc','acme','2026-12-31','shop-model',1,250000000000,0,0,100,20);
INSERT INTO "spend" VALUES('01c254511effd127','acme','2026-12-31','shop-model',3,0,0,0,200,40);
INSERT INTO "spend" VALUES('6efdbf8e899dd459','acme','2026-12-31','shop-model',0,600000000,0,0,6,0);
INSERT INTO "spend" VALUES('6efdbf8e899dd459','globex','2026-12-31','shop-model',0,600000000,0,0,6,0);
INSERT INTO "spend" VALUES('929f6485870e565f','','2026-12-31','shop-model',1,500000000000,0,0,100,20);
INSERT INTO "spend" VALUES('9d991a9c16d098aa','acme','2026-12-31','shop-model',3,0,0,0,200,40);
INSERT INTO "spend" VALUES('b5cdd78806c8edc3','Müller & Söhne','2026-12-31','shop-model',6,500000000000,0,0,100,20);
INSERT INTO "spend" VALUES('b5cdd78806c8edc3','acme','2026-12-31','shop-model',1,250000000000,0,0,100,20);
INSERT INTO "spend" VALUES('b5cdd78806c8edc3','globex','2026-12-31','shop-model',2,500000000000,0,0,100,20);
INSERT INTO "spend" VALUES('b5cdd78806c8edc3','acme','2026-12-31','unpriced-model',0,750000000000,0,750000000000,100000,10000);
INSERT INTO "spend" VALUES('156d235af4ae7b0b','stayer','2026-12-31','shop-model',1,600000000,0,0,106,20);
INSERT INTO "spend" VALUES('156d235af4ae7b0b','','2026-12-31','shop-model',2,600000000,0,0,106,20);
INSERT INTO "spend" VALUES('b4c36b53a4c672c2','','2026-12-31','shop-model',8,0,0,0,100,20);
INSERT INTO "spend" VALUES('c88f0f3d1c166c78','acme','2026-12-31','',0,250000000000,0,0,0,0);
INSERT INTO "spend" VALUES('35f4bb4c607f9a98','acme','2026-12-31','',0,500000000000,0,0,0,0);
INSERT INTO "spend" VALUES('5033349a81543fc6','acme','2026-12-31','shop-model',1,0,0,0,100,20);
INSERT INTO "spend" VALUES('de53664a1036dc69','','2026-12-31','',8,920000000000,0,0,600,100);
INSERT INTO "spend" VALUES('de53664a1036dc69','','2026-12-31','shop-model',0,80000000000,0,0,400,80);
CREATE TABLE spend_ranks (
	app_uid TEXT NOT NULL, 
	customer_id TEXT NOT NULL, 
	period TEXT NOT NULL, 
	cost_dollars BIGINT NOT NULL, 
	cost_picos BIGINT NOT NULL, 
	PRIMARY KEY (app_uid, customer_id, period), 
	FOREIGN KEY(app_uid) REFERENCES apps (uid) ON DELETE CASCADE
);
INSERT INTO "spend_ranks" VALUES('001b3da7bec460dc','acme','2026-12-30',2,0);
INSERT INTO "spend_ranks" VALUES('001b3da7bec460dc','acme','2026-12',3,250000000000);
INSERT INTO "spend_ranks" VALUES('001b3da7bec460dc','acme','',3,250000000000);
INSERT INTO "spend_ranks" VALUES('929f6485870e565f','','2026-12-30',7,0);
INSERT INTO "spend_ranks" VALUES('929f6485870e565f','','2026-12',8,500000000000);
INSERT INTO "spend_ranks" VALUES('929f6485870e565f','','',8,500000000000);
INSERT INTO "spend_ranks" VALUES('b5cdd78806c8edc3','acme','2026-12-30',3,0);
INSERT INTO "spend_ranks" VALUES('b5cdd78806c8edc3','acme','2026-12',5,0);
INSERT INTO "spend_ranks" VALUES('b5cdd78806c8edc3','acme','',5,0);
INSERT INTO "spend_ranks" VALUES('b5cdd78806c8edc3','globex','2026-12-30',4,0);
INSERT INTO "spend_ranks" VALUES('b5cdd78806c8edc3','globex','2026-12',6,500000000000);
INSERT INTO "spend_ranks" VALUES('b5cdd78806c8edc3','globex','',6,500000000000);
INSERT INTO "spend_ranks" VALUES('17bbba95053bb3dc','','2026-12-31',4,250000000000);
INSERT INTO "spend_ranks" VALUES('17bbba95053bb3dc','','2026-12',4,250000000000);
INSERT INTO "spend_ranks" VALUES('17bbba95053bb3dc','','',4,250000000000);
INSERT INTO "spend_ranks" VALUES('b686053480a99e30','','2026-12-31',1,870000000000);
INSERT INTO "spend_ranks" VALUES('b686053480a99e30','','2026-12',1,870000000000);
INSERT INTO "spend_ranks" VALUES('b686053480a99e30','','',1,870000000000);
INSERT INTO "spend_ranks" VALUES('001b3da7bec460dc','','2026-12-31',0,500000000000);
INSERT INTO "spend_ranks" VALUES('001b3da7bec460dc','','2026-12',0,500000000000);
INSERT INTO "spend_ranks" VALUES('001b3da7bec460dc','','',0,500000000000);
INSERT INTO "spend_ranks" VALUES('001b3da7bec460dc','acme','2026-12-31',1,250000000000);
INSERT INTO "spend_ranks" VALUES('01c254511effd127','acme','2026-12-31',3,0);
INSERT INTO "spend_ranks" VALUES('01c254511effd127','acme','2026-12',3,0);
INSERT INTO "spend_ranks" VALUES('01c254511effd127','acme','',3,0);
INSERT INTO "spend_ranks" VALUES('6efdbf8e899dd459','acme','2026-12-31',0,600000000);
INSERT INTO "spend_ranks" VALUES('6efdbf8e899dd459','acme','2026-12',0,600000000);
INSERT INTO "spend_ranks" VALUES('6efdbf8e899dd459','acme','',0,600000000);
INSERT INTO "spend_ranks" VALUES('6efdbf8e899dd459','globex','2026-12-31',0,600000000);
INSERT INTO "spend_ranks" VALUES('6efdbf8e899dd459','globex','2026-12',0,600000000);
INSERT INTO "spend_ranks" VALUES('6efdbf8e899dd459','globex','',0,600000000);
INSERT INTO "spend_ranks" VALUES('929f6485870e565f','','2026-12-31',1,500000000000);
INSERT INTO "spend_ranks" VALUES('9d991a9c16d098aa','acme','2026-12-31',3,0);
INSERT INTO "spend_ranks" VALUES('9d991a9c16d098aa','acme','2026-12',3,0);
INSERT INTO "spend_ranks" VALUES('9d991a9c16d098aa','acme','',3,0);
INSERT INTO "spend_ranks" VALUES('b5cdd78806c8edc3','Müller & Söhne','2026-12-31',6,500000000000);
INSERT INTO "spend_ranks" VALUES('b5cdd78806c8edc3','Müller & Söhne','2026-12',6,500000000000);
INSERT INTO "spend_ranks" VALUES('b5cdd78806c8edc3','Müller & Söhne','',6,500000000000);
INSERT INTO "spend_ranks" VALUES('b5cdd78806c8edc3','acme','2026-12-31',2,0);
INSERT INTO "spend_ranks" VALUES('b5cdd78806c8edc3','globex','2026-12-31',2,500000000000);
INSERT INTO "spend_ranks" VALUES('156d235af4ae7b0b','stayer','2026-12-31',1,600000000);
INSERT INTO "spend_ranks" VALUES('156d235af4ae7b0b','stayer','2026-12',1,600000000);
INSERT INTO "spend_ranks" VALUES('156d235af4ae7b0b','stayer','',1,600000000);
INSERT INTO "spend_ranks" VALUES('156d235af4ae7b0b','','2026-12-31',2,600000000);
INSERT INTO "spend_ranks" VALUES('156d235af4ae7b0b','','2026-12',2,600000000);
INSERT INTO "spend_ranks" VALUES('156d235af4ae7b0b','','',2,600000000);
INSERT INTO "spend_ranks" VALUES('b4c36b53a4c672c2','','2026-12-31',8,0);
INSERT INTO "spend_ranks" VALUES('b4c36b53a4c672c2','','2026-12',8,0);
INSERT INTO "spend_ranks" VALUES('b4c36b53a4c672c2','','',8,0);
INSERT INTO "spend_ranks" VALUES('c88f0f3d1c166c78','acme','2026-12-31',0,250000000000);
INSERT INTO "spend_ranks" VALUES('c88f0f3d1c166c78','acme','2026-12',0,250000000000);
INSERT INTO "spend_ranks" VALUES('c88f0f3d1c166c78','acme','',0,250000000000);
INSERT INTO "spend_ranks" VALUES('35f4bb4c607f9a98','acme','2026-12-31',0,500000000000);
INSERT INTO "spend_ranks" VALUES('35f4bb4c607f9a98','acme','2026-12',0,500000000000);
INSERT INTO "spend_ranks" VALUES('35f4bb4c607f9a98','acme','',0,500000000000);
INSERT INTO "spend_ranks" VALUES('5033349a81543fc6','acme','2026-12-31',1,0);
INSERT INTO "spend_ranks" VALUES('5033349a81543fc6','acme','2026-12',1,0);
INSERT INTO "spend_ranks" VALUES('5033349a81543fc6','acme','',1,0);
INSERT INTO "spend_ranks" VALUES('de53664a1036dc69','','2026-12-31',9,0);
INSERT INTO "spend_ranks" VALUES('de53664a1036dc69','','2026-12',9,0);
INSERT INTO "spend_ranks" VALUES('de53664a1036dc69','','',9,0);
CREATE TABLE spend_sources (
	source TEXT NOT NULL, 
	number BIGINT NOT NULL, 
	PRIMARY KEY (source)
);
INSERT INTO "spend_sources" VALUES('48245b7370bb388f',1798693130602279);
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
INSERT INTO "spend_totals" VALUES('001b3da7bec460dc','2026-12-30','shop-model',2,0,0,0,100,20);
INSERT INTO "spend_totals" VALUES('929f6485870e565f','2026-12-30','shop-model',7,0,0,0,100,20);
INSERT INTO "spend_totals" VALUES('b5cdd78806c8edc3','2026-12-30','shop-model',7,0,0,0,200,40);
INSERT INTO "spend_totals" VALUES('17bbba95053bb3dc','2026-12-31','',4,250000000000,0,0,0,0);
INSERT INTO "spend_totals" VALUES('b686053480a99e30','2026-12-31','',1,750000000000,0,0,0,0);
INSERT INTO "spend_totals" VALUES('b686053480a99e30','2026-12-31','shop-model',0,120000000000,0,0,600,120);
INSERT INTO "spend_totals" VALUES('001b3da7bec460dc','2026-12-31','shop-model',1,750000000000,0,0,200,40);
INSERT INTO "spend_totals" VALUES('01c254511effd127','2026-12-31','shop-model',3,0,0,0,200,40);
INSERT INTO "spend_totals" VALUES('6efdbf8e899dd459','2026-12-31','shop-model',0,1200000000,0,0,12,0);
INSERT INTO "spend_totals" VALUES('929f6485870e565f','2026-12-31','shop-model',1,500000000000,0,0,100,20);
INSERT INTO "spend_totals" VALUES('9d991a9c16d098aa','2026-12-31','shop-model',3,0,0,0,200,40);
INSERT INTO "spend_totals" VALUES('b5cdd78806c8edc3','2026-12-31','shop-model',10,250000000000,0,0,300,60);
INSERT INTO "spend_totals" VALUES('b5cdd78806c8edc3','2026-12-31','unpriced-model',0,750000000000,0,750000000000,100000,10000);
INSERT INTO "spend_totals" VALUES('156d235af4ae7b0b','2026-12-31','shop-model',3,1200000000,0,0,212,40);
INSERT INTO "spend_totals" VALUES('b4c36b53a4c672c2','2026-12-31','shop-model',8,0,0,0,100,20);
INSERT INTO "spend_totals" VALUES('c88f0f3d1c166c78','2026-12-31','',0,250000000000,0,0,0,0);
INSERT INTO "spend_totals" VALUES('35f4bb4c607f9a98','2026-12-31','',0,500000000000,0,0,0,0);
INSERT INTO "spend_totals" VALUES('5033349a81543fc6','2026-12-31','shop-model',1,0,0,0,100,20);
INSERT INTO "spend_totals" VALUES('de53664a1036dc69','2026-12-31','',8,920000000000,0,0,600,100);
INSERT INTO "spend_totals" VALUES('de53664a1036dc69','2026-12-31','shop-model',0,80000000000,0,0,400,80);
CREATE TABLE stops (
	app_uid TEXT NOT NULL, 
	session TEXT NOT NULL, 
	at DATETIME NOT NULL, 
	PRIMARY KEY (app_uid, session), 
	FOREIGN KEY(app_uid) REFERENCES apps (uid) ON DELETE CASCADE
);
INSERT INTO "stops" VALUES('de53664a1036dc69','"stopped"','2026-12-31 04:58:50.257961');
INSERT INTO "stops" VALUES('de53664a1036dc69','"not-begun"','2026-12-31 04:58:50.263244');
INSERT INTO "stops" VALUES('c4122f06b867fb72','null','2026-12-31 04:58:50.338546');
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
INSERT INTO "storms" VALUES('c4d5517c614bd832e61ddbbc79caa1b5','b686053480a99e30','2026-12-31 05:08:47.050203',1,'35428176608fad1c6c098e5d2fcf7c5f',0,NULL,'1970-01-01 00:00:00.000000');
INSERT INTO "storms" VALUES('a525fcb6d89193f07763bdec6817479c','b686053480a99e30','2026-12-31 05:08:47.075349',1,'5c228ea96c61b0988b935efd0a6e27b2',0,NULL,'1970-01-01 00:00:00.000000');
INSERT INTO "storms" VALUES('75da0f78fc44f627f86be06f4d8da0e8','eafc8a16024b93c0','2026-12-31 05:08:49.709564',3,'42a16e8cc794fb967122ba3a556cc153',1,'45f30a786e6676c35d1825b51b65c8f6','2026-12-31 04:59:49.688460');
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
INSERT INTO "tombstones" VALUES('erased:b35ccb818103d8c612f28161ad86dfec',1.79869312739114785197e+09);
INSERT INTO "tombstones" VALUES('erased:faa605bf5a2f08ec98d0ecb13cd0412b',1.7986931273930630684e+09);
INSERT INTO "tombstones" VALUES('erased:4d194c937c14a0b38723ad17a844ffc3',1.79869312748394036293e+09);
INSERT INTO "tombstones" VALUES('erased:ffbb5722917e412114effeb75339e723',1.79869312752326345446e+09);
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
INSERT INTO "trip_counts" VALUES(1,'2026-12-31','shop','spiral','search',0,1);
INSERT INTO "trip_counts" VALUES(1,'2026-12-31','shop','spiral','lookup',0,1);
INSERT INTO "trip_counts" VALUES(1,'2026-12-31','tenants','budget','',0,1);
INSERT INTO "trip_counts" VALUES(1,'2026-12-31','storming','spiral','search',0,3);
INSERT INTO "trip_counts" VALUES(1,'2026-12-31','sessions','budget','',0,1);
INSERT INTO "trip_counts" VALUES(1,'2026-12-31','sessions','spiral','search',0,1);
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
