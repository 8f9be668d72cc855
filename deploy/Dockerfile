# From the root of the checkout:
#   docker build -f deploy/Dockerfile -t runguard .
FROM python:3.13-slim AS build

WORKDIR /src
COPY . .
RUN python -m venv /opt/runguard \
    && /opt/runguard/bin/pip install --no-cache-dir --constraint deploy/constraints.txt .

FROM python:3.13-slim

RUN groupadd --gid 10001 runguard \
    && useradd --no-log-init --uid 10001 --gid 10001 --home-dir /data --shell /usr/sbin/nologin runguard \
    && install -d -o 10001 -g 10001 -m 700 /data
COPY --from=build /opt/runguard /opt/runguard

ENV PATH=/opt/runguard/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    RUNGUARD_DATA_DIR=/data
# A number, so that Kubernetes can check runAsNonRoot.
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8000

# http.client, because urllib would go through HTTP_PROXY.
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000, timeout=4); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]

CMD ["runguard", "serve", "--host", "0.0.0.0", "--port", "8000"]
