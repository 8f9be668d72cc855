#!/bin/sh
# Installs Node 24 and an npm package into DIR, once. Flowise takes 2.7 GB and several minutes.
set -eu
package="${2:?usage: install.sh DIR PACKAGE@VERSION [NATIVE_MODULE_TO_COMPILE]}"
mkdir -p "$1"
cd "$1"
[ -e "installed-$package" ] && exit 0

[ -x node/bin/node ] || micromamba create --yes --quiet --prefix "$PWD/node" --channel conda-forge nodejs=24
PATH="$PWD/node/bin:$PATH"
echo '{"private": true}' > package.json
npm install "$package" --ignore-scripts --legacy-peer-deps --no-audit --no-fund --loglevel error
if [ -n "${3:-}" ]; then
    CPATH="$PWD/node/include" CFLAGS=-O0 npm_config_nodedir="$PWD/node" npm_config_build_from_source=true \
        npm rebuild "$3"
fi
touch "installed-$package"
