SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE EXTENSION IF NOT EXISTS pg_trgm WITH SCHEMA public;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.accounts (
    id integer NOT NULL,
    name text NOT NULL,
    created_at timestamp with time zone NOT NULL
);
CREATE SEQUENCE public.accounts_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.accounts_id_seq OWNED BY public.accounts.id;
CREATE TABLE public.alembic_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.app_activity (
    app_uid text NOT NULL,
    subject text NOT NULL,
    last_at timestamp with time zone NOT NULL,
    times bigint DEFAULT '1'::bigint NOT NULL,
    longest_pause integer DEFAULT 0 NOT NULL
);
CREATE TABLE public.apps (
    uid text NOT NULL,
    account_id integer NOT NULL,
    app_id text NOT NULL,
    policy json NOT NULL,
    created_at timestamp with time zone NOT NULL
);
CREATE TABLE public.audit_entries (
    id bigint NOT NULL,
    account_id integer NOT NULL,
    at timestamp with time zone NOT NULL,
    actor text NOT NULL,
    actor_key_id text,
    action text NOT NULL,
    app_uid text,
    app_id text,
    kind text NOT NULL,
    name text,
    before json,
    after json
);
CREATE SEQUENCE public.audit_entries_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.audit_entries_id_seq OWNED BY public.audit_entries.id;
CREATE TABLE public.cap_marks (
    id text NOT NULL,
    app_uid text NOT NULL,
    ends_at timestamp with time zone NOT NULL,
    alerted_at_usd text,
    spent_at_usd text,
    notification_id text
);
CREATE TABLE public.channels (
    id text NOT NULL,
    app_uid text NOT NULL,
    kind text NOT NULL,
    name text NOT NULL,
    host text NOT NULL,
    key_id text NOT NULL,
    sealed text NOT NULL,
    created_at timestamp with time zone NOT NULL,
    disabled_at timestamp with time zone,
    free_at timestamp with time zone NOT NULL,
    lease text,
    failing_since timestamp with time zone,
    failure text,
    dead_since timestamp with time zone
);
CREATE TABLE public.customer_caps (
    app_uid text NOT NULL,
    customer_id text NOT NULL,
    daily_usd text,
    monthly_usd text,
    revision bigint NOT NULL
);
CREATE TABLE public.customer_caps_revision (
    revision bigint NOT NULL,
    erasures bigint DEFAULT '0'::bigint NOT NULL
);
CREATE TABLE public.deliveries (
    id text NOT NULL,
    channel_id text NOT NULL,
    event_id text,
    status text NOT NULL,
    attempts integer NOT NULL,
    created_at timestamp with time zone NOT NULL,
    last_attempt_at timestamp with time zone,
    next_attempt_at timestamp with time zone,
    status_code integer,
    detail text,
    notification_id text,
    resent_at timestamp with time zone
);
CREATE TABLE public.directory_revision (
    revision text NOT NULL
);
CREATE TABLE public.event_details (
    event_id text NOT NULL,
    evidence json NOT NULL,
    timeline json NOT NULL
);
CREATE TABLE public.events (
    id text NOT NULL,
    at timestamp with time zone NOT NULL,
    account_id integer NOT NULL,
    app_id text NOT NULL,
    session_id text NOT NULL,
    run_id text,
    decision_id text NOT NULL,
    reason text NOT NULL,
    tool_name text,
    worker text,
    shadow boolean NOT NULL,
    halt boolean NOT NULL,
    retryable boolean NOT NULL,
    detail text NOT NULL,
    search text NOT NULL,
    customer_id text,
    model text,
    flow text
);
CREATE TABLE public.folded_trips (
    event_id text NOT NULL,
    notification_id text NOT NULL
);
CREATE TABLE public.key_uses (
    key_id text NOT NULL,
    last_at timestamp with time zone NOT NULL
);
CREATE TABLE public.keys (
    id text NOT NULL,
    account_id integer NOT NULL,
    app_uid text,
    hash text NOT NULL,
    prefix text NOT NULL,
    name text NOT NULL,
    created_at timestamp with time zone NOT NULL,
    revoked_at timestamp with time zone,
    role text
);
CREATE TABLE public.logins (
    token_hash text NOT NULL,
    key_id text NOT NULL,
    expires_at timestamp with time zone NOT NULL
);
CREATE TABLE public.notifications (
    id text NOT NULL,
    app_uid text NOT NULL,
    type text NOT NULL,
    at timestamp with time zone NOT NULL,
    incident_id text NOT NULL,
    data json NOT NULL
);
CREATE TABLE public.rejections (
    id bigint NOT NULL,
    app_uid text NOT NULL,
    at timestamp with time zone NOT NULL,
    path text NOT NULL,
    status integer NOT NULL,
    code text NOT NULL,
    detail text NOT NULL,
    times bigint DEFAULT '1'::bigint NOT NULL,
    longest_pause integer DEFAULT 0 NOT NULL
);
CREATE SEQUENCE public.rejections_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.rejections_id_seq OWNED BY public.rejections.id;
CREATE TABLE public.runs (
    id text NOT NULL COLLATE pg_catalog."C",
    app_uid text NOT NULL,
    session_id text NOT NULL,
    run_id text,
    customer_id text,
    model text,
    flow text,
    last_tool text,
    state text NOT NULL,
    halted_by text,
    has_tripped boolean NOT NULL,
    calls bigint NOT NULL,
    cost_usd text NOT NULL,
    cost_order double precision NOT NULL,
    started_at double precision NOT NULL,
    last_at double precision NOT NULL,
    last_day integer NOT NULL,
    lot integer NOT NULL,
    peaks jsonb NOT NULL
);
CREATE TABLE public.spend (
    app_uid text NOT NULL,
    customer_id text NOT NULL COLLATE pg_catalog."C",
    day date NOT NULL,
    model text NOT NULL COLLATE pg_catalog."C",
    cost_dollars bigint NOT NULL,
    cost_picos bigint NOT NULL,
    fallback_dollars bigint NOT NULL,
    fallback_picos bigint NOT NULL,
    input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL
);
CREATE TABLE public.spend_ranks (
    app_uid text NOT NULL,
    customer_id text NOT NULL COLLATE pg_catalog."C",
    period text NOT NULL COLLATE pg_catalog."C",
    cost_dollars bigint NOT NULL,
    cost_picos bigint NOT NULL
);
CREATE TABLE public.spend_sources (
    source text NOT NULL,
    number bigint NOT NULL
);
CREATE TABLE public.spend_totals (
    app_uid text NOT NULL,
    day date NOT NULL,
    model text NOT NULL COLLATE pg_catalog."C",
    cost_dollars bigint NOT NULL,
    cost_picos bigint NOT NULL,
    fallback_dollars bigint NOT NULL,
    fallback_picos bigint NOT NULL,
    input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL
);
CREATE TABLE public.stops (
    app_uid text NOT NULL,
    session text NOT NULL,
    at timestamp with time zone NOT NULL
);
CREATE TABLE public.storms (
    id text NOT NULL,
    app_uid text NOT NULL,
    ends_at timestamp with time zone NOT NULL,
    size bigint NOT NULL,
    incident_id text,
    summaries integer NOT NULL,
    summary_id text,
    summary_due timestamp with time zone NOT NULL
);
CREATE TABLE public.submissions (
    id text NOT NULL,
    expires_at timestamp with time zone NOT NULL,
    sealed_answer bytea
);
CREATE TABLE public.tombstones (
    name text NOT NULL,
    at double precision NOT NULL
);
CREATE TABLE public.trip_counts (
    account_id integer NOT NULL,
    day date NOT NULL,
    app_id text NOT NULL,
    reason text NOT NULL,
    tool_name text NOT NULL,
    shadow boolean NOT NULL,
    trips bigint NOT NULL
);
ALTER TABLE ONLY public.accounts ALTER COLUMN id SET DEFAULT nextval('public.accounts_id_seq'::regclass);
ALTER TABLE ONLY public.audit_entries ALTER COLUMN id SET DEFAULT nextval('public.audit_entries_id_seq'::regclass);
ALTER TABLE ONLY public.rejections ALTER COLUMN id SET DEFAULT nextval('public.rejections_id_seq'::regclass);
INSERT INTO public.accounts VALUES (1, 'default', '2026-12-31 09:53:25.462006+00');
INSERT INTO public.alembic_version VALUES ('0014');
INSERT INTO public.apps VALUES ('3535ad56278e5b86', 1, 'demo', '{}', '2026-12-31 09:53:25.462006+00');
INSERT INTO public.apps VALUES ('2ef3e8f256641cd5', 1, 'shop', '{"spiral": {"ignore_tools": ["sk-proj-IgnoredKd8Wm3Tb6Yh1Rc5Lp9"]}, "budget": {"customer_daily_usd": "6", "prices": {"shop-model": {"input_mtok": "100", "output_mtok": "500"}, "sk-proj-ModelKd8Wm3Tb6Yh1Rc5Lp9": {"input_mtok": "100", "output_mtok": "500"}}}}', '2026-12-31 09:53:25.566853+00');
INSERT INTO public.audit_entries VALUES (1, 1, '2026-12-31 09:53:25.566853+00', 'First admin', '7a1cde2a3e1e', 'app.created', '2ef3e8f256641cd5', 'shop', 'app', NULL, 'null', '{"app_id": "shop"}');
INSERT INTO public.audit_entries VALUES (2, 1, '2026-12-31 09:53:25.619817+00', 'First admin', '7a1cde2a3e1e', 'policy.changed', '2ef3e8f256641cd5', 'shop', 'app', NULL, '{}', '{"spiral": {"ignore_tools": ["sk-proj-IgnoredKd8Wm3Tb6Yh1Rc5Lp9"]}, "budget": {"customer_daily_usd": "6", "prices": {"shop-model": {"input_mtok": "100", "output_mtok": "500"}, "sk-proj-ModelKd8Wm3Tb6Yh1Rc5Lp9": {"input_mtok": "100", "output_mtok": "500"}}}}');
INSERT INTO public.audit_entries VALUES (3, 1, '2026-12-31 09:53:25.648118+00', 'First admin', '7a1cde2a3e1e', 'key.created', '2ef3e8f256641cd5', 'shop', 'key', '211cfd149590', 'null', '{"name": ""}');
INSERT INTO public.audit_entries VALUES (4, 1, '2026-12-31 09:53:25.675658+00', 'First admin', '7a1cde2a3e1e', 'channel.created', '2ef3e8f256641cd5', 'shop', 'channel', '138f238c776973a8', 'null', '{"kind": "webhook", "name": ""}');
INSERT INTO public.audit_entries VALUES (5, 1, '2026-12-31 09:53:25.695302+00', 'First admin', '7a1cde2a3e1e', 'customer.caps_changed', '2ef3e8f256641cd5', 'shop', 'customer', 'sk-proj-AnnKd8Wm3Tb6Yh1Rc5Lp9', '{"daily_usd": null, "monthly_usd": null}', '{"daily_usd": "10", "monthly_usd": null}');
INSERT INTO public.audit_entries VALUES (6, 1, '2026-12-31 09:53:25.87661+00', 'First admin', '7a1cde2a3e1e', 'channel.removed', '2ef3e8f256641cd5', 'shop', 'channel', '138f238c776973a8', '{"kind": "webhook", "name": ""}', 'null');
INSERT INTO public.audit_entries VALUES (7, 1, '2026-12-31 09:53:25.934682+00', 'First admin', '7a1cde2a3e1e', 'session.stopped', '2ef3e8f256641cd5', 'shop', 'session', 'sk-proj-StoppedKd8Wm3Tb6Yh1Rc5Lp9', '{"stopped": false}', '{"stopped": true}');
INSERT INTO public.audit_entries VALUES (8, 1, '2026-12-31 09:53:25.998883+00', 'First admin', '7a1cde2a3e1e', 'session.reset', '2ef3e8f256641cd5', 'shop', 'session', 'room', '{"stopped": false, "halted_runs": 0, "spent_usd": "1", "budget_usd": "10"}', '{"stopped": false}');
INSERT INTO public.cap_marks VALUES ('7999948445484faf2423af0a528a98d6', '2ef3e8f256641cd5', '2027-01-01 00:00:00+00', '8', NULL, 'bd3e35956e84e32bb3760799336739a2');
INSERT INTO public.customer_caps VALUES ('2ef3e8f256641cd5', 'sk-proj-AnnKd8Wm3Tb6Yh1Rc5Lp9', '10', NULL, 1);
INSERT INTO public.customer_caps_revision VALUES (1, 0);
INSERT INTO public.directory_revision VALUES ('01798710805936672033-fb472ad9');
INSERT INTO public.event_details VALUES ('28132c838e767b5695437fb0706fe496', '{"pattern": "identical_calls", "calls": [{"number": 1, "tool": "sk-proj-ToolKd8Wm3Tb6Yh1Rc5Lp9", "similarity": 1.0}, {"number": 2, "tool": "sk-proj-ToolKd8Wm3Tb6Yh1Rc5Lp9", "similarity": 1.0}, {"number": 3, "tool": "sk-proj-ToolKd8Wm3Tb6Yh1Rc5Lp9", "similarity": 1.0}], "count": 3}', '[{"at": 1798710805.898, "decision_id": "a398e6904dc85fcd3da258b5", "allowed": true, "run_id": "sk-proj-RunKd8Wm3Tb6Yh1Rc5Lp9", "calls": [{"number": 1, "tool": "sk-proj-ToolKd8Wm3Tb6Yh1Rc5Lp9", "digest": "f641fdb0bb", "preview": "terms"}], "warned": ["budget"], "opens_run": true}, {"at": 1798710805.903, "decision_id": "4d72ca0b6e94be26d4e3d86f", "allowed": true, "run_id": "sk-proj-RunKd8Wm3Tb6Yh1Rc5Lp9", "calls": [{"number": 2, "tool": "sk-proj-ToolKd8Wm3Tb6Yh1Rc5Lp9", "digest": "f641fdb0bb", "preview": "terms"}], "warned": ["spiral", "budget"], "figures": {"spiral": {"similarity": 1.0}}}, {"at": 1798710805.908, "decision_id": "07db7963a4a15b19f98cc1f6", "allowed": false, "run_id": "sk-proj-RunKd8Wm3Tb6Yh1Rc5Lp9", "reason": "spiral", "calls": [{"number": 3, "tool": "sk-proj-ToolKd8Wm3Tb6Yh1Rc5Lp9", "digest": "f641fdb0bb", "preview": "terms"}], "warned": ["budget"], "figures": {"spiral": {"similarity": 1.0}}}]');
INSERT INTO public.event_details VALUES ('b9acc336fef67660c0b79e92d1e8d316', '{"pattern": "identical_calls", "calls": [{"number": 1, "tool": "search", "similarity": 1.0}, {"number": 2, "tool": "search", "similarity": 1.0}, {"number": 3, "tool": "search", "similarity": 1.0}], "count": 3}', '[{"at": 1798710805.979, "decision_id": "0edb1772bfb0e63d437df6b8", "allowed": true, "run_id": "of-firstcomer", "cost_usd": "1", "figures": {"budget": {"spent_usd": "1", "tokens": 120}}, "opens_run": true}, {"at": 1798710805.983, "decision_id": "b16d6d94cee668c09ef36330", "allowed": true, "run_id": "of-firstcomer", "calls": [{"number": 1, "tool": "search", "digest": "2d708bb54a", "preview": "orders of firstcomer"}], "figures": {"budget": {"spent_usd": "1", "tokens": 120}}}, {"at": 1798710805.985, "decision_id": "4d5387f3e45c739151d8d560", "allowed": true, "run_id": "of-firstcomer", "calls": [{"number": 2, "tool": "search", "digest": "2d708bb54a", "preview": "orders of firstcomer"}], "warned": ["spiral"], "figures": {"spiral": {"similarity": 1.0}, "budget": {"spent_usd": "1", "tokens": 120}}}, {"at": 1798710805.99, "decision_id": "6cfa3635c35eeffa48f69b57", "allowed": false, "run_id": "of-firstcomer", "reason": "spiral", "calls": [{"number": 3, "tool": "search", "digest": "2d708bb54a", "preview": "orders of firstcomer"}], "figures": {"spiral": {"similarity": 1.0}, "budget": {"spent_usd": "1", "tokens": 120}}}]');
INSERT INTO public.event_details VALUES ('108d12e130978b7c5f93ebadeb863df3', '{"pattern": "identical_calls", "calls": [{"number": 1, "tool": "search", "similarity": 1.0}, {"number": 2, "tool": "search", "similarity": 1.0}, {"number": 3, "tool": "search", "similarity": 1.0}], "count": 3}', '[{"at": 1798710806.01, "decision_id": "94ebe5efa7fdf3135b9b34fa", "allowed": true, "run_id": "of-secondcomer", "cost_usd": "1", "figures": {"budget": {"spent_usd": "1", "tokens": 120}}, "opens_run": true}, {"at": 1798710806.013, "decision_id": "df04ab5f3d5860076fd77f5b", "allowed": true, "run_id": "of-secondcomer", "calls": [{"number": 1, "tool": "search", "digest": "04a8c82c62", "preview": "orders of secondcomer"}], "figures": {"budget": {"spent_usd": "1", "tokens": 120}}}, {"at": 1798710806.016, "decision_id": "7b8ecceb401f6e8b49fec75a", "allowed": true, "run_id": "of-secondcomer", "calls": [{"number": 2, "tool": "search", "digest": "04a8c82c62", "preview": "orders of secondcomer"}], "warned": ["spiral"], "figures": {"spiral": {"similarity": 1.0}, "budget": {"spent_usd": "1", "tokens": 120}}}, {"at": 1798710806.023, "decision_id": "445d5a2823c16476f5659004", "allowed": false, "run_id": "of-secondcomer", "reason": "spiral", "calls": [{"number": 3, "tool": "search", "digest": "04a8c82c62", "preview": "orders of secondcomer"}], "figures": {"spiral": {"similarity": 1.0}, "budget": {"spent_usd": "1", "tokens": 120}}}]');
INSERT INTO public.events VALUES ('28132c838e767b5695437fb0706fe496', '2026-12-31 09:53:25.908081+00', 1, 'shop', 'sk-proj-HaltedKd8Wm3Tb6Yh1Rc5Lp9', 'sk-proj-RunKd8Wm3Tb6Yh1Rc5Lp9', '07db7963a4a15b19f98cc1f6', 'spiral', 'sk-proj-ToolKd8Wm3Tb6Yh1Rc5Lp9', NULL, false, true, false, 'This is call 3 in a row to "sk-proj-ToolKd8Wm3Tb6Yh1Rc5Lp9" with the same arguments (after calls 1 and 2). Do not retry. Use the result you already have, or take a different approach.', '28132c838e767b5695437fb0706fe496
07db7963a4a15b19f98cc1f6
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
terms', 'sk-proj-AnnKd8Wm3Tb6Yh1Rc5Lp9', NULL, 'sk-proj-FlowKd8Wm3Tb6Yh1Rc5Lp9');
INSERT INTO public.events VALUES ('b9acc336fef67660c0b79e92d1e8d316', '2026-12-31 09:53:25.990686+00', 1, 'shop', 'room', 'of-firstcomer', '6cfa3635c35eeffa48f69b57', 'spiral', 'search', NULL, false, false, false, 'This is call 3 in a row to "search" with the same arguments (after calls 1 and 2). Do not retry. Use the result you already have, or take a different approach.', 'b9acc336fef67660c0b79e92d1e8d316
6cfa3635c35eeffa48f69b57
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
orders of firstcomer', 'firstcomer', 'shop-model', NULL);
INSERT INTO public.events VALUES ('108d12e130978b7c5f93ebadeb863df3', '2026-12-31 09:53:26.023065+00', 1, 'shop', 'room', 'of-secondcomer', '445d5a2823c16476f5659004', 'spiral', 'search', NULL, false, false, false, 'This is call 3 in a row to "search" with the same arguments (after calls 1 and 2). Do not retry. Use the result you already have, or take a different approach.', '108d12e130978b7c5f93ebadeb863df3
445d5a2823c16476f5659004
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
orders of secondcomer', 'secondcomer', 'shop-model', NULL);
INSERT INTO public.keys VALUES ('f9cd5f4e2753', 1, '3535ad56278e5b86', '0fad43d8d930a61918becd3641d901e78cd44eacb1b8abbea6c3ddeea16d0ae6', 'rg_7b309d9', '', '2026-12-31 09:53:25.462006+00', NULL, NULL);
INSERT INTO public.keys VALUES ('7a1cde2a3e1e', 1, NULL, '54edb252be98ce4c06dd5f384eea23c5205c3c26253c135fa5609e70463d23a5', 'rga_339f32', 'First admin', '2026-12-31 09:53:25.462006+00', NULL, 'admin');
INSERT INTO public.keys VALUES ('211cfd149590', 1, '2ef3e8f256641cd5', '4b6078b8044c5ebb7598f22d711dc366f0e384ef8bc9d5365d475353592c3c2b', 'rg_d3afd11', '', '2026-12-31 09:53:25.648118+00', NULL, NULL);
INSERT INTO public.notifications VALUES ('bd3e35956e84e32bb3760799336739a2', '2ef3e8f256641cd5', 'cap.warning', '2026-12-31 09:53:25.733494+00', 'bd3e35956e84e32bb3760799336739a2', '{"customer_id": "sk-proj-AnnKd8Wm3Tb6Yh1Rc5Lp9", "period": "day", "began": "2026-12-31", "resets_at": "2027-01-01T00:00:00Z", "spent_usd": "8", "cap_usd": "10"}');
INSERT INTO public.runs VALUES ('872ff401a8567b12a79adb7b:0', '2ef3e8f256641cd5', 'sk-proj-WorkingKd8Wm3Tb6Yh1Rc5Lp9', NULL, 'sk-proj-AnnKd8Wm3Tb6Yh1Rc5Lp9', 'sk-proj-ModelKd8Wm3Tb6Yh1Rc5Lp9', 'sk-proj-FlowKd8Wm3Tb6Yh1Rc5Lp9', NULL, 'live', NULL, false, 0, '8.5', 8.5, 1798710805.717815, 1798710805.8933513, 20818, 1451541181, '{"budget.spent_usd": 8.5, "budget.needed_usd": 8.75}');
INSERT INTO public.runs VALUES ('a398e6904dc85fcd3da258b5:10905587129469472059', '2ef3e8f256641cd5', 'sk-proj-HaltedKd8Wm3Tb6Yh1Rc5Lp9', 'sk-proj-RunKd8Wm3Tb6Yh1Rc5Lp9', 'sk-proj-AnnKd8Wm3Tb6Yh1Rc5Lp9', NULL, 'sk-proj-FlowKd8Wm3Tb6Yh1Rc5Lp9', 'sk-proj-ToolKd8Wm3Tb6Yh1Rc5Lp9', 'halted', 'spiral', true, 2, '0', 0, 1798710805.8984914, 1798710805.9203565, 20818, 1708740095, '{"budget.calls": 3.0, "spiral.refused_when_eager": 1.0, "spiral.refused_when_balanced": 1.0, "spiral.refused_when_cautious": 1.0}');
INSERT INTO public.runs VALUES ('94ebe5efa7fdf3135b9b34fa:1866570798820831707', '2ef3e8f256641cd5', 'room', 'of-secondcomer', 'secondcomer', 'shop-model', NULL, 'search', 'live', NULL, true, 2, '1', 1, 1798710806.0100522, 1798710806.0230649, 20818, 114640284, '{"budget.calls": 3.0, "budget.tokens": 120.0, "budget.spent_usd": 1.0, "spiral.refused_when_eager": 1.0, "spiral.refused_when_balanced": 1.0, "spiral.refused_when_cautious": 1.0}');
INSERT INTO public.runs VALUES ('0edb1772bfb0e63d437df6b8:5876919785963857505', '2ef3e8f256641cd5', 'room', 'of-firstcomer', 'firstcomer', 'shop-model', NULL, 'search', 'live', NULL, true, 2, '1', 1, 1798710805.9799721, 1798710805.990686, 20818, 925647669, '{"budget.calls": 3.0, "budget.tokens": 120.0, "budget.spent_usd": 1.0, "spiral.refused_when_eager": 1.0, "spiral.refused_when_balanced": 1.0, "spiral.refused_when_cautious": 1.0}');
INSERT INTO public.runs VALUES ('f2195000512ba68c4208413f:0', '2ef3e8f256641cd5', 'room', NULL, 'secondcomer', 'shop-model', NULL, 'search', 'live', NULL, false, 1, '0.5', 0.5, 1798710806.0348086, 1798710806.0348086, 20818, 1258334130, '{"budget.calls": 1.0, "budget.tokens": 240.0, "budget.spent_usd": 1.5}');
INSERT INTO public.runs VALUES ('e57aa4bab47d8389500a7125:11145767197444889304', '2ef3e8f256641cd5', 'owing', '6633b7b1d878', 'sk-proj-OwingKd8Wm3Tb6Yh1Rc5Lp9', 'shop-model', NULL, NULL, 'live', NULL, false, 0, '0.0006', 0.0006, 1798710805.961306, 1798710805.9686298, 20818, 682087849, '{"budget.needed_usd": 0.0006, "context.advisory_tokens": 6.0}');
INSERT INTO public.spend VALUES ('2ef3e8f256641cd5', 'sk-proj-AnnKd8Wm3Tb6Yh1Rc5Lp9', '2026-12-31', 'sk-proj-ModelKd8Wm3Tb6Yh1Rc5Lp9', 8, 0, 0, 0, 0, 0);
INSERT INTO public.spend VALUES ('2ef3e8f256641cd5', 'sk-proj-AnnKd8Wm3Tb6Yh1Rc5Lp9', '2026-12-31', '', 0, 500000000000, 0, 0, 0, 0);
INSERT INTO public.spend VALUES ('2ef3e8f256641cd5', 'secondcomer', '2026-12-31', 'shop-model', 1, 500000000000, 0, 0, 200, 40);
INSERT INTO public.spend VALUES ('2ef3e8f256641cd5', 'firstcomer', '2026-12-31', 'shop-model', 1, 0, 0, 0, 100, 20);
INSERT INTO public.spend VALUES ('2ef3e8f256641cd5', 'sk-proj-OwingKd8Wm3Tb6Yh1Rc5Lp9', '2026-12-31', 'shop-model', 0, 600000000, 0, 0, 6, 0);
INSERT INTO public.spend_ranks VALUES ('2ef3e8f256641cd5', 'sk-proj-AnnKd8Wm3Tb6Yh1Rc5Lp9', '2026-12-31', 8, 500000000000);
INSERT INTO public.spend_ranks VALUES ('2ef3e8f256641cd5', 'sk-proj-AnnKd8Wm3Tb6Yh1Rc5Lp9', '2026-12', 8, 500000000000);
INSERT INTO public.spend_ranks VALUES ('2ef3e8f256641cd5', 'sk-proj-AnnKd8Wm3Tb6Yh1Rc5Lp9', '', 8, 500000000000);
INSERT INTO public.spend_ranks VALUES ('2ef3e8f256641cd5', 'secondcomer', '2026-12-31', 1, 500000000000);
INSERT INTO public.spend_ranks VALUES ('2ef3e8f256641cd5', 'secondcomer', '2026-12', 1, 500000000000);
INSERT INTO public.spend_ranks VALUES ('2ef3e8f256641cd5', 'secondcomer', '', 1, 500000000000);
INSERT INTO public.spend_ranks VALUES ('2ef3e8f256641cd5', 'firstcomer', '2026-12-31', 1, 0);
INSERT INTO public.spend_ranks VALUES ('2ef3e8f256641cd5', 'firstcomer', '2026-12', 1, 0);
INSERT INTO public.spend_ranks VALUES ('2ef3e8f256641cd5', 'firstcomer', '', 1, 0);
INSERT INTO public.spend_ranks VALUES ('2ef3e8f256641cd5', 'sk-proj-OwingKd8Wm3Tb6Yh1Rc5Lp9', '2026-12-31', 0, 600000000);
INSERT INTO public.spend_ranks VALUES ('2ef3e8f256641cd5', 'sk-proj-OwingKd8Wm3Tb6Yh1Rc5Lp9', '2026-12', 0, 600000000);
INSERT INTO public.spend_ranks VALUES ('2ef3e8f256641cd5', 'sk-proj-OwingKd8Wm3Tb6Yh1Rc5Lp9', '', 0, 600000000);
INSERT INTO public.spend_sources VALUES ('20-24ce1f41a0923e63', 1798710806065716);
INSERT INTO public.spend_sources VALUES ('43-06d5f73e22c0375b', 1798710806065784);
INSERT INTO public.spend_sources VALUES ('48-16c41510bd7f4a48', 1798710806065813);
INSERT INTO public.spend_sources VALUES ('54-2fff68d4583c6351', 1798710806065835);
INSERT INTO public.spend_totals VALUES ('2ef3e8f256641cd5', '2026-12-31', 'sk-proj-ModelKd8Wm3Tb6Yh1Rc5Lp9', 8, 0, 0, 0, 0, 0);
INSERT INTO public.spend_totals VALUES ('2ef3e8f256641cd5', '2026-12-31', '', 0, 500000000000, 0, 0, 0, 0);
INSERT INTO public.spend_totals VALUES ('2ef3e8f256641cd5', '2026-12-31', 'shop-model', 2, 500600000000, 0, 0, 306, 60);
INSERT INTO public.stops VALUES ('2ef3e8f256641cd5', '"sk-proj-StoppedKd8Wm3Tb6Yh1Rc5Lp9"', '2026-12-31 09:53:25.934682+00');
INSERT INTO public.storms VALUES ('89cce0cd246ca72bd40dd9e5572ec8de', '2ef3e8f256641cd5', '2026-12-31 10:03:25.733494+00', 1, NULL, 0, NULL, '1970-01-01 00:00:00+00');
INSERT INTO public.trip_counts VALUES (1, '2026-12-31', 'shop', 'spiral', 'sk-proj-ToolKd8Wm3Tb6Yh1Rc5Lp9', false, 1);
INSERT INTO public.trip_counts VALUES (1, '2026-12-31', 'shop', 'spiral', 'search', false, 2);
SELECT pg_catalog.setval('public.accounts_id_seq', 1, true);
SELECT pg_catalog.setval('public.audit_entries_id_seq', 8, true);
SELECT pg_catalog.setval('public.rejections_id_seq', 1, false);
ALTER TABLE ONLY public.accounts
    ADD CONSTRAINT accounts_name_key UNIQUE (name);
ALTER TABLE ONLY public.accounts
    ADD CONSTRAINT accounts_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.alembic_version
    ADD CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.app_activity
    ADD CONSTRAINT app_activity_pkey PRIMARY KEY (app_uid, subject);
ALTER TABLE ONLY public.apps
    ADD CONSTRAINT apps_one_name UNIQUE (account_id, app_id);
ALTER TABLE ONLY public.apps
    ADD CONSTRAINT apps_pkey PRIMARY KEY (uid);
ALTER TABLE ONLY public.audit_entries
    ADD CONSTRAINT audit_entries_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.cap_marks
    ADD CONSTRAINT cap_marks_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.channels
    ADD CONSTRAINT channels_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.customer_caps
    ADD CONSTRAINT customer_caps_pkey PRIMARY KEY (app_uid, customer_id);
ALTER TABLE ONLY public.customer_caps_revision
    ADD CONSTRAINT customer_caps_revision_pkey PRIMARY KEY (revision);
ALTER TABLE ONLY public.deliveries
    ADD CONSTRAINT deliveries_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.directory_revision
    ADD CONSTRAINT directory_revision_pkey PRIMARY KEY (revision);
ALTER TABLE ONLY public.event_details
    ADD CONSTRAINT event_details_pkey PRIMARY KEY (event_id);
ALTER TABLE ONLY public.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.folded_trips
    ADD CONSTRAINT folded_trips_pkey PRIMARY KEY (event_id);
ALTER TABLE ONLY public.key_uses
    ADD CONSTRAINT key_uses_pkey PRIMARY KEY (key_id);
ALTER TABLE ONLY public.keys
    ADD CONSTRAINT keys_hash_key UNIQUE (hash);
ALTER TABLE ONLY public.keys
    ADD CONSTRAINT keys_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.logins
    ADD CONSTRAINT logins_pkey PRIMARY KEY (token_hash);
ALTER TABLE ONLY public.notifications
    ADD CONSTRAINT notifications_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.rejections
    ADD CONSTRAINT rejections_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.runs
    ADD CONSTRAINT runs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.spend
    ADD CONSTRAINT spend_pkey PRIMARY KEY (app_uid, customer_id, day, model);
ALTER TABLE ONLY public.spend_ranks
    ADD CONSTRAINT spend_ranks_pkey PRIMARY KEY (app_uid, customer_id, period);
ALTER TABLE ONLY public.spend_sources
    ADD CONSTRAINT spend_sources_pkey PRIMARY KEY (source);
ALTER TABLE ONLY public.spend_totals
    ADD CONSTRAINT spend_totals_pkey PRIMARY KEY (app_uid, day, model);
ALTER TABLE ONLY public.stops
    ADD CONSTRAINT stops_pkey PRIMARY KEY (app_uid, session);
ALTER TABLE ONLY public.storms
    ADD CONSTRAINT storms_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.submissions
    ADD CONSTRAINT submissions_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.tombstones
    ADD CONSTRAINT tombstones_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.trip_counts
    ADD CONSTRAINT trip_counts_pkey PRIMARY KEY (account_id, day, app_id, reason, tool_name, shadow);
CREATE INDEX audit_by_account ON public.audit_entries USING btree (account_id, at, id);
CREATE INDEX audit_by_app ON public.audit_entries USING btree (app_uid, action, at, id);
CREATE INDEX audit_by_time ON public.audit_entries USING btree (at);
CREATE INDEX cap_marks_by_end ON public.cap_marks USING btree (ends_at);
CREATE INDEX channels_by_app ON public.channels USING btree (app_uid);
CREATE INDEX customer_caps_by_revision ON public.customer_caps USING btree (revision);
CREATE INDEX deliveries_by_channel ON public.deliveries USING btree (channel_id, created_at, id);
CREATE INDEX deliveries_by_event ON public.deliveries USING btree (event_id);
CREATE INDEX deliveries_by_notification ON public.deliveries USING btree (notification_id);
CREATE INDEX deliveries_pending ON public.deliveries USING btree (channel_id, next_attempt_at) WHERE (next_attempt_at IS NOT NULL);
CREATE INDEX events_by_account ON public.events USING btree (account_id, at, id);
CREATE INDEX events_by_app ON public.events USING btree (account_id, app_id, at, id);
CREATE INDEX events_by_customer ON public.events USING btree (account_id, customer_id, at, id);
CREATE INDEX events_by_model ON public.events USING btree (account_id, model, at, id);
CREATE INDEX events_by_reason ON public.events USING btree (account_id, reason, at, id);
CREATE INDEX events_by_session ON public.events USING btree (account_id, session_id, at, id);
CREATE INDEX events_by_time ON public.events USING btree (at);
CREATE INDEX events_by_tool ON public.events USING btree (account_id, tool_name, at, id);
CREATE INDEX events_search ON public.events USING gin (search public.gin_trgm_ops);
CREATE INDEX notifications_by_time ON public.notifications USING btree (at);
CREATE INDEX rejections_by_app ON public.rejections USING btree (app_uid, id);
CREATE INDEX runs_by_activity ON public.runs USING btree (state, last_at);
CREATE INDEX runs_by_cost ON public.runs USING btree (app_uid, state, cost_order, id);
CREATE INDEX runs_by_customer ON public.runs USING btree (app_uid, customer_id, state, started_at) WHERE (customer_id IS NOT NULL);
CREATE INDEX runs_by_lot ON public.runs USING btree (app_uid, last_day, lot);
CREATE INDEX runs_by_session ON public.runs USING btree (app_uid, session_id, state, started_at);
CREATE INDEX runs_by_start ON public.runs USING btree (app_uid, state, started_at, id);
CREATE INDEX spend_by_day ON public.spend USING btree (app_uid, day);
CREATE INDEX spend_ranks_by_cost ON public.spend_ranks USING btree (app_uid, period, cost_dollars DESC, cost_picos DESC, customer_id);
CREATE INDEX spend_refunds ON public.spend USING btree (app_uid) WHERE (cost_dollars < 0);
ALTER TABLE ONLY public.app_activity
    ADD CONSTRAINT app_activity_app_uid_fkey FOREIGN KEY (app_uid) REFERENCES public.apps(uid);
ALTER TABLE ONLY public.apps
    ADD CONSTRAINT apps_account_id_fkey FOREIGN KEY (account_id) REFERENCES public.accounts(id);
ALTER TABLE ONLY public.audit_entries
    ADD CONSTRAINT audit_entries_account_id_fkey FOREIGN KEY (account_id) REFERENCES public.accounts(id);
ALTER TABLE ONLY public.cap_marks
    ADD CONSTRAINT cap_marks_app_uid_fkey FOREIGN KEY (app_uid) REFERENCES public.apps(uid) ON DELETE CASCADE;
ALTER TABLE ONLY public.channels
    ADD CONSTRAINT channels_app_uid_fkey FOREIGN KEY (app_uid) REFERENCES public.apps(uid);
ALTER TABLE ONLY public.customer_caps
    ADD CONSTRAINT customer_caps_app_uid_fkey FOREIGN KEY (app_uid) REFERENCES public.apps(uid);
ALTER TABLE ONLY public.deliveries
    ADD CONSTRAINT deliveries_channel_id_fkey FOREIGN KEY (channel_id) REFERENCES public.channels(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.deliveries
    ADD CONSTRAINT deliveries_event_id_fkey FOREIGN KEY (event_id) REFERENCES public.events(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.deliveries
    ADD CONSTRAINT deliveries_notification FOREIGN KEY (notification_id) REFERENCES public.notifications(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.event_details
    ADD CONSTRAINT event_details_event_id_fkey FOREIGN KEY (event_id) REFERENCES public.events(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.folded_trips
    ADD CONSTRAINT folded_trips_event_id_fkey FOREIGN KEY (event_id) REFERENCES public.events(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.key_uses
    ADD CONSTRAINT key_uses_key_id_fkey FOREIGN KEY (key_id) REFERENCES public.keys(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.keys
    ADD CONSTRAINT keys_account_id_fkey FOREIGN KEY (account_id) REFERENCES public.accounts(id);
ALTER TABLE ONLY public.keys
    ADD CONSTRAINT keys_app_uid_fkey FOREIGN KEY (app_uid) REFERENCES public.apps(uid);
ALTER TABLE ONLY public.logins
    ADD CONSTRAINT logins_key_id_fkey FOREIGN KEY (key_id) REFERENCES public.keys(id);
ALTER TABLE ONLY public.notifications
    ADD CONSTRAINT notifications_app_uid_fkey FOREIGN KEY (app_uid) REFERENCES public.apps(uid) ON DELETE CASCADE;
ALTER TABLE ONLY public.rejections
    ADD CONSTRAINT rejections_app_uid_fkey FOREIGN KEY (app_uid) REFERENCES public.apps(uid);
ALTER TABLE ONLY public.runs
    ADD CONSTRAINT runs_app_uid_fkey FOREIGN KEY (app_uid) REFERENCES public.apps(uid) ON DELETE CASCADE;
ALTER TABLE ONLY public.spend
    ADD CONSTRAINT spend_app_uid_fkey FOREIGN KEY (app_uid) REFERENCES public.apps(uid) ON DELETE CASCADE;
ALTER TABLE ONLY public.spend_ranks
    ADD CONSTRAINT spend_ranks_app_uid_fkey FOREIGN KEY (app_uid) REFERENCES public.apps(uid) ON DELETE CASCADE;
ALTER TABLE ONLY public.spend_totals
    ADD CONSTRAINT spend_totals_app_uid_fkey FOREIGN KEY (app_uid) REFERENCES public.apps(uid) ON DELETE CASCADE;
ALTER TABLE ONLY public.stops
    ADD CONSTRAINT stops_app_uid_fkey FOREIGN KEY (app_uid) REFERENCES public.apps(uid) ON DELETE CASCADE;
ALTER TABLE ONLY public.storms
    ADD CONSTRAINT storms_app_uid_fkey FOREIGN KEY (app_uid) REFERENCES public.apps(uid) ON DELETE CASCADE;
