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
    last_at timestamp with time zone NOT NULL
);
CREATE TABLE public.apps (
    uid text NOT NULL,
    account_id integer NOT NULL,
    app_id text NOT NULL,
    policy json NOT NULL,
    created_at timestamp with time zone NOT NULL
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
    lease text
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
    detail text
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
    search text NOT NULL
);
CREATE TABLE public.keys (
    id text NOT NULL,
    account_id integer NOT NULL,
    app_uid text,
    hash text NOT NULL,
    prefix text NOT NULL,
    name text NOT NULL,
    created_at timestamp with time zone NOT NULL,
    revoked_at timestamp with time zone
);
CREATE TABLE public.logins (
    token_hash text NOT NULL,
    key_id text NOT NULL,
    expires_at timestamp with time zone NOT NULL
);
CREATE TABLE public.rejections (
    id bigint NOT NULL,
    app_uid text NOT NULL,
    at timestamp with time zone NOT NULL,
    path text NOT NULL,
    status integer NOT NULL,
    code text NOT NULL,
    detail text NOT NULL
);
CREATE SEQUENCE public.rejections_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.rejections_id_seq OWNED BY public.rejections.id;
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
ALTER TABLE ONLY public.rejections ALTER COLUMN id SET DEFAULT nextval('public.rejections_id_seq'::regclass);
INSERT INTO public.accounts VALUES (1, 'default', '2026-12-25 11:18:11.317066+00');
INSERT INTO public.alembic_version VALUES ('0003');
INSERT INTO public.apps VALUES ('996d790e204074f7', 1, 'demo', '{}', '2026-12-25 11:18:11.317066+00');
INSERT INTO public.apps VALUES ('501da6a51f24b3a1', 1, 'shop', '{"delegation": {"max_per_worker": 2}, "budget": {"max_usd": "5", "prices": {"shop-model": {"input_mtok": "100", "output_mtok": "500"}}}}', '2026-12-25 11:18:11.434892+00');
INSERT INTO public.apps VALUES ('55a0931d06b46eb7', 1, 'capped', '{"budget": {"app_daily_usd": "8", "app_monthly_usd": "9"}}', '2026-12-25 11:18:11.571342+00');
INSERT INTO public.channels VALUES ('6514e7d2178cd70a', '501da6a51f24b3a1', 'webhook', 'On call', '127.0.0.1', 'e47a940370af1063', 'gAAAAABrLlDzcXXbxPSXGVH2wvSNQIL3h0PdHscgHUABlUBJC4iQ6tWPBHvsaelQ8xDuJXBnhrxGVVGnD6ISECjoIbdhgWaQRHOdpyxbbcooOR8ku2rARU9s3tt1dm_lhrevSpUsz64fStIFpGuCGiSukwIU8F0jGEwT1BnfwtUCvPFKxXMcEFHg-D5R9XBMNg2TOVU137ohQZyVwMLKX2Evd83sAsxNOA==', '2026-12-25 11:18:11.648625+00', NULL, '2026-12-25 11:18:12.042606+00', NULL);
INSERT INTO public.deliveries VALUES ('msg_da8625f4381abfd8c9aa49ac56fc2e03', '6514e7d2178cd70a', '9bae1f6ed64d1b60f802c93e4c7e9907', 'delivered', 1, '2026-12-25 11:18:11.879449+00', '2026-12-25 11:18:11.959503+00', NULL, 204, NULL);
INSERT INTO public.deliveries VALUES ('msg_1b4e05383d11d7f89196f9fe85c0a6ab', '6514e7d2178cd70a', '08857b96646b0551e15978dfba8253ed', 'delivered', 1, '2026-12-25 11:18:11.94793+00', '2026-12-25 11:18:12.006512+00', NULL, 204, NULL);
INSERT INTO public.directory_revision VALUES ('01798197491638876965-1f2ceed3');
INSERT INTO public.event_details VALUES ('9bae1f6ed64d1b60f802c93e4c7e9907', '{"pattern": "identical_calls", "calls": [{"number": 1, "tool": "search", "similarity": 1.0}, {"number": 2, "tool": "search", "similarity": 1.0}, {"number": 3, "tool": "search", "similarity": 1.0}], "count": 3}', '[{"at": 1798197491.861, "decision_id": "6481c2c82da5973745a9e9b8", "allowed": true, "calls": [{"number": 1, "tool": "search", "digest": "beefd94f30", "preview": "R\u00fcckgabe \u8fd4\u54c1"}]}, {"at": 1798197491.869, "decision_id": "7100d32333db8c92ac9b2bfe", "allowed": true, "calls": [{"number": 2, "tool": "search", "digest": "beefd94f30", "preview": "R\u00fcckgabe \u8fd4\u54c1"}], "warned": ["spiral"], "figures": {"spiral": {"similarity": 1.0}}}, {"at": 1798197491.872, "decision_id": "27b77b8876ece3bb1ccf464c", "allowed": false, "reason": "spiral", "calls": [{"number": 3, "tool": "search", "digest": "beefd94f30", "preview": "R\u00fcckgabe \u8fd4\u54c1"}], "figures": {"spiral": {"similarity": 1.0}}}]');
INSERT INTO public.event_details VALUES ('08857b96646b0551e15978dfba8253ed', '{"pattern": "identical_calls", "calls": [{"number": 1, "tool": "search", "similarity": 1.0}, {"number": 2, "tool": "search", "similarity": 1.0}, {"number": 3, "tool": "search", "similarity": 1.0}], "count": 3}', '[{"at": 1798197491.878, "decision_id": "2bc5fefa683f9cfb40a0b943", "allowed": true, "run_id": "first", "calls": [{"number": 1, "tool": "search", "digest": "ed5f1ab575", "preview": "refund policy"}]}, {"at": 1798197491.885, "decision_id": "3492c2a3e9abcf59f09950a2", "allowed": true, "run_id": "first", "calls": [{"number": 2, "tool": "search", "digest": "ed5f1ab575", "preview": "refund policy"}], "warned": ["spiral"], "figures": {"spiral": {"similarity": 1.0}}}, {"at": 1798197491.888, "decision_id": "90b3817ce5da982602231d70", "allowed": false, "run_id": "first", "reason": "spiral", "calls": [{"number": 3, "tool": "search", "digest": "ed5f1ab575", "preview": "refund policy"}], "figures": {"spiral": {"similarity": 1.0}}}]');
INSERT INTO public.events VALUES ('9bae1f6ed64d1b60f802c93e4c7e9907', '2026-12-25 11:18:11.872407+00', 1, 'shop', 'refused', NULL, '27b77b8876ece3bb1ccf464c', 'spiral', 'search', NULL, false, false, false, 'This is call 3 in a row to "search" with the same arguments (after calls 1 and 2). Do not retry. Use the result you already have, or take a different approach.', '9bae1f6ed64d1b60f802c93e4c7e9907
27b77b8876ece3bb1ccf464c
shop
refused
spiral
search
this is call 3 in a row to "search" with the same arguments (after calls 1 and 2). do not retry. use the result you already have, or take a different approach.
rückgabe 返品');
INSERT INTO public.events VALUES ('08857b96646b0551e15978dfba8253ed', '2026-12-25 11:18:11.888093+00', 1, 'shop', 'halted', 'first', '90b3817ce5da982602231d70', 'spiral', 'search', NULL, false, false, false, 'This is call 3 in a row to "search" with the same arguments (after calls 1 and 2). Do not retry. Use the result you already have, or take a different approach.', '08857b96646b0551e15978dfba8253ed
90b3817ce5da982602231d70
shop
halted
first
spiral
search
this is call 3 in a row to "search" with the same arguments (after calls 1 and 2). do not retry. use the result you already have, or take a different approach.
refund policy');
INSERT INTO public.keys VALUES ('d2d91b282300', 1, '996d790e204074f7', '79ba12496b5ddf96e0ec88ee1fb86b434ff057454ce5b4bff0f5cba5dc9cf70d', 'rg_f8d5680', '', '2026-12-25 11:18:11.317066+00', NULL);
INSERT INTO public.keys VALUES ('64e2237ab3b1', 1, NULL, '87c14c6d094dbddc61bc7f29818fe375d0a705b7414e2faf45da512866652bb7', 'rga_6e516c', '', '2026-12-25 11:18:11.317066+00', NULL);
INSERT INTO public.keys VALUES ('bd2c088f4766', 1, '501da6a51f24b3a1', '09a9c52efaeb6d29b98a06ffb1ada529b168f78aad4c27388b2b0f50a1dbdb2c', 'rg_a355ba1', 'Kundendienst, Köln', '2026-12-25 11:18:11.472536+00', NULL);
INSERT INTO public.keys VALUES ('de0c18d572fe', 1, '55a0931d06b46eb7', '25cf3d6d2dff4fc729a71966fb1039d92c3c3cccb35e6e8965446a4618a9ca6f', 'rg_4c4aaae', 'Kundendienst, Köln', '2026-12-25 11:18:11.59737+00', NULL);
INSERT INTO public.keys VALUES ('8edd016d70c6', 1, '501da6a51f24b3a1', '8a9a384471a81d053423db23785c54dfc04eabfe9de752c454f69637a685ac3e', 'rg_e47a4f5', 'Leaked', '2026-12-25 11:18:11.619562+00', '2026-12-25 11:18:11.638372+00');
INSERT INTO public.logins VALUES ('07ba8a907afc5c5b8db544542846fdf2b6001cff6dc80a5050e4f80be22d1820', '64e2237ab3b1', '2027-01-08 11:18:11.844615+00');
INSERT INTO public.trip_counts VALUES (1, '2026-12-25', 'shop', 'spiral', 'search', false, 2);
SELECT pg_catalog.setval('public.accounts_id_seq', 1, true);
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
ALTER TABLE ONLY public.channels
    ADD CONSTRAINT channels_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.deliveries
    ADD CONSTRAINT deliveries_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.directory_revision
    ADD CONSTRAINT directory_revision_pkey PRIMARY KEY (revision);
ALTER TABLE ONLY public.event_details
    ADD CONSTRAINT event_details_pkey PRIMARY KEY (event_id);
ALTER TABLE ONLY public.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.keys
    ADD CONSTRAINT keys_hash_key UNIQUE (hash);
ALTER TABLE ONLY public.keys
    ADD CONSTRAINT keys_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.logins
    ADD CONSTRAINT logins_pkey PRIMARY KEY (token_hash);
ALTER TABLE ONLY public.rejections
    ADD CONSTRAINT rejections_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.trip_counts
    ADD CONSTRAINT trip_counts_pkey PRIMARY KEY (account_id, day, app_id, reason, tool_name, shadow);
CREATE INDEX channels_by_app ON public.channels USING btree (app_uid);
CREATE INDEX deliveries_by_channel ON public.deliveries USING btree (channel_id, created_at, id);
CREATE INDEX deliveries_by_event ON public.deliveries USING btree (event_id);
CREATE INDEX deliveries_pending ON public.deliveries USING btree (channel_id, next_attempt_at) WHERE (next_attempt_at IS NOT NULL);
CREATE INDEX events_by_account ON public.events USING btree (account_id, at, id);
CREATE INDEX events_by_app ON public.events USING btree (account_id, app_id, at, id);
CREATE INDEX events_by_reason ON public.events USING btree (account_id, reason, at, id);
CREATE INDEX events_by_session ON public.events USING btree (account_id, session_id, at, id);
CREATE INDEX events_by_time ON public.events USING btree (at);
CREATE INDEX events_by_tool ON public.events USING btree (account_id, tool_name, at, id);
CREATE INDEX events_search ON public.events USING gin (search public.gin_trgm_ops);
CREATE INDEX rejections_by_app ON public.rejections USING btree (app_uid, id);
ALTER TABLE ONLY public.app_activity
    ADD CONSTRAINT app_activity_app_uid_fkey FOREIGN KEY (app_uid) REFERENCES public.apps(uid);
ALTER TABLE ONLY public.apps
    ADD CONSTRAINT apps_account_id_fkey FOREIGN KEY (account_id) REFERENCES public.accounts(id);
ALTER TABLE ONLY public.channels
    ADD CONSTRAINT channels_app_uid_fkey FOREIGN KEY (app_uid) REFERENCES public.apps(uid);
ALTER TABLE ONLY public.deliveries
    ADD CONSTRAINT deliveries_channel_id_fkey FOREIGN KEY (channel_id) REFERENCES public.channels(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.deliveries
    ADD CONSTRAINT deliveries_event_id_fkey FOREIGN KEY (event_id) REFERENCES public.events(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.event_details
    ADD CONSTRAINT event_details_event_id_fkey FOREIGN KEY (event_id) REFERENCES public.events(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.keys
    ADD CONSTRAINT keys_account_id_fkey FOREIGN KEY (account_id) REFERENCES public.accounts(id);
ALTER TABLE ONLY public.keys
    ADD CONSTRAINT keys_app_uid_fkey FOREIGN KEY (app_uid) REFERENCES public.apps(uid);
ALTER TABLE ONLY public.logins
    ADD CONSTRAINT logins_key_id_fkey FOREIGN KEY (key_id) REFERENCES public.keys(id);
ALTER TABLE ONLY public.rejections
    ADD CONSTRAINT rejections_app_uid_fkey FOREIGN KEY (app_uid) REFERENCES public.apps(uid);
