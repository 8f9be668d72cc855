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
INSERT INTO public.accounts VALUES (1, 'default', '2026-12-30 04:58:54.966586+00');
INSERT INTO public.alembic_version VALUES ('0014');
INSERT INTO public.app_activity VALUES ('153c43808ed60cba', '', '2026-12-31 04:58:58.354655+00', 1, 0);
INSERT INTO public.app_activity VALUES ('153c43808ed60cba', 'budget', '2026-12-31 04:58:58.354655+00', 1, 0);
INSERT INTO public.app_activity VALUES ('153c43808ed60cba', 'sent:anything', '2026-12-31 04:58:58.354655+00', 1, 0);
INSERT INTO public.app_activity VALUES ('153c43808ed60cba', 'usage', '2026-12-31 04:58:58.354655+00', 1, 0);
INSERT INTO public.app_activity VALUES ('4cd6a1021a37682a', '', '2026-12-31 04:58:58.386917+00', 1, 0);
INSERT INTO public.app_activity VALUES ('4cd6a1021a37682a', 'budget', '2026-12-31 04:58:58.386917+00', 1, 0);
INSERT INTO public.app_activity VALUES ('4cd6a1021a37682a', 'context', '2026-12-31 04:58:58.386917+00', 1, 0);
INSERT INTO public.app_activity VALUES ('4cd6a1021a37682a', 'sent:anything', '2026-12-31 04:58:58.386917+00', 1, 0);
INSERT INTO public.app_activity VALUES ('4cd6a1021a37682a', 'usage', '2026-12-31 04:58:58.386917+00', 1, 0);
INSERT INTO public.app_activity VALUES ('6c4b2ba311c152c5', '', '2026-12-31 04:58:58.287899+00', 1, 0);
INSERT INTO public.app_activity VALUES ('6c4b2ba311c152c5', 'budget', '2026-12-31 04:58:58.287899+00', 1, 0);
INSERT INTO public.app_activity VALUES ('6c4b2ba311c152c5', 'sent:anything', '2026-12-31 04:58:58.287899+00', 1, 0);
INSERT INTO public.app_activity VALUES ('6c4b2ba311c152c5', 'usage', '2026-12-31 04:58:58.14314+00', 1, 0);
INSERT INTO public.app_activity VALUES ('74286abbb368c4df', '', '2026-12-31 04:58:58.47211+00', 1, 0);
INSERT INTO public.app_activity VALUES ('74286abbb368c4df', 'budget', '2026-12-31 04:58:58.47211+00', 1, 0);
INSERT INTO public.app_activity VALUES ('74286abbb368c4df', 'context', '2026-12-31 04:58:58.47211+00', 1, 0);
INSERT INTO public.app_activity VALUES ('74286abbb368c4df', 'sent:anything', '2026-12-31 04:58:58.47211+00', 1, 0);
INSERT INTO public.app_activity VALUES ('74286abbb368c4df', 'sent:calls', '2026-12-31 04:58:58.466741+00', 1, 0);
INSERT INTO public.app_activity VALUES ('74286abbb368c4df', 'spiral', '2026-12-31 04:58:58.47211+00', 1, 0);
INSERT INTO public.app_activity VALUES ('74286abbb368c4df', 'usage', '2026-12-31 04:58:58.47211+00', 1, 0);
INSERT INTO public.app_activity VALUES ('8179c34ee2be4faf', '', '2026-12-31 04:58:58.375881+00', 1, 0);
INSERT INTO public.app_activity VALUES ('8179c34ee2be4faf', 'budget', '2026-12-31 04:58:58.375881+00', 1, 0);
INSERT INTO public.app_activity VALUES ('8179c34ee2be4faf', 'sent:anything', '2026-12-31 04:58:58.375881+00', 1, 0);
INSERT INTO public.app_activity VALUES ('8179c34ee2be4faf', 'usage', '2026-12-31 04:58:58.375881+00', 1, 0);
INSERT INTO public.app_activity VALUES ('b1f8f8a9059bf700', '', '2026-12-31 04:58:58.349934+00', 1, 0);
INSERT INTO public.app_activity VALUES ('b1f8f8a9059bf700', 'budget', '2026-12-31 04:58:58.349934+00', 1, 0);
INSERT INTO public.app_activity VALUES ('b1f8f8a9059bf700', 'fallback:unpriced-model', '2026-12-31 04:58:58.345066+00', 1, 0);
INSERT INTO public.app_activity VALUES ('b1f8f8a9059bf700', 'sent:anything', '2026-12-31 04:58:58.349934+00', 1, 0);
INSERT INTO public.app_activity VALUES ('b1f8f8a9059bf700', 'usage', '2026-12-31 04:58:58.349934+00', 1, 0);
INSERT INTO public.app_activity VALUES ('bd569fe394d2e279', '', '2026-12-31 04:58:58.290507+00', 1, 0);
INSERT INTO public.app_activity VALUES ('bd569fe394d2e279', 'budget', '2026-12-31 04:58:58.290507+00', 1, 0);
INSERT INTO public.app_activity VALUES ('bd569fe394d2e279', 'context', '2026-12-31 04:58:58.290507+00', 1, 0);
INSERT INTO public.app_activity VALUES ('bd569fe394d2e279', 'delegation', '2026-12-31 04:58:58.290507+00', 1, 0);
INSERT INTO public.app_activity VALUES ('bd569fe394d2e279', 'sent:anything', '2026-12-31 04:58:58.290507+00', 1, 0);
INSERT INTO public.app_activity VALUES ('bd569fe394d2e279', 'sent:calls', '2026-12-31 04:58:58.290507+00', 1, 0);
INSERT INTO public.app_activity VALUES ('bd569fe394d2e279', 'sent:results', '2026-12-31 04:58:58.173617+00', 1, 0);
INSERT INTO public.app_activity VALUES ('bd569fe394d2e279', 'spiral', '2026-12-31 04:58:58.290507+00', 1, 0);
INSERT INTO public.app_activity VALUES ('bd569fe394d2e279', 'usage', '2026-12-31 04:58:58.290507+00', 1, 0);
INSERT INTO public.app_activity VALUES ('13a8d2dfb54cff85', '', '2026-12-31 04:59:01.824671+00', 1, 0);
INSERT INTO public.app_activity VALUES ('13a8d2dfb54cff85', 'budget', '2026-12-31 04:59:01.824671+00', 1, 0);
INSERT INTO public.app_activity VALUES ('13a8d2dfb54cff85', 'sent:anything', '2026-12-31 04:59:01.824671+00', 1, 0);
INSERT INTO public.app_activity VALUES ('13a8d2dfb54cff85', 'usage', '2026-12-31 04:59:01.316893+00', 1, 0);
INSERT INTO public.app_activity VALUES ('1e07e354dd6fe20f', '', '2026-12-31 04:59:00.964773+00', 1, 0);
INSERT INTO public.app_activity VALUES ('1e07e354dd6fe20f', 'budget', '2026-12-31 04:59:00.964773+00', 1, 0);
INSERT INTO public.app_activity VALUES ('1e07e354dd6fe20f', 'sent:anything', '2026-12-31 04:59:00.964773+00', 1, 0);
INSERT INTO public.app_activity VALUES ('1e07e354dd6fe20f', 'sent:calls', '2026-12-31 04:59:00.964773+00', 1, 0);
INSERT INTO public.app_activity VALUES ('1e07e354dd6fe20f', 'spiral', '2026-12-31 04:59:00.964773+00', 1, 0);
INSERT INTO public.app_activity VALUES ('2f2fd422febb302f', '', '2026-12-31 04:59:01.114759+00', 1, 0);
INSERT INTO public.app_activity VALUES ('2f2fd422febb302f', 'budget', '2026-12-31 04:59:01.114759+00', 1, 0);
INSERT INTO public.app_activity VALUES ('2f2fd422febb302f', 'sent:anything', '2026-12-31 04:59:01.114759+00', 1, 0);
INSERT INTO public.app_activity VALUES ('2f2fd422febb302f', 'usage', '2026-12-31 04:59:01.114759+00', 1, 0);
INSERT INTO public.app_activity VALUES ('51bf0800b1960453', '', '2026-12-31 04:59:01.896132+00', 1, 0);
INSERT INTO public.app_activity VALUES ('51bf0800b1960453', 'budget', '2026-12-31 04:59:01.896132+00', 1, 0);
INSERT INTO public.app_activity VALUES ('51bf0800b1960453', 'context', '2026-12-31 04:59:01.896132+00', 1, 0);
INSERT INTO public.app_activity VALUES ('51bf0800b1960453', 'sent:anything', '2026-12-31 04:59:01.896132+00', 1, 0);
INSERT INTO public.app_activity VALUES ('51bf0800b1960453', 'sent:calls', '2026-12-31 04:59:01.85079+00', 1, 0);
INSERT INTO public.app_activity VALUES ('51bf0800b1960453', 'spiral', '2026-12-31 04:59:01.896132+00', 1, 0);
INSERT INTO public.app_activity VALUES ('51bf0800b1960453', 'usage', '2026-12-31 04:59:01.888293+00', 1, 0);
INSERT INTO public.app_activity VALUES ('6a58ca70584169fe', '', '2026-12-31 04:59:01.08759+00', 1, 0);
INSERT INTO public.app_activity VALUES ('6a58ca70584169fe', 'budget', '2026-12-31 04:59:01.08759+00', 1, 0);
INSERT INTO public.app_activity VALUES ('6a58ca70584169fe', 'sent:anything', '2026-12-31 04:59:01.08759+00', 1, 0);
INSERT INTO public.app_activity VALUES ('6a58ca70584169fe', 'usage', '2026-12-31 04:59:01.08759+00', 1, 0);
INSERT INTO public.app_activity VALUES ('9c39ca7aa234d7e5', '', '2026-12-31 04:59:01.323088+00', 1, 0);
INSERT INTO public.app_activity VALUES ('9c39ca7aa234d7e5', 'budget', '2026-12-31 04:59:01.323088+00', 1, 0);
INSERT INTO public.app_activity VALUES ('9c39ca7aa234d7e5', 'sent:anything', '2026-12-31 04:59:01.323088+00', 1, 0);
INSERT INTO public.app_activity VALUES ('9c39ca7aa234d7e5', 'usage', '2026-12-31 04:59:01.323088+00', 1, 0);
INSERT INTO public.app_activity VALUES ('35817744a60f825e', '', '2026-12-31 04:59:04.860813+00', 2, 6);
INSERT INTO public.app_activity VALUES ('35817744a60f825e', 'budget', '2026-12-31 04:59:04.860813+00', 2, 6);
INSERT INTO public.app_activity VALUES ('35817744a60f825e', 'sent:anything', '2026-12-31 04:59:04.860813+00', 2, 6);
INSERT INTO public.app_activity VALUES ('35817744a60f825e', 'sent:calls', '2026-12-31 04:59:04.860813+00', 1, 0);
INSERT INTO public.app_activity VALUES ('35817744a60f825e', 'spiral', '2026-12-31 04:59:04.860813+00', 1, 0);
INSERT INTO public.app_activity VALUES ('35817744a60f825e', 'usage', '2026-12-31 04:59:04.860813+00', 2, 6);
INSERT INTO public.app_activity VALUES ('9a9ebf51cabec0e1', '', '2026-12-31 04:59:04.87864+00', 2, 6);
INSERT INTO public.app_activity VALUES ('9a9ebf51cabec0e1', 'budget', '2026-12-31 04:59:04.87864+00', 2, 6);
INSERT INTO public.app_activity VALUES ('9a9ebf51cabec0e1', 'sent:anything', '2026-12-31 04:59:04.87864+00', 2, 6);
INSERT INTO public.app_activity VALUES ('9a9ebf51cabec0e1', 'sent:calls', '2026-12-31 04:59:04.87864+00', 1, 0);
INSERT INTO public.app_activity VALUES ('9a9ebf51cabec0e1', 'spiral', '2026-12-31 04:59:04.87864+00', 1, 0);
INSERT INTO public.app_activity VALUES ('9a9ebf51cabec0e1', 'usage', '2026-12-31 04:59:04.87864+00', 2, 6);
INSERT INTO public.apps VALUES ('592214e33f6b30e3', 1, 'demo', '{}', '2026-12-30 04:58:54.966586+00');
INSERT INTO public.apps VALUES ('bd569fe394d2e279', 1, 'shop', '{"delegation": {"max_per_worker": 2}, "budget": {"max_usd": "5", "prices": {"shop-model": {"input_mtok": "100", "output_mtok": "500"}}}}', '2026-12-30 04:58:55.041404+00');
INSERT INTO public.apps VALUES ('6c4b2ba311c152c5', 1, 'capped', '{"budget": {"app_daily_usd": "8", "app_monthly_usd": "9"}}', '2026-12-30 04:58:55.114503+00');
INSERT INTO public.apps VALUES ('b1f8f8a9059bf700', 1, 'tenants', '{"budget": {"customer_daily_usd": "6", "customer_monthly_usd": "30"}}', '2026-12-30 04:58:55.162176+00');
INSERT INTO public.apps VALUES ('153c43808ed60cba', 1, 'monthly', '{"budget": {"app_daily_usd": "20", "app_monthly_usd": "21"}}', '2026-12-30 04:58:55.205332+00');
INSERT INTO public.apps VALUES ('8179c34ee2be4faf', 1, 'uncapped', '{}', '2026-12-30 04:58:55.250302+00');
INSERT INTO public.apps VALUES ('13a8d2dfb54cff85', 1, 'reserving', '{"budget": {"app_daily_usd": "20", "customer_daily_usd": "6"}}', '2026-12-30 04:58:55.299821+00');
INSERT INTO public.apps VALUES ('9c39ca7aa234d7e5', 1, 'settling', '{"budget": {"app_daily_usd": "20", "customer_daily_usd": "6"}}', '2026-12-30 04:58:55.347157+00');
INSERT INTO public.apps VALUES ('6a58ca70584169fe', 1, 'retrying', '{"budget": {"app_daily_usd": "20", "customer_daily_usd": "6"}}', '2026-12-30 04:58:55.391433+00');
INSERT INTO public.apps VALUES ('2f2fd422febb302f', 1, 'alerting', '{"budget": {"app_daily_usd": "10"}}', '2026-12-30 04:58:55.437915+00');
INSERT INTO public.apps VALUES ('1e07e354dd6fe20f', 1, 'storming', '{}', '2026-12-30 04:58:55.486402+00');
INSERT INTO public.apps VALUES ('4cd6a1021a37682a', 1, 'background', '{"budget": {"app_daily_usd": "20", "customer_daily_usd": "6", "prices": {"shop-model": {"input_mtok": "100", "output_mtok": "500"}}}}', '2026-12-30 04:58:55.526498+00');
INSERT INTO public.apps VALUES ('74286abbb368c4df', 1, 'erasing', '{"budget": {"app_daily_usd": "20", "customer_daily_usd": "6", "prices": {"shop-model": {"input_mtok": "100", "output_mtok": "500"}}}}', '2026-12-30 04:58:55.571548+00');
INSERT INTO public.apps VALUES ('51bf0800b1960453', 1, 'sessions', '{"budget": {"max_usd": "5", "max_tokens": 1000, "prices": {"shop-model": {"input_mtok": "100", "output_mtok": "500"}}}}', '2026-12-30 04:58:55.621571+00');
INSERT INTO public.apps VALUES ('35817744a60f825e', 1, 'queued-capped', '{"budget": {"app_daily_usd": "20", "customer_daily_usd": "6"}}', '2026-12-30 04:58:55.816832+00');
INSERT INTO public.apps VALUES ('9a9ebf51cabec0e1', 1, 'queued-uncapped', '{}', '2026-12-30 04:58:55.868663+00');
INSERT INTO public.apps VALUES ('8e29ca06b8265edf', 1, 'paused', '{"budget": {"max_usd": "2"}}', '2026-12-30 04:58:55.692783+00');
INSERT INTO public.audit_entries VALUES (1, 1, '2026-12-30 04:58:55.041404+00', 'First admin', '6bb1f46d29d5', 'app.created', 'bd569fe394d2e279', 'shop', 'app', NULL, 'null', '{"app_id": "shop"}');
INSERT INTO public.audit_entries VALUES (2, 1, '2026-12-30 04:58:55.068991+00', 'First admin', '6bb1f46d29d5', 'policy.changed', 'bd569fe394d2e279', 'shop', 'app', NULL, '{}', '{"delegation": {"max_per_worker": 2}, "budget": {"max_usd": "5", "prices": {"shop-model": {"input_mtok": "100", "output_mtok": "500"}}}}');
INSERT INTO public.audit_entries VALUES (3, 1, '2026-12-30 04:58:55.086068+00', 'First admin', '6bb1f46d29d5', 'key.created', 'bd569fe394d2e279', 'shop', 'key', 'cdd0e69b0a03', 'null', '{"name": "Kundendienst, K\u00f6ln"}');
INSERT INTO public.audit_entries VALUES (4, 1, '2026-12-30 04:58:55.114503+00', 'First admin', '6bb1f46d29d5', 'app.created', '6c4b2ba311c152c5', 'capped', 'app', NULL, 'null', '{"app_id": "capped"}');
INSERT INTO public.audit_entries VALUES (5, 1, '2026-12-30 04:58:55.123214+00', 'First admin', '6bb1f46d29d5', 'policy.changed', '6c4b2ba311c152c5', 'capped', 'app', NULL, '{}', '{"budget": {"app_daily_usd": "8", "app_monthly_usd": "9"}}');
INSERT INTO public.audit_entries VALUES (6, 1, '2026-12-30 04:58:55.133926+00', 'First admin', '6bb1f46d29d5', 'key.created', '6c4b2ba311c152c5', 'capped', 'key', '01b216245fba', 'null', '{"name": "Kundendienst, K\u00f6ln"}');
INSERT INTO public.audit_entries VALUES (7, 1, '2026-12-30 04:58:55.162176+00', 'First admin', '6bb1f46d29d5', 'app.created', 'b1f8f8a9059bf700', 'tenants', 'app', NULL, 'null', '{"app_id": "tenants"}');
INSERT INTO public.audit_entries VALUES (8, 1, '2026-12-30 04:58:55.169953+00', 'First admin', '6bb1f46d29d5', 'policy.changed', 'b1f8f8a9059bf700', 'tenants', 'app', NULL, '{}', '{"budget": {"customer_daily_usd": "6", "customer_monthly_usd": "30"}}');
INSERT INTO public.audit_entries VALUES (9, 1, '2026-12-30 04:58:55.177029+00', 'First admin', '6bb1f46d29d5', 'key.created', 'b1f8f8a9059bf700', 'tenants', 'key', '36d572cabadd', 'null', '{"name": "Kundendienst, K\u00f6ln"}');
INSERT INTO public.audit_entries VALUES (10, 1, '2026-12-30 04:58:55.205332+00', 'First admin', '6bb1f46d29d5', 'app.created', '153c43808ed60cba', 'monthly', 'app', NULL, 'null', '{"app_id": "monthly"}');
INSERT INTO public.audit_entries VALUES (11, 1, '2026-12-30 04:58:55.213569+00', 'First admin', '6bb1f46d29d5', 'policy.changed', '153c43808ed60cba', 'monthly', 'app', NULL, '{}', '{"budget": {"app_daily_usd": "20", "app_monthly_usd": "21"}}');
INSERT INTO public.audit_entries VALUES (12, 1, '2026-12-30 04:58:55.221411+00', 'First admin', '6bb1f46d29d5', 'key.created', '153c43808ed60cba', 'monthly', 'key', 'a65932956a99', 'null', '{"name": "Kundendienst, K\u00f6ln"}');
INSERT INTO public.audit_entries VALUES (13, 1, '2026-12-30 04:58:55.250302+00', 'First admin', '6bb1f46d29d5', 'app.created', '8179c34ee2be4faf', 'uncapped', 'app', NULL, 'null', '{"app_id": "uncapped"}');
INSERT INTO public.audit_entries VALUES (14, 1, '2026-12-30 04:58:55.271191+00', 'First admin', '6bb1f46d29d5', 'key.created', '8179c34ee2be4faf', 'uncapped', 'key', '322df7fe7add', 'null', '{"name": "Kundendienst, K\u00f6ln"}');
INSERT INTO public.audit_entries VALUES (15, 1, '2026-12-30 04:58:55.299821+00', 'First admin', '6bb1f46d29d5', 'app.created', '13a8d2dfb54cff85', 'reserving', 'app', NULL, 'null', '{"app_id": "reserving"}');
INSERT INTO public.audit_entries VALUES (16, 1, '2026-12-30 04:58:55.308126+00', 'First admin', '6bb1f46d29d5', 'policy.changed', '13a8d2dfb54cff85', 'reserving', 'app', NULL, '{}', '{"budget": {"app_daily_usd": "20", "customer_daily_usd": "6"}}');
INSERT INTO public.audit_entries VALUES (17, 1, '2026-12-30 04:58:55.316177+00', 'First admin', '6bb1f46d29d5', 'key.created', '13a8d2dfb54cff85', 'reserving', 'key', '6a3692b5f337', 'null', '{"name": "Kundendienst, K\u00f6ln"}');
INSERT INTO public.audit_entries VALUES (18, 1, '2026-12-30 04:58:55.347157+00', 'First admin', '6bb1f46d29d5', 'app.created', '9c39ca7aa234d7e5', 'settling', 'app', NULL, 'null', '{"app_id": "settling"}');
INSERT INTO public.audit_entries VALUES (19, 1, '2026-12-30 04:58:55.355238+00', 'First admin', '6bb1f46d29d5', 'policy.changed', '9c39ca7aa234d7e5', 'settling', 'app', NULL, '{}', '{"budget": {"app_daily_usd": "20", "customer_daily_usd": "6"}}');
INSERT INTO public.audit_entries VALUES (20, 1, '2026-12-30 04:58:55.362657+00', 'First admin', '6bb1f46d29d5', 'key.created', '9c39ca7aa234d7e5', 'settling', 'key', '6dc1b29aef41', 'null', '{"name": "Kundendienst, K\u00f6ln"}');
INSERT INTO public.audit_entries VALUES (21, 1, '2026-12-30 04:58:55.391433+00', 'First admin', '6bb1f46d29d5', 'app.created', '6a58ca70584169fe', 'retrying', 'app', NULL, 'null', '{"app_id": "retrying"}');
INSERT INTO public.audit_entries VALUES (22, 1, '2026-12-30 04:58:55.399625+00', 'First admin', '6bb1f46d29d5', 'policy.changed', '6a58ca70584169fe', 'retrying', 'app', NULL, '{}', '{"budget": {"app_daily_usd": "20", "customer_daily_usd": "6"}}');
INSERT INTO public.audit_entries VALUES (23, 1, '2026-12-30 04:58:55.407711+00', 'First admin', '6bb1f46d29d5', 'key.created', '6a58ca70584169fe', 'retrying', 'key', '4e18079de953', 'null', '{"name": "Kundendienst, K\u00f6ln"}');
INSERT INTO public.audit_entries VALUES (24, 1, '2026-12-30 04:58:55.437915+00', 'First admin', '6bb1f46d29d5', 'app.created', '2f2fd422febb302f', 'alerting', 'app', NULL, 'null', '{"app_id": "alerting"}');
INSERT INTO public.audit_entries VALUES (25, 1, '2026-12-30 04:58:55.446439+00', 'First admin', '6bb1f46d29d5', 'policy.changed', '2f2fd422febb302f', 'alerting', 'app', NULL, '{}', '{"budget": {"app_daily_usd": "10"}}');
INSERT INTO public.audit_entries VALUES (26, 1, '2026-12-30 04:58:55.458862+00', 'First admin', '6bb1f46d29d5', 'key.created', '2f2fd422febb302f', 'alerting', 'key', '1472b50758f5', 'null', '{"name": "Kundendienst, K\u00f6ln"}');
INSERT INTO public.audit_entries VALUES (27, 1, '2026-12-30 04:58:55.486402+00', 'First admin', '6bb1f46d29d5', 'app.created', '1e07e354dd6fe20f', 'storming', 'app', NULL, 'null', '{"app_id": "storming"}');
INSERT INTO public.audit_entries VALUES (28, 1, '2026-12-30 04:58:55.499738+00', 'First admin', '6bb1f46d29d5', 'key.created', '1e07e354dd6fe20f', 'storming', 'key', '236bbd6b117a', 'null', '{"name": "Kundendienst, K\u00f6ln"}');
INSERT INTO public.audit_entries VALUES (29, 1, '2026-12-30 04:58:55.526498+00', 'First admin', '6bb1f46d29d5', 'app.created', '4cd6a1021a37682a', 'background', 'app', NULL, 'null', '{"app_id": "background"}');
INSERT INTO public.audit_entries VALUES (30, 1, '2026-12-30 04:58:55.535254+00', 'First admin', '6bb1f46d29d5', 'policy.changed', '4cd6a1021a37682a', 'background', 'app', NULL, '{}', '{"budget": {"app_daily_usd": "20", "customer_daily_usd": "6", "prices": {"shop-model": {"input_mtok": "100", "output_mtok": "500"}}}}');
INSERT INTO public.audit_entries VALUES (31, 1, '2026-12-30 04:58:55.544342+00', 'First admin', '6bb1f46d29d5', 'key.created', '4cd6a1021a37682a', 'background', 'key', '9c97eb4ec0b2', 'null', '{"name": "Kundendienst, K\u00f6ln"}');
INSERT INTO public.audit_entries VALUES (32, 1, '2026-12-30 04:58:55.571548+00', 'First admin', '6bb1f46d29d5', 'app.created', '74286abbb368c4df', 'erasing', 'app', NULL, 'null', '{"app_id": "erasing"}');
INSERT INTO public.audit_entries VALUES (33, 1, '2026-12-30 04:58:55.579493+00', 'First admin', '6bb1f46d29d5', 'policy.changed', '74286abbb368c4df', 'erasing', 'app', NULL, '{}', '{"budget": {"app_daily_usd": "20", "customer_daily_usd": "6", "prices": {"shop-model": {"input_mtok": "100", "output_mtok": "500"}}}}');
INSERT INTO public.audit_entries VALUES (34, 1, '2026-12-30 04:58:55.5873+00', 'First admin', '6bb1f46d29d5', 'key.created', '74286abbb368c4df', 'erasing', 'key', 'ea6c67e2832e', 'null', '{"name": "Kundendienst, K\u00f6ln"}');
INSERT INTO public.audit_entries VALUES (35, 1, '2026-12-30 04:58:55.621571+00', 'First admin', '6bb1f46d29d5', 'app.created', '51bf0800b1960453', 'sessions', 'app', NULL, 'null', '{"app_id": "sessions"}');
INSERT INTO public.audit_entries VALUES (36, 1, '2026-12-30 04:58:55.636641+00', 'First admin', '6bb1f46d29d5', 'policy.changed', '51bf0800b1960453', 'sessions', 'app', NULL, '{}', '{"budget": {"max_usd": "5", "max_tokens": 1000, "prices": {"shop-model": {"input_mtok": "100", "output_mtok": "500"}}}}');
INSERT INTO public.audit_entries VALUES (37, 1, '2026-12-30 04:58:55.646454+00', 'First admin', '6bb1f46d29d5', 'key.created', '51bf0800b1960453', 'sessions', 'key', 'ccff7fd51d18', 'null', '{"name": "Kundendienst, K\u00f6ln"}');
INSERT INTO public.audit_entries VALUES (38, 1, '2026-12-30 04:58:55.692783+00', 'First admin', '6bb1f46d29d5', 'app.created', '8e29ca06b8265edf', 'paused', 'app', NULL, 'null', '{"app_id": "paused"}');
INSERT INTO public.audit_entries VALUES (39, 1, '2026-12-30 04:58:55.711339+00', 'First admin', '6bb1f46d29d5', 'policy.changed', '8e29ca06b8265edf', 'paused', 'app', NULL, '{}', '{"budget": {"max_usd": "1"}}');
INSERT INTO public.audit_entries VALUES (40, 1, '2026-12-30 04:58:55.728264+00', 'First admin', '6bb1f46d29d5', 'key.created', '8e29ca06b8265edf', 'paused', 'key', 'e0ead996c3e1', 'null', '{"name": "Kundendienst, K\u00f6ln"}');
INSERT INTO public.audit_entries VALUES (41, 1, '2026-12-30 04:58:55.764748+00', 'First admin', '6bb1f46d29d5', 'app.created', '92be8f25ac76d7c4', 'removed', 'app', NULL, 'null', '{"app_id": "removed"}');
INSERT INTO public.audit_entries VALUES (42, 1, '2026-12-30 04:58:55.782501+00', 'First admin', '6bb1f46d29d5', 'key.created', '92be8f25ac76d7c4', 'removed', 'key', '7fb68e8c48b5', 'null', '{"name": "Kundendienst, K\u00f6ln"}');
INSERT INTO public.audit_entries VALUES (43, 1, '2026-12-30 04:58:55.816832+00', 'First admin', '6bb1f46d29d5', 'app.created', '35817744a60f825e', 'queued-capped', 'app', NULL, 'null', '{"app_id": "queued-capped"}');
INSERT INTO public.audit_entries VALUES (44, 1, '2026-12-30 04:58:55.828618+00', 'First admin', '6bb1f46d29d5', 'policy.changed', '35817744a60f825e', 'queued-capped', 'app', NULL, '{}', '{"budget": {"app_daily_usd": "20", "customer_daily_usd": "6"}}');
INSERT INTO public.audit_entries VALUES (45, 1, '2026-12-30 04:58:55.838783+00', 'First admin', '6bb1f46d29d5', 'key.created', '35817744a60f825e', 'queued-capped', 'key', 'ee34ecce0431', 'null', '{"name": "Kundendienst, K\u00f6ln"}');
INSERT INTO public.audit_entries VALUES (46, 1, '2026-12-30 04:58:55.868663+00', 'First admin', '6bb1f46d29d5', 'app.created', '9a9ebf51cabec0e1', 'queued-uncapped', 'app', NULL, 'null', '{"app_id": "queued-uncapped"}');
INSERT INTO public.audit_entries VALUES (47, 1, '2026-12-30 04:58:55.886417+00', 'First admin', '6bb1f46d29d5', 'key.created', '9a9ebf51cabec0e1', 'queued-uncapped', 'key', '6d6e3185d609', 'null', '{"name": "Kundendienst, K\u00f6ln"}');
INSERT INTO public.audit_entries VALUES (48, 1, '2026-12-31 04:58:57.906687+00', 'First admin', '6bb1f46d29d5', 'key.created', 'bd569fe394d2e279', 'shop', 'key', 'a044af80560c', 'null', '{"name": "Leaked"}');
INSERT INTO public.audit_entries VALUES (49, 1, '2026-12-31 04:58:57.949803+00', 'First admin', '6bb1f46d29d5', 'key.revoked', 'bd569fe394d2e279', 'shop', 'key', 'a044af80560c', '{"name": "Leaked"}', 'null');
INSERT INTO public.audit_entries VALUES (50, 1, '2026-12-31 04:58:57.977796+00', 'First admin', '6bb1f46d29d5', 'channel.created', 'bd569fe394d2e279', 'shop', 'channel', '94231484f9857400', 'null', '{"kind": "webhook", "name": "On call"}');
INSERT INTO public.audit_entries VALUES (51, 1, '2026-12-31 04:58:58.294751+00', 'First admin', '6bb1f46d29d5', 'customer.caps_changed', 'b1f8f8a9059bf700', 'tenants', 'customer', 'globex', '{"daily_usd": null, "monthly_usd": null}', '{"daily_usd": "9", "monthly_usd": "10"}');
INSERT INTO public.audit_entries VALUES (52, 1, '2026-12-31 04:58:58.360796+00', 'First admin', '6bb1f46d29d5', 'session.reset', '153c43808ed60cba', 'monthly', 'session', 'today', '{"stopped": false, "halted_runs": 0, "spent_usd": "1.5", "budget_usd": "10"}', '{"stopped": false}');
INSERT INTO public.audit_entries VALUES (53, 1, '2026-12-31 04:58:58.395458+00', 'First admin', '6bb1f46d29d5', 'customer.caps_changed', '74286abbb368c4df', 'erasing', 'customer', NULL, '{"daily_usd": null, "monthly_usd": null}', '{"daily_usd": "3", "monthly_usd": null}');
INSERT INTO public.audit_entries VALUES (54, 1, '2026-12-31 04:58:58.482829+00', 'First admin', '6bb1f46d29d5', 'customer.erased', '74286abbb368c4df', 'erasing', 'customer', NULL, '{"sessions": 1, "runs": 2, "trips": 1}', 'null');
INSERT INTO public.audit_entries VALUES (55, 1, '2026-12-31 04:58:58.726638+00', 'First admin', '6bb1f46d29d5', 'session.erased', '74286abbb368c4df', 'erasing', 'session', NULL, '{"sessions": 1, "runs": 2, "trips": 1}', 'null');
INSERT INTO public.audit_entries VALUES (56, 1, '2026-12-31 04:58:58.781026+00', 'First admin', '6bb1f46d29d5', 'app.removed', '92be8f25ac76d7c4', 'removed', 'app', NULL, '{"trips": 0, "runs": 1, "keys": 1, "channels": 0}', 'null');
INSERT INTO public.audit_entries VALUES (57, 1, '2026-12-31 04:59:00.935721+00', 'First admin', '6bb1f46d29d5', 'channel.created', '1e07e354dd6fe20f', 'storming', 'channel', '9cf7adcef7091caa', 'null', '{"kind": "webhook", "name": "storm"}');
INSERT INTO public.audit_entries VALUES (58, 1, '2026-12-31 04:59:01.090876+00', 'First admin', '6bb1f46d29d5', 'channel.created', '2f2fd422febb302f', 'alerting', 'channel', '202d1652328592c3', 'null', '{"kind": "webhook", "name": "caps"}');
INSERT INTO public.audit_entries VALUES (59, 1, '2026-12-31 04:59:01.102322+00', 'First admin', '6bb1f46d29d5', 'channel.created', '2f2fd422febb302f', 'alerting', 'channel', '2bcc33f4b8c034b1', 'null', '{"kind": "webhook", "name": "gone"}');
INSERT INTO public.audit_entries VALUES (60, 1, '2026-12-31 04:59:01.834722+00', 'First admin', '6bb1f46d29d5', 'session.resumed', '51bf0800b1960453', 'sessions', 'session', 'resumed', '{"stopped": false, "halted_runs": 1, "spent_usd": "5.5", "budget_usd": "5"}', '{"stopped": false, "halted_runs": 0, "spent_usd": "5.5", "budget_usd": "8"}');
INSERT INTO public.audit_entries VALUES (61, 1, '2026-12-31 04:59:01.854246+00', 'First admin', '6bb1f46d29d5', 'session.stopped', '51bf0800b1960453', 'sessions', 'session', 'stopped', '{"stopped": false}', '{"stopped": true}');
INSERT INTO public.audit_entries VALUES (62, 1, '2026-12-31 04:59:01.864025+00', 'First admin', '6bb1f46d29d5', 'session.stopped', '51bf0800b1960453', 'sessions', 'session', 'not-begun', '{"stopped": false}', '{"stopped": true}');
INSERT INTO public.audit_entries VALUES (63, 1, '2026-12-31 04:59:01.93645+00', 'First admin', '6bb1f46d29d5', 'key.created', NULL, NULL, 'key', '7a5de400644c', 'null', '{"name": "Finance", "role": "viewer"}');
INSERT INTO public.audit_entries VALUES (64, 1, '2026-12-31 04:59:01.94802+00', 'First admin', '6bb1f46d29d5', 'key.created', NULL, NULL, 'key', 'b4d5dcdadb57', 'null', '{"name": "On-call", "role": "operator"}');
INSERT INTO public.audit_entries VALUES (65, 1, '2026-12-31 04:59:01.966097+00', 'First admin', '6bb1f46d29d5', 'key.created', NULL, NULL, 'key', '9251500cc4ab', 'null', '{"name": "Former", "role": "admin"}');
INSERT INTO public.audit_entries VALUES (66, 1, '2026-12-31 04:59:01.977411+00', 'First admin', '6bb1f46d29d5', 'key.revoked', NULL, NULL, 'key', '9251500cc4ab', '{"name": "Former", "role": "admin"}', 'null');
INSERT INTO public.audit_entries VALUES (67, 1, '2026-12-31 04:59:01.987067+00', 'First admin', '6bb1f46d29d5', 'policy.changed', '8e29ca06b8265edf', 'paused', 'app', NULL, '{"budget": {"max_usd": "1"}}', '{"budget": {"max_usd": "2"}}');
INSERT INTO public.audit_entries VALUES (68, 1, '2026-12-31 04:59:01.994557+00', 'On-call', 'b4d5dcdadb57', 'app.stopped', '8e29ca06b8265edf', 'paused', 'app', NULL, '{"stopped": false}', '{"stopped": true}');
INSERT INTO public.cap_marks VALUES ('bf9d1cecc6f8e2736816d654fc5b6e42', '2f2fd422febb302f', '2027-01-01 00:00:00+00', '8', NULL, '95f1dc1d484fc007c7c429430f656f10');
INSERT INTO public.channels VALUES ('94231484f9857400', 'bd569fe394d2e279', 'webhook', 'On call', '127.0.0.1', '7303bb3ffe77ba31', 'gAAAAABrNeERsXmg9Cr6XJb50JmxoYgQz_3di5b8GWebjH-gT33RF3egpIWU8NgPG4hzI28Enfb6DaGk3j-cF2fsIqzGNY1R9C7bs9B7gbHBspPHx7LMHL8clmKXsff0eKUZ5bpFmSTLk7Z-xF_rXt_qSEBWotYZ0W02HJFIefjLK4MRJj9PxqfrN1XNnZwUKqnBd20hLZfRi2a9-N4zoBK8cN1FjWK7TA==', '2026-12-31 04:58:57.97844+00', NULL, '2026-12-31 04:58:58.257971+00', NULL, NULL, NULL, NULL);
INSERT INTO public.channels VALUES ('9cf7adcef7091caa', '1e07e354dd6fe20f', 'webhook', 'storm', '127.0.0.1', '7303bb3ffe77ba31', 'gAAAAABrNeEUHreIVzhDgDcmEmlJsaCHYj87TezludaL-6ZI5fMVDu6UvuKztx3fkvyI-ECeENBKFfPzjysT9Ip7Y42U5EsgH2dPSJ9Y09t42_NX_c9EgphhdI1U4XAnPG0mQbSvHV724cchL3wuZwZlM1yPg94iKK-Ic6xVCwaTyNOT8WS7BYnYQ-QJFkgwp-UnxeKIKydPQXoUdpuoKLIpHnbPUsC5Mw==', '2026-12-31 04:59:00.936062+00', NULL, '2026-12-31 04:59:01.056809+00', NULL, NULL, NULL, NULL);
INSERT INTO public.channels VALUES ('202d1652328592c3', '2f2fd422febb302f', 'webhook', 'caps', '127.0.0.1', '7303bb3ffe77ba31', 'gAAAAABrNeEVb4E-P-5-Cuwi_rbtwlWMPbTVzzm9F71YcPV8-fZQC-8KV9UeO48V0GeY7XblTzY7mt5CTPFKmR_taRf16bulFtKEM3Q2ARhv24iktZXUOt4dCJ7oyxYk9guVIDM1Du_hZFVVCHXu1BaReBCu9Cjpa1NPv0Ic3x27jaqFhQKlomoW1azKrfs795yts87Wj9CIWPw4uIsBG7lppis4kzmYhw==', '2026-12-31 04:59:01.091196+00', NULL, '2026-12-31 04:59:01.233013+00', NULL, NULL, NULL, NULL);
INSERT INTO public.channels VALUES ('2bcc33f4b8c034b1', '2f2fd422febb302f', 'webhook', 'gone', '127.0.0.1', '7303bb3ffe77ba31', 'gAAAAABrNeEVwwGQ-Vj6j8fKm42hd5SAj-ylGEcwjmfA3x-qpAOWl9enVi54fcjqZ-cudSJXJ6_BhuoTcHpZAa-PqBQu8bZqSWD6Ig7puCKKLKk2sL5XffCG9YfAMnP2YETqrBgmJ__xfWs9k7rJY_A2McDnnhVL1CpHGLgVEZB5CooL8V4YKcXNyMqOnH-3vdhYlwFuPluanA_0w5oSxoFAWc07_cRYtA==', '2026-12-31 04:59:01.102652+00', '2026-12-31 04:59:01.238853+00', '2026-12-31 04:59:02.238819+00', NULL, '2026-12-31 04:59:01.238853+00', 'The answer was HTTP 410. The channel is disabled until a test or a resend succeeds.', '2026-12-31 04:59:01.238853+00');
INSERT INTO public.customer_caps VALUES ('b1f8f8a9059bf700', 'globex', '9', '10', 1);
INSERT INTO public.customer_caps_revision VALUES (2, 3);
INSERT INTO public.deliveries VALUES ('msg_f48d8fd22f6b97305e0a27121302c4b1', '94231484f9857400', '45511094a913ba7626708677b398eb8f', 'delivered', 1, '2026-12-31 04:58:58.08278+00', '2026-12-31 04:58:58.161427+00', NULL, 204, NULL, NULL, NULL);
INSERT INTO public.deliveries VALUES ('msg_426ed4a7e27a7ee34b5ce476e68099e2', '94231484f9857400', 'c4578587fb4f9ddefa3b6e3a5d78dbdc', 'delivered', 1, '2026-12-31 04:58:58.159083+00', '2026-12-31 04:58:58.236363+00', NULL, 204, NULL, NULL, NULL);
INSERT INTO public.deliveries VALUES ('msg_cd22516a6d750c744953360111b2d9a1', '9cf7adcef7091caa', NULL, 'pending', 0, '2026-12-31 04:59:00.977779+00', NULL, '2026-12-31 05:00:00.977779+00', NULL, NULL, 'f65a7e48ec89a9c9a9a25cb38b3b294d', NULL);
INSERT INTO public.deliveries VALUES ('msg_213f055a5a487bfb0c30147e398fb36d', '9cf7adcef7091caa', 'abc5dc26f7befac032b9352eba30dd42', 'delivered', 1, '2026-12-31 04:59:00.948498+00', '2026-12-31 04:59:00.985997+00', NULL, 204, NULL, NULL, NULL);
INSERT INTO public.deliveries VALUES ('msg_1fcec93faa0791c4248b7e670646148d', '202d1652328592c3', NULL, 'delivered', 1, '2026-12-31 04:59:01.125683+00', '2026-12-31 04:59:01.185793+00', NULL, 204, NULL, '95f1dc1d484fc007c7c429430f656f10', NULL);
INSERT INTO public.deliveries VALUES ('msg_2fbfec0deef97991c144b6480bcd8296', '2bcc33f4b8c034b1', NULL, 'failed', 1, '2026-12-31 04:59:01.125683+00', '2026-12-31 04:59:01.18585+00', NULL, 410, 'The answer was HTTP 410. The channel is disabled until a test or a resend succeeds.', '95f1dc1d484fc007c7c429430f656f10', NULL);
INSERT INTO public.directory_revision VALUES ('01798693141994875134-fa9eab76');
INSERT INTO public.event_details VALUES ('45511094a913ba7626708677b398eb8f', '{"pattern": "identical_calls", "calls": [{"number": 1, "tool": "search", "similarity": 1.0}, {"number": 2, "tool": "search", "similarity": 1.0}, {"number": 3, "tool": "search", "similarity": 1.0}], "count": 3}', '[{"at": 1798693138.07, "decision_id": "7f470a14f99e74fe59a081db", "allowed": true, "calls": [{"number": 1, "tool": "search", "digest": "beefd94f30", "preview": "R\u00fcckgabe \u8fd4\u54c1"}], "opens_run": true}, {"at": 1798693138.074, "decision_id": "ff8e5ffad26ac124594d98d8", "allowed": true, "calls": [{"number": 2, "tool": "search", "digest": "beefd94f30", "preview": "R\u00fcckgabe \u8fd4\u54c1"}], "warned": ["spiral"], "figures": {"spiral": {"similarity": 1.0}}}, {"at": 1798693138.079, "decision_id": "f03b51f6bf811ab1f5b6197b", "allowed": false, "reason": "spiral", "calls": [{"number": 3, "tool": "search", "digest": "beefd94f30", "preview": "R\u00fcckgabe \u8fd4\u54c1"}], "figures": {"spiral": {"similarity": 1.0}}}]');
INSERT INTO public.event_details VALUES ('c4578587fb4f9ddefa3b6e3a5d78dbdc', '{"pattern": "identical_calls", "calls": [{"number": 1, "tool": "lookup", "similarity": 1.0}, {"number": 2, "tool": "lookup", "similarity": 1.0}, {"number": 3, "tool": "lookup", "similarity": 1.0}], "count": 3}', '[{"at": 1798693138.083, "decision_id": "128056b51b44c617ca9eb8a2", "allowed": true, "run_id": "first", "calls": [{"number": 1, "tool": "lookup", "digest": "ed5f1ab575", "preview": "refund policy"}], "opens_run": true}, {"at": 1798693138.09, "decision_id": "da0997f4ea2d5e0fbd3bf604", "allowed": true, "run_id": "first", "calls": [{"number": 2, "tool": "lookup", "digest": "ed5f1ab575", "preview": "refund policy"}], "warned": ["spiral"], "figures": {"spiral": {"similarity": 1.0}}}, {"at": 1798693138.096, "decision_id": "889a5c4fcea955937303129a", "allowed": false, "run_id": "first", "reason": "spiral", "calls": [{"number": 3, "tool": "lookup", "digest": "ed5f1ab575", "preview": "refund policy"}], "figures": {"spiral": {"similarity": 1.0}}}]');
INSERT INTO public.event_details VALUES ('e5e71351486199eeaff26b5e6fa97cce', '{"limit": "customer_daily_usd", "max_usd": "6", "spent_usd": "6.5", "held_usd": "0"}', '[{"at": 1798693138.349, "decision_id": "af74418d8b7184914c76246f", "allowed": false, "reason": "budget", "cost_usd": "6.5", "figures": {"budget": {"spent_usd": "6.5", "tokens": 120}}, "opens_run": true, "particulars": {"hit_shared_cap": true}}]');
INSERT INTO public.event_details VALUES ('abc5dc26f7befac032b9352eba30dd42', '{"pattern": "identical_calls", "calls": [{"number": 1, "tool": "search", "similarity": 1.0}, {"number": 2, "tool": "search", "similarity": 1.0}, {"number": 3, "tool": "search", "similarity": 1.0}], "count": 3}', '[{"at": 1798693140.941, "decision_id": "890cc6fe820883c211e65ba8", "allowed": true, "calls": [{"number": 1, "tool": "search", "digest": "ed5f1ab575", "preview": "refund policy"}], "opens_run": true}, {"at": 1798693140.943, "decision_id": "19f0d84391f156ffcf8264c0", "allowed": true, "calls": [{"number": 2, "tool": "search", "digest": "ed5f1ab575", "preview": "refund policy"}], "warned": ["spiral"], "figures": {"spiral": {"similarity": 1.0}}}, {"at": 1798693140.945, "decision_id": "35e7308608f0335a5221d130", "allowed": false, "reason": "spiral", "calls": [{"number": 3, "tool": "search", "digest": "ed5f1ab575", "preview": "refund policy"}], "figures": {"spiral": {"similarity": 1.0}}}]');
INSERT INTO public.event_details VALUES ('012e085fed4e62cb40fb81a4e4343898', '{"pattern": "identical_calls", "calls": [{"number": 1, "tool": "search", "similarity": 1.0}, {"number": 2, "tool": "search", "similarity": 1.0}, {"number": 3, "tool": "search", "similarity": 1.0}], "count": 3}', '[{"at": 1798693140.948, "decision_id": "631cfa9d6bf9ab23447fe526", "allowed": true, "calls": [{"number": 1, "tool": "search", "digest": "ed5f1ab575", "preview": "refund policy"}], "opens_run": true}, {"at": 1798693140.949, "decision_id": "996e06f9c3610fec4077e637", "allowed": true, "calls": [{"number": 2, "tool": "search", "digest": "ed5f1ab575", "preview": "refund policy"}], "warned": ["spiral"], "figures": {"spiral": {"similarity": 1.0}}}, {"at": 1798693140.952, "decision_id": "fae0ffdb46e173db3f59b66f", "allowed": false, "reason": "spiral", "calls": [{"number": 3, "tool": "search", "digest": "ed5f1ab575", "preview": "refund policy"}], "figures": {"spiral": {"similarity": 1.0}}}]');
INSERT INTO public.event_details VALUES ('0f192731f9165f04061479e3de0bd0ff', '{"pattern": "identical_calls", "calls": [{"number": 1, "tool": "search", "similarity": 1.0}, {"number": 2, "tool": "search", "similarity": 1.0}, {"number": 3, "tool": "search", "similarity": 1.0}], "count": 3}', '[{"at": 1798693140.955, "decision_id": "4d0aa74dce1ea6ae3715fa27", "allowed": true, "calls": [{"number": 1, "tool": "search", "digest": "ed5f1ab575", "preview": "refund policy"}], "opens_run": true}, {"at": 1798693140.958, "decision_id": "e9333d48ac151898c04e6c50", "allowed": true, "calls": [{"number": 2, "tool": "search", "digest": "ed5f1ab575", "preview": "refund policy"}], "warned": ["spiral"], "figures": {"spiral": {"similarity": 1.0}}}, {"at": 1798693140.964, "decision_id": "dc13dc7975677902d9f6c742", "allowed": false, "reason": "spiral", "calls": [{"number": 3, "tool": "search", "digest": "ed5f1ab575", "preview": "refund policy"}], "figures": {"spiral": {"similarity": 1.0}}}]');
INSERT INTO public.event_details VALUES ('a4c87b8b0edc63797d6af9f12a1a004f', '{"limit": "max_usd", "max_usd": "5", "spent_usd": "5.5", "held_usd": "0"}', '[{"at": 1798693141.825, "decision_id": "bd7287d0d01410a294e57d91", "allowed": false, "reason": "budget", "cost_usd": "5.5", "figures": {"budget": {"spent_usd": "5.5", "tokens": 0}}, "opens_run": true}]');
INSERT INTO public.event_details VALUES ('10f501e290fed935b99ad79aaba99ce5', '{"pattern": "unchanged_result", "calls": [{"number": 1, "tool": "search", "similarity": 1.0}, {"number": 2, "tool": "search", "similarity": 1.0}, {"number": 3, "tool": "search", "similarity": 1.0}, {"number": 4, "tool": "search", "similarity": 1.0}], "count": 3}', '[{"at": 1798693141.872, "decision_id": "b38582bb777bb22444eec021", "allowed": true, "run_id": "166e60368066", "reserve_usd": "5", "figures": {"context": {"tokens": 6}}, "opens_run": true, "particulars": {"least_reserve_usd": "0.0006", "asks_to_continue": true, "agent": "166e60368066-0", "advisory": ["context"]}}, {"at": 1798693141.874, "decision_id": "3ecc860197e2362b060a2fa8", "allowed": true, "run_id": "166e60368066", "cost_usd": "0.02", "particulars": {"settles": "b38582bb777bb22444eec021", "tokens": 120, "judged": false}}, {"at": 1798693141.876, "decision_id": "4ae2a05d422bf2f693b1230c", "allowed": true, "run_id": "166e60368066", "calls": [{"number": 1, "tool": "search", "digest": "6a1768c847", "preview": "{\"query\":\"refund policy\"}"}], "particulars": {"has_run": true, "only": ["context", "delegation", "http_failure", "spiral"]}}, {"at": 1798693141.876, "decision_id": "4ae2a05d422bf2f693b1230c", "allowed": true, "run_id": "166e60368066", "results": [{"digest": "7db28bc8f5", "number": 1, "tool": "search", "preview": "Returns are taken for 30 days."}], "reserve_usd": "4.98", "figures": {"budget": {"spent_usd": "0.02", "tokens": 120}, "context": {"tokens": 19}}, "particulars": {"call_count": 1, "least_reserve_usd": "0.0019", "asks_to_continue": true, "agent": "166e60368066-0", "advisory": ["context"]}}, {"at": 1798693141.878, "decision_id": "2ded884f77bcb961bb3b02a0", "allowed": true, "run_id": "166e60368066", "cost_usd": "0.02", "particulars": {"settles": "4ae2a05d422bf2f693b1230c", "tokens": 120, "judged": false}}, {"at": 1798693141.88, "decision_id": "d9065d753488bebdabad1a43", "allowed": true, "run_id": "166e60368066", "calls": [{"number": 2, "tool": "search", "digest": "6a1768c847", "preview": "{\"query\":\"refund policy\"}"}], "figures": {"spiral": {"similarity": 1}}, "particulars": {"has_run": true, "only": ["context", "delegation", "http_failure", "spiral"]}}, {"at": 1798693141.88, "decision_id": "d9065d753488bebdabad1a43", "allowed": true, "run_id": "166e60368066", "results": [{"digest": "7db28bc8f5", "number": 2, "tool": "search", "preview": "Returns are taken for 30 days."}], "reserve_usd": "4.96", "figures": {"budget": {"spent_usd": "0.04", "tokens": 240}, "context": {"tokens": 32}}, "particulars": {"call_count": 1, "least_reserve_usd": "0.0032", "asks_to_continue": true, "agent": "166e60368066-0", "advisory": ["context"]}}, {"at": 1798693141.883, "decision_id": "9323880e717108c1ee049ef9", "allowed": true, "run_id": "166e60368066", "cost_usd": "0.02", "particulars": {"settles": "d9065d753488bebdabad1a43", "tokens": 120, "judged": false}}, {"at": 1798693141.885, "decision_id": "9af99a53b99c1252dad581a3", "allowed": true, "run_id": "166e60368066", "calls": [{"number": 3, "tool": "search", "digest": "6a1768c847", "preview": "{\"query\":\"refund policy\"}"}], "warned": ["spiral"], "figures": {"spiral": {"similarity": 1.0}}, "particulars": {"has_run": true, "only": ["context", "delegation", "http_failure", "spiral"]}}, {"at": 1798693141.885, "decision_id": "9af99a53b99c1252dad581a3", "allowed": true, "run_id": "166e60368066", "results": [{"digest": "7db28bc8f5", "number": 3, "tool": "search", "preview": "Returns are taken for 30 days."}], "reserve_usd": "4.94", "figures": {"budget": {"spent_usd": "0.06", "tokens": 360}, "context": {"tokens": 45}}, "particulars": {"call_count": 1, "least_reserve_usd": "0.0045", "asks_to_continue": true, "agent": "166e60368066-0", "advisory": ["context"]}}, {"at": 1798693141.888, "decision_id": "a00140ab1592744a0f1a125e", "allowed": true, "run_id": "166e60368066", "cost_usd": "0.02", "particulars": {"settles": "9af99a53b99c1252dad581a3", "tokens": 120, "judged": false}}, {"at": 1798693141.889, "decision_id": "afdd357544941f92a7ecb426", "allowed": false, "run_id": "166e60368066", "reason": "spiral", "calls": [{"number": 4, "tool": "search", "digest": "6a1768c847", "preview": "{\"query\":\"refund policy\"}"}], "figures": {"spiral": {"similarity": 1.0}}, "particulars": {"has_run": true, "only": ["context", "delegation", "http_failure", "spiral"]}}]');
INSERT INTO public.events VALUES ('45511094a913ba7626708677b398eb8f', '2026-12-31 04:58:58.079057+00', 1, 'shop', 'refused', NULL, 'f03b51f6bf811ab1f5b6197b', 'spiral', 'search', NULL, false, false, false, 'This is call 3 in a row to "search" with the same arguments (after calls 1 and 2). Do not retry. Use the result you already have, or take a different approach.', '45511094a913ba7626708677b398eb8f
f03b51f6bf811ab1f5b6197b
search
refused

shop
spiral
search
refused
this is call 3 in a row to "search" with the same arguments (after calls 1 and 2). do not retry. use the result you already have, or take a different approach.
rückgabe 返品', NULL, NULL, NULL);
INSERT INTO public.events VALUES ('c4578587fb4f9ddefa3b6e3a5d78dbdc', '2026-12-31 04:58:58.096388+00', 1, 'shop', 'halted', 'first', '889a5c4fcea955937303129a', 'spiral', 'lookup', NULL, false, true, false, 'This is call 3 in a row to "lookup" with the same arguments (after calls 1 and 2). Do not retry. Use the result you already have, or take a different approach.', 'c4578587fb4f9ddefa3b6e3a5d78dbdc
889a5c4fcea955937303129a
lookup
halted

shop
first
spiral
lookup
halted
this is call 3 in a row to "lookup" with the same arguments (after calls 1 and 2). do not retry. use the result you already have, or take a different approach.
refund policy', NULL, NULL, NULL);
INSERT INTO public.events VALUES ('e5e71351486199eeaff26b5e6fa97cce', '2026-12-31 04:58:58.34907+00', 1, 'tenants', 'overspent', NULL, 'af74418d8b7184914c76246f', 'budget', NULL, NULL, false, true, false, 'Today this customer has spent $6.50 of its $6.00 budget. Do not retry. Stop now and report what you have so far.', 'e5e71351486199eeaff26b5e6fa97cce
af74418d8b7184914c76246f
overspent
müller & söhne
shop-model

tenants
budget
overspent
müller & söhne
shop-model
today this customer has spent $6.50 of its $6.00 budget. do not retry. stop now and report what you have so far.', 'Müller & Söhne', 'shop-model', NULL);
INSERT INTO public.events VALUES ('abc5dc26f7befac032b9352eba30dd42', '2026-12-31 04:59:00.945747+00', 1, 'storming', 'first', NULL, '35e7308608f0335a5221d130', 'spiral', 'search', NULL, false, false, false, 'This is call 3 in a row to "search" with the same arguments (after calls 1 and 2). Do not retry. Use the result you already have, or take a different approach.', 'abc5dc26f7befac032b9352eba30dd42
35e7308608f0335a5221d130
search
first

storming
spiral
search
first
this is call 3 in a row to "search" with the same arguments (after calls 1 and 2). do not retry. use the result you already have, or take a different approach.
refund policy', NULL, NULL, NULL);
INSERT INTO public.events VALUES ('012e085fed4e62cb40fb81a4e4343898', '2026-12-31 04:59:00.952109+00', 1, 'storming', 'second', NULL, 'fae0ffdb46e173db3f59b66f', 'spiral', 'search', NULL, false, false, false, 'This is call 3 in a row to "search" with the same arguments (after calls 1 and 2). Do not retry. Use the result you already have, or take a different approach.', '012e085fed4e62cb40fb81a4e4343898
fae0ffdb46e173db3f59b66f
search
second

storming
spiral
search
second
this is call 3 in a row to "search" with the same arguments (after calls 1 and 2). do not retry. use the result you already have, or take a different approach.
refund policy', NULL, NULL, NULL);
INSERT INTO public.events VALUES ('0f192731f9165f04061479e3de0bd0ff', '2026-12-31 04:59:00.964043+00', 1, 'storming', 'third', NULL, 'dc13dc7975677902d9f6c742', 'spiral', 'search', NULL, false, false, false, 'This is call 3 in a row to "search" with the same arguments (after calls 1 and 2). Do not retry. Use the result you already have, or take a different approach.', '0f192731f9165f04061479e3de0bd0ff
dc13dc7975677902d9f6c742
search
third

storming
spiral
search
third
this is call 3 in a row to "search" with the same arguments (after calls 1 and 2). do not retry. use the result you already have, or take a different approach.
refund policy', NULL, NULL, NULL);
INSERT INTO public.events VALUES ('a4c87b8b0edc63797d6af9f12a1a004f', '2026-12-31 04:59:01.825941+00', 1, 'sessions', 'resumed', NULL, 'bd7287d0d01410a294e57d91', 'budget', NULL, NULL, false, true, false, 'This session has spent $5.50 of its $5.00 budget. Do not retry. Stop now and report what you have so far.', 'a4c87b8b0edc63797d6af9f12a1a004f
bd7287d0d01410a294e57d91
resumed

sessions
budget
resumed
this session has spent $5.50 of its $5.00 budget. do not retry. stop now and report what you have so far.', NULL, NULL, NULL);
INSERT INTO public.events VALUES ('10f501e290fed935b99ad79aaba99ce5', '2026-12-31 04:59:01.889816+00', 1, 'sessions', 'proxy-halted', '166e60368066', 'afdd357544941f92a7ecb426', 'spiral', 'search', NULL, false, true, false, '"search" has returned the same result 3 times for these arguments (calls 1, 2 and 3). Do not retry. Use that result, or take a different approach.', '10f501e290fed935b99ad79aaba99ce5
afdd357544941f92a7ecb426
search
proxy-halted
shop-model
166e60368066

sessions
 
spiral
search
proxy-halted
shop-model
"search" has returned the same result 3 times for these arguments (calls 1, 2 and 3). do not retry. use that result, or take a different approach.
{"query":"refund policy"}
returns are taken for 30 days.', NULL, 'shop-model', NULL);
INSERT INTO public.folded_trips VALUES ('012e085fed4e62cb40fb81a4e4343898', 'f65a7e48ec89a9c9a9a25cb38b3b294d');
INSERT INTO public.folded_trips VALUES ('0f192731f9165f04061479e3de0bd0ff', 'f65a7e48ec89a9c9a9a25cb38b3b294d');
INSERT INTO public.key_uses VALUES ('01b216245fba', '2026-12-31 04:58:58.284953+00');
INSERT INTO public.key_uses VALUES ('322df7fe7add', '2026-12-31 04:58:58.373829+00');
INSERT INTO public.key_uses VALUES ('36d572cabadd', '2026-12-31 04:58:58.348662+00');
INSERT INTO public.key_uses VALUES ('9c97eb4ec0b2', '2026-12-31 04:58:58.38316+00');
INSERT INTO public.key_uses VALUES ('a65932956a99', '2026-12-31 04:58:58.351819+00');
INSERT INTO public.key_uses VALUES ('cdd0e69b0a03', '2026-12-31 04:58:58.289343+00');
INSERT INTO public.key_uses VALUES ('ea6c67e2832e', '2026-12-31 04:58:58.467991+00');
INSERT INTO public.key_uses VALUES ('1472b50758f5', '2026-12-31 04:59:01.111205+00');
INSERT INTO public.key_uses VALUES ('236bbd6b117a', '2026-12-31 04:59:00.963907+00');
INSERT INTO public.key_uses VALUES ('4e18079de953', '2026-12-31 04:59:01.085034+00');
INSERT INTO public.key_uses VALUES ('6a3692b5f337', '2026-12-31 04:59:01.823557+00');
INSERT INTO public.key_uses VALUES ('6dc1b29aef41', '2026-12-31 04:59:01.321815+00');
INSERT INTO public.key_uses VALUES ('ccff7fd51d18', '2026-12-31 04:59:01.897132+00');
INSERT INTO public.key_uses VALUES ('b4d5dcdadb57', '2026-12-31 04:59:01.994551+00');
INSERT INTO public.key_uses VALUES ('6bb1f46d29d5', '2026-12-31 04:59:02.042618+00');
INSERT INTO public.key_uses VALUES ('6d6e3185d609', '2026-12-31 04:59:04.87101+00');
INSERT INTO public.key_uses VALUES ('ee34ecce0431', '2026-12-31 04:59:04.838091+00');
INSERT INTO public.keys VALUES ('e59561eabe99', 1, '592214e33f6b30e3', '27e1208ff35bf59ed1f2ad682b102f27d40c2cd2ddaedbdc282e8268ed3a7a53', 'rg_595e007', '', '2026-12-30 04:58:54.966586+00', NULL, NULL);
INSERT INTO public.keys VALUES ('6bb1f46d29d5', 1, NULL, '4309d99c87577e0bee523437da4e3c8ea79abd0a6441b23ebb9f94d52385c303', 'rga_52d523', 'First admin', '2026-12-30 04:58:54.966586+00', NULL, 'admin');
INSERT INTO public.keys VALUES ('cdd0e69b0a03', 1, 'bd569fe394d2e279', 'baa98640326c4a1c658cd52b4da42f17bb02efdeb1b0f3d95bc39768d62564fe', 'rg_85e45d3', 'Kundendienst, Köln', '2026-12-30 04:58:55.086068+00', NULL, NULL);
INSERT INTO public.keys VALUES ('01b216245fba', 1, '6c4b2ba311c152c5', 'fccad80ebaac257e8dd373463c1a72e82ba4620ba3b254a13e6e575704575a97', 'rg_0e4c8cb', 'Kundendienst, Köln', '2026-12-30 04:58:55.133926+00', NULL, NULL);
INSERT INTO public.keys VALUES ('36d572cabadd', 1, 'b1f8f8a9059bf700', '745e40faabba2bd6d08ad4c861b35a3cf80281aea9ef8fdcf0be893b27a4b486', 'rg_00b5f49', 'Kundendienst, Köln', '2026-12-30 04:58:55.177029+00', NULL, NULL);
INSERT INTO public.keys VALUES ('a65932956a99', 1, '153c43808ed60cba', '4387286b023d0914ffb54a8e8aa03a697aa31a6de92eff437f6e76fb25ebc9e8', 'rg_5bbca39', 'Kundendienst, Köln', '2026-12-30 04:58:55.221411+00', NULL, NULL);
INSERT INTO public.keys VALUES ('322df7fe7add', 1, '8179c34ee2be4faf', '90b9843872f57ed3759050a8bbaf7dd4f3c139ae873a311f91a3403f2d9c5454', 'rg_019eaa3', 'Kundendienst, Köln', '2026-12-30 04:58:55.271191+00', NULL, NULL);
INSERT INTO public.keys VALUES ('6a3692b5f337', 1, '13a8d2dfb54cff85', '891e9172771cfb7d44f5012252f045468379f964d62fb27dfb76bf57b4096ef6', 'rg_58612df', 'Kundendienst, Köln', '2026-12-30 04:58:55.316177+00', NULL, NULL);
INSERT INTO public.keys VALUES ('6dc1b29aef41', 1, '9c39ca7aa234d7e5', '8b8e00f6355b8eaf447838168972d5e63bd6c77b656840f3716177174a571b6b', 'rg_8775229', 'Kundendienst, Köln', '2026-12-30 04:58:55.362657+00', NULL, NULL);
INSERT INTO public.keys VALUES ('4e18079de953', 1, '6a58ca70584169fe', '9d634b5ab49a4a5326729c55d72c186c0a7f649182936c8951a2c3441a421f20', 'rg_d7e7b5a', 'Kundendienst, Köln', '2026-12-30 04:58:55.407711+00', NULL, NULL);
INSERT INTO public.keys VALUES ('1472b50758f5', 1, '2f2fd422febb302f', '1b2bc42e83ed9b79a3c34ce47abce1ed64e53d6f70cf7d9ca6c6f6d0c4d5b44f', 'rg_2b55f56', 'Kundendienst, Köln', '2026-12-30 04:58:55.458862+00', NULL, NULL);
INSERT INTO public.keys VALUES ('236bbd6b117a', 1, '1e07e354dd6fe20f', '96b290394fefb17e7f4e1010b4d451121e3029ef52b5801d52b3db20a9cdccdb', 'rg_735a9fd', 'Kundendienst, Köln', '2026-12-30 04:58:55.499738+00', NULL, NULL);
INSERT INTO public.keys VALUES ('9c97eb4ec0b2', 1, '4cd6a1021a37682a', '6e7d78e11ce9fd2cba947c807c5d8be00849c27ef6c95844270629c50f7cd359', 'rg_30ffdff', 'Kundendienst, Köln', '2026-12-30 04:58:55.544342+00', NULL, NULL);
INSERT INTO public.keys VALUES ('ea6c67e2832e', 1, '74286abbb368c4df', '1fad8d9b1a55f6930b2437590e862fbbbb355d5a04e6418ec34b1008865cf3bb', 'rg_56dccaa', 'Kundendienst, Köln', '2026-12-30 04:58:55.5873+00', NULL, NULL);
INSERT INTO public.keys VALUES ('ccff7fd51d18', 1, '51bf0800b1960453', 'e88da2a4d879098d9062a4db35acbd499bed47cac31e27dc2005b358b76578ea', 'rg_0ff0256', 'Kundendienst, Köln', '2026-12-30 04:58:55.646454+00', NULL, NULL);
INSERT INTO public.keys VALUES ('e0ead996c3e1', 1, '8e29ca06b8265edf', '9327939f39ac92c25e3e393baa9b1be34f1ee2d0f119a1319ebb7c329402fc48', 'rg_c079b06', 'Kundendienst, Köln', '2026-12-30 04:58:55.728264+00', NULL, NULL);
INSERT INTO public.keys VALUES ('ee34ecce0431', 1, '35817744a60f825e', '0857b22142fd44032c1bf3169c899403a6f02272cd46c0bb53f6e12600b4e587', 'rg_f6afbe9', 'Kundendienst, Köln', '2026-12-30 04:58:55.838783+00', NULL, NULL);
INSERT INTO public.keys VALUES ('6d6e3185d609', 1, '9a9ebf51cabec0e1', '01e2daac8ec9cdab6d567b7533e751c88a35e96b8d73ef351f836a8e2563ff95', 'rg_72742c8', 'Kundendienst, Köln', '2026-12-30 04:58:55.886417+00', NULL, NULL);
INSERT INTO public.keys VALUES ('a044af80560c', 1, 'bd569fe394d2e279', '2c535582125adef210108c0e334295c30ce86d983a74adbbc34ef78044c32100', 'rg_25f375b', 'Leaked', '2026-12-31 04:58:57.906687+00', '2026-12-31 04:58:57.949803+00', NULL);
INSERT INTO public.keys VALUES ('7a5de400644c', 1, NULL, '2a07408aebb8b850a456331bbda2e1cc871a0e92988161031bdd2b8b900d0140', 'rga_4b4e83', 'Finance', '2026-12-31 04:59:01.93645+00', NULL, 'viewer');
INSERT INTO public.keys VALUES ('b4d5dcdadb57', 1, NULL, '561219e6ce7088db0c819cd6764037ac5805e9dce1de298fa22b643a11e0da3c', 'rga_59c88e', 'On-call', '2026-12-31 04:59:01.94802+00', NULL, 'operator');
INSERT INTO public.keys VALUES ('9251500cc4ab', 1, NULL, '166239bef756e85049b89a18b581c7d79f2cc9aff19491c9ef145287683aa2a6', 'rga_ac4b0a', 'Former', '2026-12-31 04:59:01.966097+00', '2026-12-31 04:59:01.977411+00', 'admin');
INSERT INTO public.logins VALUES ('cc0159e18953262b498dbceb38f6c390afb5f6aa96a8267286d409f9d2f339ff', '6bb1f46d29d5', '2027-01-14 04:58:58.059736+00');
INSERT INTO public.notifications VALUES ('f65a7e48ec89a9c9a9a25cb38b3b294d', '1e07e354dd6fe20f', 'trip.summary', '2026-12-31 05:00:00.977779+00', 'abc5dc26f7befac032b9352eba30dd42', '{"reason": "spiral", "tool_name": "search", "limit": null, "host": null, "halt": false, "first_at": "2026-12-31T04:59:00.952109Z", "last_at": "2026-12-31T04:59:00.964043Z", "last_event_id": "0f192731f9165f04061479e3de0bd0ff", "customer_ids": [], "count": 2, "total": 3}');
INSERT INTO public.notifications VALUES ('95f1dc1d484fc007c7c429430f656f10', '2f2fd422febb302f', 'cap.warning', '2026-12-31 04:59:01.125683+00', '95f1dc1d484fc007c7c429430f656f10', '{"customer_id": null, "period": "day", "began": "2026-12-31", "resets_at": "2027-01-01T00:00:00Z", "spent_usd": "8", "cap_usd": "10"}');
INSERT INTO public.runs VALUES ('d53f431819a22656c3d612fe:0', '153c43808ed60cba', 'yesterday', NULL, NULL, 'shop-model', NULL, NULL, 'ended', NULL, false, 0, '7', 7, 1798606735.9092891, 1798606735.9092891, 20817, 1374511909, '{"budget.tokens": 120.0, "budget.spent_usd": 7.0}');
INSERT INTO public.runs VALUES ('a9ff8e8087b986ccdbe275af:0', '8179c34ee2be4faf', 'yesterday', NULL, 'acme', 'shop-model', NULL, NULL, 'ended', NULL, false, 0, '2', 2, 1798606735.9115665, 1798606735.9115665, 20817, 637181488, '{"budget.tokens": 120.0, "budget.spent_usd": 2.0}');
INSERT INTO public.runs VALUES ('c7eb4f98f6ed69ca9104e26f:0', 'b1f8f8a9059bf700', 'yesterday-globex', NULL, 'globex', 'shop-model', NULL, NULL, 'ended', NULL, false, 0, '4', 4, 1798606735.9065871, 1798606735.9065871, 20817, 818637692, '{"budget.tokens": 120.0, "budget.spent_usd": 4.0}');
INSERT INTO public.runs VALUES ('2979f23aea6bce236399c91f:0', 'b1f8f8a9059bf700', 'yesterday-acme', NULL, 'acme', 'shop-model', NULL, NULL, 'ended', NULL, false, 0, '3', 3, 1798606735.9027264, 1798606735.9027264, 20817, 1378417741, '{"budget.tokens": 120.0, "budget.spent_usd": 3.0}');
INSERT INTO public.runs VALUES ('128056b51b44c617ca9eb8a2:3967406410050873939', 'bd569fe394d2e279', 'halted', 'first', NULL, NULL, NULL, 'lookup', 'halted', 'spiral', true, 2, '0', 0, 1798693138.0839698, 1798693138.1141624, 20818, 1662321246, '{"budget.calls": 3.0, "spiral.refused_when_eager": 1.0, "spiral.refused_when_balanced": 1.0, "spiral.refused_when_cautious": 1.0}');
INSERT INTO public.runs VALUES ('7f470a14f99e74fe59a081db:0', 'bd569fe394d2e279', 'refused', NULL, NULL, NULL, NULL, 'search', 'live', NULL, true, 2, '0', 0, 1798693138.070546, 1798693138.079057, 20818, 49735587, '{"budget.calls": 3.0, "spiral.refused_when_eager": 1.0, "spiral.refused_when_balanced": 1.0, "spiral.refused_when_cautious": 1.0}');
INSERT INTO public.runs VALUES ('017bc3881214bc1e3c834cc2:11036709119522907062', 'bd569fe394d2e279', 'with-history', '0ebc7c99edc0', NULL, 'shop-model', NULL, 'search', 'live', NULL, false, 2, '0.06', 0.06, 1798693138.2194982, 1798693138.2693248, 20818, 956630528, '{"budget.calls": 2.0, "budget.tokens": 240.0, "budget.spent_usd": 0.04, "budget.needed_usd": 0.0432, "context.advisory_tokens": 32.0}');
INSERT INTO public.runs VALUES ('1cc100d9fa288ef0eb84ac68:5035530648757331978', 'bd569fe394d2e279', 'coding', 'prompt-1', NULL, NULL, NULL, 'Bash', 'live', NULL, false, 3, '0', 0, 1798693138.1464045, 1798693138.1767356, 20818, 289357863, '{"budget.calls": 3.0, "context.advisory_tokens": 25.0}');
INSERT INTO public.runs VALUES ('5a41947ee1ada6e6b99329d2:5551939580870663603', 'bd569fe394d2e279', 'chained', '0d4bd81c33ff', NULL, 'shop-model', NULL, 'search', 'live', NULL, false, 2, '0.06', 0.06, 1798693138.2322876, 1798693138.2806878, 20818, 2020932729, '{"budget.calls": 2.0, "budget.tokens": 240.0, "budget.spent_usd": 0.04, "budget.needed_usd": 0.0408, "context.advisory_tokens": 128.0}');
INSERT INTO public.runs VALUES ('bb024fcba7c75828344b458a:0', '6c4b2ba311c152c5', 'spender', NULL, NULL, NULL, NULL, NULL, 'live', NULL, false, 0, '4.25', 4.25, 1798693138.1422093, 1798693138.2850766, 20818, 1480418127, '{"budget.spent_usd": 4.25, "budget.needed_usd": 7.25}');
INSERT INTO public.runs VALUES ('d418aae83816473c6f981c97:0', 'bd569fe394d2e279', 'retried', NULL, NULL, NULL, NULL, 'search', 'live', NULL, false, 1, '0.25', 0.25, 1798693138.2896907, 1798693138.2896907, 20818, 799157524, '{"budget.calls": 1.0, "budget.spent_usd": 0.25}');
INSERT INTO public.runs VALUES ('8bc3628bfe71e1a26a339824:0', 'bd569fe394d2e279', 'looping', NULL, NULL, NULL, NULL, 'search', 'live', NULL, false, 2, '0', 0, 1798693138.1199718, 1798693138.1227622, 20818, 1356867039, '{"budget.calls": 2.0}');
INSERT INTO public.runs VALUES ('00f5757814787617b0a999a2:0', 'bd569fe394d2e279', 'delegating', NULL, NULL, NULL, NULL, 'researcher', 'live', NULL, false, 0, '0', 0, 1798693138.128669, 1798693138.132317, 20818, 1819971943, '{"delegation.total": 2.0, "delegation.minutes": 0.00006080071131388347, "delegation.per_worker": 2.0}');
INSERT INTO public.runs VALUES ('4c8b5e536db5e59700256dd2:0', 'bd569fe394d2e279', 'holding', NULL, NULL, NULL, NULL, NULL, 'live', NULL, false, 0, '1.5', 1.5, 1798693138.1363406, 1798693138.2831144, 20818, 396664798, '{"budget.spent_usd": 1.5, "budget.needed_usd": 3.5}');
INSERT INTO public.runs VALUES ('ec0b70b880ba8b258ad7006c:0', '153c43808ed60cba', 'today', NULL, NULL, 'shop-model', NULL, NULL, 'live', NULL, false, 0, '1.5', 1.5, 1798693138.352426, 1798693138.352426, 20818, 1115567671, '{"budget.tokens": 120.0, "budget.spent_usd": 1.5}');
INSERT INTO public.runs VALUES ('4538ef91744f2e674e0eb0d3:0', '8179c34ee2be4faf', 'today', NULL, 'acme', 'shop-model', NULL, NULL, 'live', NULL, false, 0, '1.25', 1.25, 1798693138.3710055, 1798693138.3710055, 20818, 1355131423, '{"budget.tokens": 120.0, "budget.spent_usd": 1.25}');
INSERT INTO public.runs VALUES ('414e11685f24c9d013a770b8:0', 'b1f8f8a9059bf700', 'globex-1', NULL, 'globex', 'shop-model', NULL, NULL, 'live', NULL, false, 0, '2.5', 2.5, 1798693138.3469548, 1798693138.3469548, 20818, 1334579533, '{"budget.tokens": 120.0, "budget.spent_usd": 2.5}');
INSERT INTO public.runs VALUES ('af74418d8b7184914c76246f:0', 'b1f8f8a9059bf700', 'overspent', NULL, 'Müller & Söhne', 'shop-model', NULL, NULL, 'halted', 'budget', true, 0, '6.5', 6.5, 1798693138.34907, 1798693138.34907, 20818, 1237168748, '{"budget.tokens": 120.0, "budget.spent_usd": 6.5}');
INSERT INTO public.runs VALUES ('0b53d89a363f304ddef4da39:0', 'b1f8f8a9059bf700', 'acme-2', NULL, 'acme', 'unpriced-model', NULL, NULL, 'live', NULL, false, 0, '0.75', 0.75, 1798693138.3436372, 1798693138.3436372, 20818, 902455873, '{"budget.tokens": 110000.0, "budget.spent_usd": 0.75}');
INSERT INTO public.runs VALUES ('028d4af723fd5bf6a84495ff:0', '8179c34ee2be4faf', 'anonymous', NULL, NULL, 'shop-model', NULL, NULL, 'live', NULL, false, 0, '0.5', 0.5, 1798693138.3753247, 1798693138.3753247, 20818, 1711795975, '{"budget.tokens": 120.0, "budget.spent_usd": 0.5}');
INSERT INTO public.runs VALUES ('ae3e5c9013d27a68340e46fb:0', '9a9ebf51cabec0e1', 'worker', NULL, 'acme', 'shop-model', NULL, NULL, 'live', NULL, false, 0, '2', 2, 1798693138.3914974, 1798693138.3914974, 20818, 369968816, '{"budget.tokens": 120.0, "budget.spent_usd": 2.0}');
INSERT INTO public.runs VALUES ('dec26d936ee53a77d198208a:0', '35817744a60f825e', 'worker', NULL, 'acme', 'shop-model', NULL, NULL, 'live', NULL, false, 0, '2', 2, 1798693138.389185, 1798693138.389185, 20818, 401681049, '{"budget.tokens": 120.0, "budget.spent_usd": 2.0}');
INSERT INTO public.runs VALUES ('2b6dac3ee7eb7ec1e3ff5081:9183414184358914312', '4cd6a1021a37682a', 'owing', '53732665c340', 'acme', 'shop-model', NULL, NULL, 'live', NULL, false, 0, '0.0006', 0.0006, 1798693138.3782299, 1798693138.3808024, 20818, 741923507, '{"budget.needed_usd": 0.0006, "context.advisory_tokens": 6.0}');
INSERT INTO public.runs VALUES ('e4d09a60f75b72cad095d75c:0', 'b1f8f8a9059bf700', 'acme-1', NULL, 'acme', 'shop-model', NULL, NULL, 'live', NULL, false, 0, '1.25', 1.25, 1798693138.3414383, 1798693138.3414383, 20818, 1581818596, '{"budget.tokens": 120.0, "budget.spent_usd": 1.25}');
INSERT INTO public.runs VALUES ('4d0aa74dce1ea6ae3715fa27:0', '1e07e354dd6fe20f', 'third', NULL, NULL, NULL, NULL, 'search', 'live', NULL, true, 2, '0', 0, 1798693140.955091, 1798693140.964043, 20818, 1668666557, '{"budget.calls": 3.0, "spiral.refused_when_eager": 1.0, "spiral.refused_when_balanced": 1.0, "spiral.refused_when_cautious": 1.0}');
INSERT INTO public.runs VALUES ('890cc6fe820883c211e65ba8:0', '1e07e354dd6fe20f', 'first', NULL, NULL, NULL, NULL, 'search', 'live', NULL, true, 2, '0', 0, 1798693140.941738, 1798693140.9457467, 20818, 1740332665, '{"budget.calls": 3.0, "spiral.refused_when_eager": 1.0, "spiral.refused_when_balanced": 1.0, "spiral.refused_when_cautious": 1.0}');
INSERT INTO public.runs VALUES ('631cfa9d6bf9ab23447fe526:0', '1e07e354dd6fe20f', 'second', NULL, NULL, NULL, NULL, 'search', 'live', NULL, true, 2, '0', 0, 1798693140.948039, 1798693140.952109, 20818, 1422338553, '{"budget.calls": 3.0, "spiral.refused_when_eager": 1.0, "spiral.refused_when_balanced": 1.0, "spiral.refused_when_cautious": 1.0}');
INSERT INTO public.runs VALUES ('6709682e3c0a0d692a4f00a9:0', '51bf0800b1960453', 'wordy', NULL, NULL, NULL, NULL, NULL, 'live', NULL, false, 0, '0.1', 0.1, 1798693141.8480458, 1798693141.8480458, 20818, 2064881985, '{"budget.tokens": 700.0, "budget.spent_usd": 0.1}');
INSERT INTO public.runs VALUES ('0e3ca6d025f45b7909b2e1a3:0', '9c39ca7aa234d7e5', 'settled', NULL, 'acme', NULL, NULL, NULL, 'live', NULL, false, 0, '0.5', 0.5, 1798693141.3191597, 1798693141.3221064, 20818, 473310651, '{"budget.spent_usd": 0.5, "budget.needed_usd": 2.0}');
INSERT INTO public.runs VALUES ('b38582bb777bb22444eec021:13892638026305337961', '51bf0800b1960453', 'proxy-halted', '166e60368066', NULL, 'shop-model', NULL, 'search', 'halted', 'spiral', true, 5, '0.08', 0.08, 1798693141.8725002, 1798693141.895205, 20818, 315194396, '{"budget.calls": 3.0, "budget.tokens": 360.0, "budget.spent_usd": 0.06, "budget.needed_usd": 0.0645, "context.advisory_tokens": 45.0, "spiral.refused_when_eager": 1.0, "spiral.refused_when_balanced": 1.0}');
INSERT INTO public.runs VALUES ('d6b2c199a73cc266935fc53e:0', '13a8d2dfb54cff85', 'open', NULL, 'acme', 'shop-model', NULL, NULL, 'live', NULL, false, 0, '1', 1, 1798693141.3158548, 1798693141.8236804, 20818, 730012107, '{"budget.tokens": 120.0, "budget.spent_usd": 1.0, "budget.needed_usd": 3.0}');
INSERT INTO public.runs VALUES ('bd7287d0d01410a294e57d91:0', '51bf0800b1960453', 'resumed', NULL, NULL, NULL, NULL, NULL, 'live', NULL, true, 0, '5.5', 5.5, 1798693141.825941, 1798693141.825941, 20818, 1129011497, '{"budget.spent_usd": 5.5}');
INSERT INTO public.runs VALUES ('44f9ee5c2a303e04ca3b4b24:0', '51bf0800b1960453', 'stopped', NULL, NULL, NULL, NULL, 'search', 'live', NULL, false, 1, '0.75', 0.75, 1798693141.8499634, 1798693141.8499634, 20818, 56074180, '{"budget.calls": 1.0, "budget.spent_usd": 0.75}');
INSERT INTO public.runs VALUES ('512104e63d4c5678ec68715d:0', '51bf0800b1960453', 'many-holds', NULL, NULL, NULL, NULL, NULL, 'live', NULL, false, 0, '2.57', 2.57, 1798693141.3254716, 1798693141.8215063, 20818, 409329355, '{"budget.spent_usd": 2.57}');
INSERT INTO public.runs VALUES ('61704ce1d00842f3640144a1:0', '6a58ca70584169fe', 'retried', NULL, 'acme', NULL, NULL, NULL, 'live', NULL, false, 0, '0.25', 0.25, 1798693141.0861688, 1798693141.0861688, 20818, 1067376279, '{"budget.spent_usd": 0.25, "budget.needed_usd": 1.25}');
INSERT INTO public.runs VALUES ('6a2997b4df883e55b517ab96:0', '2f2fd422febb302f', 'first', NULL, NULL, 'shop-model', NULL, NULL, 'live', NULL, false, 0, '8', 8, 1798693141.1133137, 1798693141.1133137, 20818, 1811482991, '{"budget.tokens": 120.0, "budget.spent_usd": 8.0}');
INSERT INTO public.runs VALUES ('b5e75da4614cdea4acbaf891:0', '9a9ebf51cabec0e1', 'earlier', NULL, 'acme', 'shop-model', NULL, 'read', 'live', NULL, false, 1, '1', 1, 1798693142.2954917, 1798693142.2954917, 20818, 399581378, '{"budget.calls": 1.0, "budget.tokens": 120.0, "budget.spent_usd": 1.0}');
INSERT INTO public.runs VALUES ('a74daf7676f2716561e71d46:0', '35817744a60f825e', 'earlier', NULL, 'acme', 'shop-model', NULL, 'read', 'live', NULL, false, 1, '1', 1, 1798693142.2931817, 1798693142.2931817, 20818, 1540682872, '{"budget.calls": 1.0, "budget.tokens": 120.0, "budget.spent_usd": 1.0}');
INSERT INTO public.spend VALUES ('b1f8f8a9059bf700', 'globex', '2026-12-30', 'shop-model', 4, 0, 0, 0, 100, 20);
INSERT INTO public.spend VALUES ('b1f8f8a9059bf700', 'acme', '2026-12-30', 'shop-model', 3, 0, 0, 0, 100, 20);
INSERT INTO public.spend VALUES ('153c43808ed60cba', '', '2026-12-30', 'shop-model', 7, 0, 0, 0, 100, 20);
INSERT INTO public.spend VALUES ('8179c34ee2be4faf', 'acme', '2026-12-30', 'shop-model', 2, 0, 0, 0, 100, 20);
INSERT INTO public.spend VALUES ('bd569fe394d2e279', '', '2026-12-31', 'shop-model', 0, 120000000000, 0, 0, 600, 120);
INSERT INTO public.spend VALUES ('6c4b2ba311c152c5', '', '2026-12-31', '', 4, 250000000000, 0, 0, 0, 0);
INSERT INTO public.spend VALUES ('bd569fe394d2e279', '', '2026-12-31', '', 1, 750000000000, 0, 0, 0, 0);
INSERT INTO public.spend VALUES ('8179c34ee2be4faf', 'acme', '2026-12-31', 'shop-model', 1, 250000000000, 0, 0, 100, 20);
INSERT INTO public.spend VALUES ('153c43808ed60cba', '', '2026-12-31', 'shop-model', 1, 500000000000, 0, 0, 100, 20);
INSERT INTO public.spend VALUES ('b1f8f8a9059bf700', 'globex', '2026-12-31', 'shop-model', 2, 500000000000, 0, 0, 100, 20);
INSERT INTO public.spend VALUES ('4cd6a1021a37682a', 'globex', '2026-12-31', 'shop-model', 0, 600000000, 0, 0, 6, 0);
INSERT INTO public.spend VALUES ('b1f8f8a9059bf700', 'Müller & Söhne', '2026-12-31', 'shop-model', 6, 500000000000, 0, 0, 100, 20);
INSERT INTO public.spend VALUES ('b1f8f8a9059bf700', 'acme', '2026-12-31', 'unpriced-model', 0, 750000000000, 0, 750000000000, 100000, 10000);
INSERT INTO public.spend VALUES ('8179c34ee2be4faf', '', '2026-12-31', 'shop-model', 0, 500000000000, 0, 0, 100, 20);
INSERT INTO public.spend VALUES ('4cd6a1021a37682a', 'acme', '2026-12-31', 'shop-model', 0, 600000000, 0, 0, 6, 0);
INSERT INTO public.spend VALUES ('b1f8f8a9059bf700', 'acme', '2026-12-31', 'shop-model', 1, 250000000000, 0, 0, 100, 20);
INSERT INTO public.spend VALUES ('74286abbb368c4df', 'stayer', '2026-12-31', 'shop-model', 1, 600000000, 0, 0, 106, 20);
INSERT INTO public.spend VALUES ('74286abbb368c4df', '', '2026-12-31', 'shop-model', 2, 600000000, 0, 0, 106, 20);
INSERT INTO public.spend VALUES ('6a58ca70584169fe', 'acme', '2026-12-31', '', 0, 250000000000, 0, 0, 0, 0);
INSERT INTO public.spend VALUES ('2f2fd422febb302f', '', '2026-12-31', 'shop-model', 8, 0, 0, 0, 100, 20);
INSERT INTO public.spend VALUES ('51bf0800b1960453', '', '2026-12-31', '', 8, 920000000000, 0, 0, 600, 100);
INSERT INTO public.spend VALUES ('9c39ca7aa234d7e5', 'acme', '2026-12-31', '', 0, 500000000000, 0, 0, 0, 0);
INSERT INTO public.spend VALUES ('51bf0800b1960453', '', '2026-12-31', 'shop-model', 0, 80000000000, 0, 0, 400, 80);
INSERT INTO public.spend VALUES ('13a8d2dfb54cff85', 'acme', '2026-12-31', 'shop-model', 1, 0, 0, 0, 100, 20);
INSERT INTO public.spend VALUES ('35817744a60f825e', 'acme', '2026-12-31', 'shop-model', 3, 0, 0, 0, 200, 40);
INSERT INTO public.spend VALUES ('9a9ebf51cabec0e1', 'acme', '2026-12-31', 'shop-model', 3, 0, 0, 0, 200, 40);
INSERT INTO public.spend_ranks VALUES ('b1f8f8a9059bf700', 'globex', '2026-12-30', 4, 0);
INSERT INTO public.spend_ranks VALUES ('b1f8f8a9059bf700', 'acme', '2026-12-30', 3, 0);
INSERT INTO public.spend_ranks VALUES ('153c43808ed60cba', '', '2026-12-30', 7, 0);
INSERT INTO public.spend_ranks VALUES ('8179c34ee2be4faf', 'acme', '2026-12-30', 2, 0);
INSERT INTO public.spend_ranks VALUES ('bd569fe394d2e279', '', '2026-12-31', 1, 870000000000);
INSERT INTO public.spend_ranks VALUES ('bd569fe394d2e279', '', '2026-12', 1, 870000000000);
INSERT INTO public.spend_ranks VALUES ('bd569fe394d2e279', '', '', 1, 870000000000);
INSERT INTO public.spend_ranks VALUES ('6c4b2ba311c152c5', '', '2026-12-31', 4, 250000000000);
INSERT INTO public.spend_ranks VALUES ('6c4b2ba311c152c5', '', '2026-12', 4, 250000000000);
INSERT INTO public.spend_ranks VALUES ('6c4b2ba311c152c5', '', '', 4, 250000000000);
INSERT INTO public.spend_ranks VALUES ('8179c34ee2be4faf', 'acme', '2026-12-31', 1, 250000000000);
INSERT INTO public.spend_ranks VALUES ('8179c34ee2be4faf', 'acme', '2026-12', 3, 250000000000);
INSERT INTO public.spend_ranks VALUES ('8179c34ee2be4faf', 'acme', '', 3, 250000000000);
INSERT INTO public.spend_ranks VALUES ('153c43808ed60cba', '', '2026-12-31', 1, 500000000000);
INSERT INTO public.spend_ranks VALUES ('153c43808ed60cba', '', '2026-12', 8, 500000000000);
INSERT INTO public.spend_ranks VALUES ('153c43808ed60cba', '', '', 8, 500000000000);
INSERT INTO public.spend_ranks VALUES ('b1f8f8a9059bf700', 'globex', '2026-12-31', 2, 500000000000);
INSERT INTO public.spend_ranks VALUES ('b1f8f8a9059bf700', 'globex', '2026-12', 6, 500000000000);
INSERT INTO public.spend_ranks VALUES ('b1f8f8a9059bf700', 'globex', '', 6, 500000000000);
INSERT INTO public.spend_ranks VALUES ('4cd6a1021a37682a', 'globex', '2026-12-31', 0, 600000000);
INSERT INTO public.spend_ranks VALUES ('4cd6a1021a37682a', 'globex', '2026-12', 0, 600000000);
INSERT INTO public.spend_ranks VALUES ('4cd6a1021a37682a', 'globex', '', 0, 600000000);
INSERT INTO public.spend_ranks VALUES ('b1f8f8a9059bf700', 'Müller & Söhne', '2026-12-31', 6, 500000000000);
INSERT INTO public.spend_ranks VALUES ('b1f8f8a9059bf700', 'Müller & Söhne', '2026-12', 6, 500000000000);
INSERT INTO public.spend_ranks VALUES ('b1f8f8a9059bf700', 'Müller & Söhne', '', 6, 500000000000);
INSERT INTO public.spend_ranks VALUES ('b1f8f8a9059bf700', 'acme', '2026-12-31', 2, 0);
INSERT INTO public.spend_ranks VALUES ('b1f8f8a9059bf700', 'acme', '2026-12', 5, 0);
INSERT INTO public.spend_ranks VALUES ('b1f8f8a9059bf700', 'acme', '', 5, 0);
INSERT INTO public.spend_ranks VALUES ('8179c34ee2be4faf', '', '2026-12-31', 0, 500000000000);
INSERT INTO public.spend_ranks VALUES ('8179c34ee2be4faf', '', '2026-12', 0, 500000000000);
INSERT INTO public.spend_ranks VALUES ('8179c34ee2be4faf', '', '', 0, 500000000000);
INSERT INTO public.spend_ranks VALUES ('4cd6a1021a37682a', 'acme', '2026-12-31', 0, 600000000);
INSERT INTO public.spend_ranks VALUES ('4cd6a1021a37682a', 'acme', '2026-12', 0, 600000000);
INSERT INTO public.spend_ranks VALUES ('4cd6a1021a37682a', 'acme', '', 0, 600000000);
INSERT INTO public.spend_ranks VALUES ('74286abbb368c4df', 'stayer', '2026-12-31', 1, 600000000);
INSERT INTO public.spend_ranks VALUES ('74286abbb368c4df', 'stayer', '2026-12', 1, 600000000);
INSERT INTO public.spend_ranks VALUES ('74286abbb368c4df', 'stayer', '', 1, 600000000);
INSERT INTO public.spend_ranks VALUES ('74286abbb368c4df', '', '2026-12', 2, 600000000);
INSERT INTO public.spend_ranks VALUES ('74286abbb368c4df', '', '2026-12-31', 2, 600000000);
INSERT INTO public.spend_ranks VALUES ('74286abbb368c4df', '', '', 2, 600000000);
INSERT INTO public.spend_ranks VALUES ('6a58ca70584169fe', 'acme', '2026-12-31', 0, 250000000000);
INSERT INTO public.spend_ranks VALUES ('6a58ca70584169fe', 'acme', '2026-12', 0, 250000000000);
INSERT INTO public.spend_ranks VALUES ('6a58ca70584169fe', 'acme', '', 0, 250000000000);
INSERT INTO public.spend_ranks VALUES ('2f2fd422febb302f', '', '2026-12-31', 8, 0);
INSERT INTO public.spend_ranks VALUES ('2f2fd422febb302f', '', '2026-12', 8, 0);
INSERT INTO public.spend_ranks VALUES ('2f2fd422febb302f', '', '', 8, 0);
INSERT INTO public.spend_ranks VALUES ('51bf0800b1960453', '', '2026-12-31', 9, 0);
INSERT INTO public.spend_ranks VALUES ('51bf0800b1960453', '', '2026-12', 9, 0);
INSERT INTO public.spend_ranks VALUES ('51bf0800b1960453', '', '', 9, 0);
INSERT INTO public.spend_ranks VALUES ('9c39ca7aa234d7e5', 'acme', '2026-12-31', 0, 500000000000);
INSERT INTO public.spend_ranks VALUES ('9c39ca7aa234d7e5', 'acme', '2026-12', 0, 500000000000);
INSERT INTO public.spend_ranks VALUES ('9c39ca7aa234d7e5', 'acme', '', 0, 500000000000);
INSERT INTO public.spend_ranks VALUES ('13a8d2dfb54cff85', 'acme', '2026-12-31', 1, 0);
INSERT INTO public.spend_ranks VALUES ('13a8d2dfb54cff85', 'acme', '2026-12', 1, 0);
INSERT INTO public.spend_ranks VALUES ('13a8d2dfb54cff85', 'acme', '', 1, 0);
INSERT INTO public.spend_ranks VALUES ('35817744a60f825e', 'acme', '2026-12-31', 3, 0);
INSERT INTO public.spend_ranks VALUES ('35817744a60f825e', 'acme', '2026-12', 3, 0);
INSERT INTO public.spend_ranks VALUES ('35817744a60f825e', 'acme', '', 3, 0);
INSERT INTO public.spend_ranks VALUES ('9a9ebf51cabec0e1', 'acme', '2026-12-31', 3, 0);
INSERT INTO public.spend_ranks VALUES ('9a9ebf51cabec0e1', 'acme', '2026-12', 3, 0);
INSERT INTO public.spend_ranks VALUES ('9a9ebf51cabec0e1', 'acme', '', 3, 0);
INSERT INTO public.spend_sources VALUES ('24-92fb454ae1c1b4cc', 1798693135914324);
INSERT INTO public.spend_sources VALUES ('44-d33cbc20d2d87290', 1798693135914422);
INSERT INTO public.spend_sources VALUES ('7-80e7ad43c697633b', 1798693138306690);
INSERT INTO public.spend_sources VALUES ('12-800e459da543baec', 1798693138306751);
INSERT INTO public.spend_sources VALUES ('20-2f523749b4893569', 1798693138306776);
INSERT INTO public.spend_sources VALUES ('31-82eacbcae40e2459', 1798693138306827);
INSERT INTO public.spend_sources VALUES ('39-df6605b3570ad343', 1798693138306862);
INSERT INTO public.spend_sources VALUES ('22-188e724faeda4ac8', 1798693138404182);
INSERT INTO public.spend_sources VALUES ('30-bc951b12fa820864', 1798693138404214);
INSERT INTO public.spend_sources VALUES ('13-dc5b6f0a24bd76a1', 1798693138404133);
INSERT INTO public.spend_sources VALUES ('23-7084bf608524f75c', 1798693138404199);
INSERT INTO public.spend_sources VALUES ('38-878a1f7adeb37d28', 1798693138404239);
INSERT INTO public.spend_sources VALUES ('54-66a0724fd1a4b843', 1798693138404253);
INSERT INTO public.spend_sources VALUES ('57-8981ec2abd71937b', 1798693138404278);
INSERT INTO public.spend_sources VALUES ('11-f1e607784f335a81', 1798693138528893);
INSERT INTO public.spend_sources VALUES ('40-c2e3dbe37ec605e6', 1798693138528950);
INSERT INTO public.spend_sources VALUES ('50-e5ab00e703aef070', 1798693138528982);
INSERT INTO public.spend_sources VALUES ('26-7a9844a11ebe48c2', 1798693140972778);
INSERT INTO public.spend_sources VALUES ('49-c434f21f618ce6b9', 1798693140972866);
INSERT INTO public.spend_sources VALUES ('34-eeaf9ef433e21bc9', 1798693141124538);
INSERT INTO public.spend_sources VALUES ('37-1c7e759c8d2818cf', 1798693141124607);
INSERT INTO public.spend_sources VALUES ('18-5c752a527096d9b5', 1798693141898178);
INSERT INTO public.spend_sources VALUES ('53-5f71450287f69b31', 1798693141898211);
INSERT INTO public.spend_sources VALUES ('4-560a7c383b74050e', 1798693141898145);
INSERT INTO public.spend_sources VALUES ('33-e362f6866e751af9', 1798693141898196);
INSERT INTO public.spend_sources VALUES ('59-f422a1974653cf67', 1798693141898225);
INSERT INTO public.spend_sources VALUES ('62-2206a0f40224b25e', 1798693141898239);
INSERT INTO public.spend_sources VALUES ('63-135a2660698e0c05', 1798693141898252);
INSERT INTO public.spend_sources VALUES ('60-833ef461be2cdf4e', 1798693142924375);
INSERT INTO public.spend_totals VALUES ('b1f8f8a9059bf700', '2026-12-30', 'shop-model', 7, 0, 0, 0, 200, 40);
INSERT INTO public.spend_totals VALUES ('153c43808ed60cba', '2026-12-30', 'shop-model', 7, 0, 0, 0, 100, 20);
INSERT INTO public.spend_totals VALUES ('8179c34ee2be4faf', '2026-12-30', 'shop-model', 2, 0, 0, 0, 100, 20);
INSERT INTO public.spend_totals VALUES ('bd569fe394d2e279', '2026-12-31', 'shop-model', 0, 120000000000, 0, 0, 600, 120);
INSERT INTO public.spend_totals VALUES ('6c4b2ba311c152c5', '2026-12-31', '', 4, 250000000000, 0, 0, 0, 0);
INSERT INTO public.spend_totals VALUES ('bd569fe394d2e279', '2026-12-31', '', 1, 750000000000, 0, 0, 0, 0);
INSERT INTO public.spend_totals VALUES ('8179c34ee2be4faf', '2026-12-31', 'shop-model', 1, 750000000000, 0, 0, 200, 40);
INSERT INTO public.spend_totals VALUES ('153c43808ed60cba', '2026-12-31', 'shop-model', 1, 500000000000, 0, 0, 100, 20);
INSERT INTO public.spend_totals VALUES ('b1f8f8a9059bf700', '2026-12-31', 'shop-model', 10, 250000000000, 0, 0, 300, 60);
INSERT INTO public.spend_totals VALUES ('4cd6a1021a37682a', '2026-12-31', 'shop-model', 0, 1200000000, 0, 0, 12, 0);
INSERT INTO public.spend_totals VALUES ('b1f8f8a9059bf700', '2026-12-31', 'unpriced-model', 0, 750000000000, 0, 750000000000, 100000, 10000);
INSERT INTO public.spend_totals VALUES ('74286abbb368c4df', '2026-12-31', 'shop-model', 3, 1200000000, 0, 0, 212, 40);
INSERT INTO public.spend_totals VALUES ('6a58ca70584169fe', '2026-12-31', '', 0, 250000000000, 0, 0, 0, 0);
INSERT INTO public.spend_totals VALUES ('2f2fd422febb302f', '2026-12-31', 'shop-model', 8, 0, 0, 0, 100, 20);
INSERT INTO public.spend_totals VALUES ('51bf0800b1960453', '2026-12-31', '', 8, 920000000000, 0, 0, 600, 100);
INSERT INTO public.spend_totals VALUES ('9c39ca7aa234d7e5', '2026-12-31', '', 0, 500000000000, 0, 0, 0, 0);
INSERT INTO public.spend_totals VALUES ('51bf0800b1960453', '2026-12-31', 'shop-model', 0, 80000000000, 0, 0, 400, 80);
INSERT INTO public.spend_totals VALUES ('13a8d2dfb54cff85', '2026-12-31', 'shop-model', 1, 0, 0, 0, 100, 20);
INSERT INTO public.spend_totals VALUES ('35817744a60f825e', '2026-12-31', 'shop-model', 3, 0, 0, 0, 200, 40);
INSERT INTO public.spend_totals VALUES ('9a9ebf51cabec0e1', '2026-12-31', 'shop-model', 3, 0, 0, 0, 200, 40);
INSERT INTO public.stops VALUES ('51bf0800b1960453', '"stopped"', '2026-12-31 04:59:01.854246+00');
INSERT INTO public.stops VALUES ('51bf0800b1960453', '"not-begun"', '2026-12-31 04:59:01.864025+00');
INSERT INTO public.stops VALUES ('8e29ca06b8265edf', 'null', '2026-12-31 04:59:01.994557+00');
INSERT INTO public.storms VALUES ('e8402378fc738b08a83be16b8af5118c', 'bd569fe394d2e279', '2026-12-31 05:08:58.08278+00', 1, '45511094a913ba7626708677b398eb8f', 0, NULL, '1970-01-01 00:00:00+00');
INSERT INTO public.storms VALUES ('a0ce6d83463550db1a70eebee5ec08d2', 'bd569fe394d2e279', '2026-12-31 05:08:58.159083+00', 1, 'c4578587fb4f9ddefa3b6e3a5d78dbdc', 0, NULL, '1970-01-01 00:00:00+00');
INSERT INTO public.storms VALUES ('a9f6545fdc27651f4a16af9e2a48f099', '1e07e354dd6fe20f', '2026-12-31 05:09:00.977779+00', 3, 'abc5dc26f7befac032b9352eba30dd42', 1, 'f65a7e48ec89a9c9a9a25cb38b3b294d', '2026-12-31 05:00:00.977779+00');
INSERT INTO public.tombstones VALUES ('erased:e6115929ec441709f2e7b393aabb739b', 1798693138.6309836);
INSERT INTO public.tombstones VALUES ('erased:ad0bfa2e2c821508c4cf78b26c13772a', 1798693138.6367085);
INSERT INTO public.tombstones VALUES ('erased:dccf78a09e4b29fe3a4175b090a1a2f8', 1798693138.7576613);
INSERT INTO public.tombstones VALUES ('erased:bc852a18cd4b8b6864edaabbc8385a8a', 1798693138.791825);
INSERT INTO public.trip_counts VALUES (1, '2026-12-31', 'shop', 'spiral', 'search', false, 1);
INSERT INTO public.trip_counts VALUES (1, '2026-12-31', 'shop', 'spiral', 'lookup', false, 1);
INSERT INTO public.trip_counts VALUES (1, '2026-12-31', 'tenants', 'budget', '', false, 1);
INSERT INTO public.trip_counts VALUES (1, '2026-12-31', 'storming', 'spiral', 'search', false, 3);
INSERT INTO public.trip_counts VALUES (1, '2026-12-31', 'sessions', 'budget', '', false, 1);
INSERT INTO public.trip_counts VALUES (1, '2026-12-31', 'sessions', 'spiral', 'search', false, 1);
SELECT pg_catalog.setval('public.accounts_id_seq', 1, true);
SELECT pg_catalog.setval('public.audit_entries_id_seq', 68, true);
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
