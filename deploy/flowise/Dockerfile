# Flowise with the RunGuard Circuit Breaker node:
#   docker build -t flowise-runguard deploy/flowise
# Flowise blocks private addresses. For a RunGuard on a Docker network in 172.16.0.0/12, run it with both:
#   HTTP_SECURITY_CHECK=false
#   HTTP_DENY_LIST=10.0.0.0/8,0.0.0.0,127.0.0.0/8,::1,192.168.0.0/16,169.254.0.0/16,fc00::/7,fe80::/10
FROM flowiseai/flowise:3.1.4

ARG COMPONENTS=/usr/local/lib/node_modules/flowise/node_modules/flowise-components

# Fail the build, rather than ship an image without the node, if the base image is laid out otherwise.
RUN test -f "$COMPONENTS/dist/src/httpSecurity.js"

COPY node $COMPONENTS/dist/nodes/chatmodels/RunGuard
COPY RunGuardApi.credential.js $COMPONENTS/dist/credentials/
