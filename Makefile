PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)
HOST ?= 127.0.0.1
PORT ?= 8000

BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint deploy/constraints.txt
PYTEST := pytest --numprocesses 2 --dist loadfile
TYPESCRIPT := clients/typescript
NPM := cd $(TYPESCRIPT) && PATH="$(CURDIR)/.cache/servers/bin:$$PATH" npm

# Otherwise every server and command that a test starts would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test coverage lint docs test-flowise test-litellm test-n8n bench pins servers node

run: .venv/.runtime
	@exec $(BIN)/runguard serve --host $(HOST) --port $(PORT)

test: .venv/.dev servers node
	$(BIN)/$(PYTEST) $(ARGS)

# The same tests, and then the lines that none of them ran.
coverage: .venv/.dev servers node
	rm -rf .cache/coverage
	$(BIN)/coverage run -m $(PYTEST) $(ARGS)
	$(BIN)/coverage combine --quiet
	$(BIN)/coverage report

lint: .venv/.dev node
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(NPM) run --silent lint

# Rewrites the tables in docs/reference/ from the descriptions in the code.
docs: .venv/.runtime
	$(BIN)/python -m tools.reference

test-flowise: .venv/.dev servers
	$(BIN)/pytest -m flowise tests/integrations/flowise -s $(ARGS)

test-litellm: .venv/.dev
	$(BIN)/pytest -m litellm tests/web/hooks -s $(ARGS)

test-n8n: .venv/.dev
	$(BIN)/pytest -m n8n tests -s $(ARGS)

bench: .venv/.dev servers
	@$(BIN)/python -m benchmarks.speed $(ARGS)

# Rewrites the tested versions. The file names no download address.
pins: .venv/.dev
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 --upgrade --quiet \
		--no-header --no-annotate --output-file deploy/constraints.txt

servers:
	@sh tests/support/install-servers.sh

# Node, and the development packages of the TypeScript client.
node:
	@sh tests/support/install-node.sh

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "RunGuard needs Python 3.11 or later. Name yours: make PYTHON=..." >&2; exit 1; }
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml deploy/constraints.txt | $(BIN)/pip
	@echo "Installing RunGuard into .venv ..."
	@$(INSTALL) --editable .
	@touch $@

.venv/.dev: pyproject.toml deploy/constraints.txt | $(BIN)/pip
	@echo "Installing RunGuard and its test tools into .venv ..."
	@$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/.runtime
