# Flowise with the RunGuard Circuit Breaker node:
#   docker build -t flowise-runguard deploy/flowise
FROM flowiseai/flowise:3.1.4

ARG COMPONENTS=/usr/local/lib/node_modules/flowise/node_modules/flowise-components

# Fail the build, rather than ship an image without the node, if the base image is laid out otherwise.
RUN test -f "$COMPONENTS/dist/src/httpSecurity.js"

COPY node $COMPONENTS/dist/nodes/chatmodels/RunGuard
COPY RunGuardApi.credential.js $COMPONENTS/dist/credentials/
