# RunGuard with Redis and Postgres on one machine. deploy/README.md shows how to write the .env that it needs.
name: runguard

services:
  runguard:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [runguard, serve, --host, 0.0.0.0, --port, "8000", --workers, "${WORKERS:-2}"]
    environment:
      RUNGUARD_DATABASE_URL: postgresql://runguard:${POSTGRES_PASSWORD:?see deploy/README.md}@postgres/runguard
      RUNGUARD_REDIS_URL: redis://:${REDIS_PASSWORD:?see deploy/README.md}@redis:6379/0
      RUNGUARD_SECRET_KEY: ${RUNGUARD_SECRET_KEY:?see deploy/README.md}
      RUNGUARD_PUBLIC_URL: ${RUNGUARD_PUBLIC_URL:-http://localhost:8000}
      RUNGUARD_ALLOW_PRIVATE_URLS: ${RUNGUARD_ALLOW_PRIVATE_URLS:-false}
      RUNGUARD_PRICES_URL: # passed on only if it is set, since empty means "fetch nothing"
      RUNGUARD_OIDC_ISSUER:
      RUNGUARD_OIDC_CLIENT_ID:
      RUNGUARD_OIDC_CLIENT_SECRET:
      RUNGUARD_OIDC_ROLES:
      RUNGUARD_OIDC_GROUPS_CLAIM:
      RUNGUARD_OIDC_ACCOUNT:
      HTTPS_PROXY:
      HTTP_PROXY:
      NO_PROXY:
      OTEL_EXPORTER_OTLP_ENDPOINT:
      OTEL_EXPORTER_OTLP_TRACES_ENDPOINT:
      OTEL_EXPORTER_OTLP_HEADERS:
      OTEL_EXPORTER_OTLP_TRACES_HEADERS:
      OTEL_SERVICE_NAME:
      OTEL_RESOURCE_ATTRIBUTES:
      OTEL_TRACES_SAMPLER:
      OTEL_TRACES_SAMPLER_ARG:
      OTEL_TRACES_EXPORTER:
      OTEL_SDK_DISABLED:
    ports:
      # Loopback by default: a published port bypasses the host's firewall.
      - ${LISTEN:-127.0.0.1:8000}:8000
    networks: [default, stores]
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}
    restart: unless-stopped
    stop_grace_period: 75s # longer than RUNGUARD_SHUTDOWN_SECONDS
    init: true
    read_only: true
    tmpfs: [/tmp] # the workers share their metrics here
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  redis:
    image: redis:7.4-alpine
    command:
      - redis-server
      - --requirepass
      - ${REDIS_PASSWORD:?see deploy/README.md}
      - --appendonly
      - "yes"
      - --maxmemory
      - ${REDIS_MAXMEMORY:-1gb}
      # Eviction would silently forget what sessions have spent, and trips that are not stored yet.
      - --maxmemory-policy
      - noeviction
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?see deploy/README.md}
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s
      timeout: 3s
      start_period: 60s
    volumes: ["redis:/data"]
    networks: [stores]
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: runguard
      POSTGRES_DB: runguard
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?see deploy/README.md}
      # In the C locale, the search index would skip text that is not ASCII.
      POSTGRES_INITDB_ARGS: --encoding=UTF8 --locale=C.UTF-8
    healthcheck:
      # Over TCP, since the temporary server of the first start listens only on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, runguard]
      interval: 5s
      timeout: 3s
      start_period: 60s
    shm_size: 256mb
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [stores]
    restart: unless-stopped

networks:
  stores:
    internal: true

volumes:
  postgres:
  redis:
