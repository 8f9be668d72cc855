#!/bin/sh
# Installs the servers and the browser that the tests start, where it can: with apt as root, else with micromamba into .cache.
# What stays missing makes tests skip loudly, and fail under CI.
set -u
cd "$(dirname "$0")/../.." || exit 1
PATH="$PWD/.cache/servers/bin:$PATH"

has() { command -v "$1" >/dev/null 2>&1; }
has_redis() { has redis-server && ! redis-server --version | grep -q ' v=[1-6]\.'; }
has_postgres() { has initdb || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1; }

# Prints the missing programs under the package names that it is given.
missing() {
    has_redis || echo "$1"
    has_postgres || echo "$2"
    has chromium || [ -z "${3:-}" ] || echo "$3"
}

packages=$(missing redis-server postgresql chromium)
if [ -n "$packages" ] && [ "$(id -u)" = 0 ] && has apt-get; then
    echo "Installing with apt:" $packages
    apt-get update -qq
    for package in $packages; do
        DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$package" >/dev/null
    done
fi

packages=$(missing 'redis-server>=7' postgresql)
if [ -n "$packages" ] && has micromamba; then
    echo "Installing with micromamba into .cache/servers:" $packages
    if [ -d .cache/servers/conda-meta ]; then action=install; else action=create; fi
    micromamba "$action" --yes --quiet --prefix "$PWD/.cache/servers" --channel conda-forge $packages
fi

packages=$(missing "redis-server (7 or later)" postgresql chromium)
if [ -n "$packages" ]; then
    printf '\n!!! Not installed, so the tests that need them cannot run:\n%s\n\n' "$packages" >&2
    [ -z "${CI:-}" ]
fi
