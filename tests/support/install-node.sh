#!/bin/sh
# Installs Node 20 or later where the machine has none, and then the TypeScript client's packages.
set -u
cd "$(dirname "$0")/../.." || exit 1
prefix="$PWD/.cache/servers"
PATH="$prefix/bin:$PATH"

has() { command -v "$1" >/dev/null 2>&1; }
has_node() { has npm && node -e 'process.exit(parseInt(process.versions.node) < 20 ? 1 : 0)' 2>/dev/null; }

if ! has_node && has micromamba; then
    echo "Installing Node with micromamba into .cache/servers ..."
    if [ -d "$prefix/conda-meta" ]; then action=install; else action=create; fi
    micromamba "$action" --yes --quiet --prefix "$prefix" --channel conda-forge nodejs=22
    hash -r
fi

if ! has_node && [ "$(id -u)" = 0 ] && has apt-get; then
    echo "Installing with apt: nodejs npm" # new enough from Debian 13 on
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends nodejs npm >/dev/null
fi

if ! has_node; then
    printf '\n!!! Node 20 or later with npm is not installed, so the TypeScript client cannot be checked.\n\n' >&2
    [ -z "${CI:-}" ]
    exit
fi

cd clients/typescript || exit 1
if ! cmp -s package.json node_modules/.installed; then
    echo "Installing the TypeScript client's development packages ..."
    npm install --no-audit --no-fund --loglevel error && cp package.json node_modules/.installed
fi
