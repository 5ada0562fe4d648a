# Each target does its own set-up. All that it needs is Python 3.11 or later.
PYTHON ?= $(firstword $(foreach name,python3 python3.13 python3.12 python3.11,\
	$(shell $(name) -c 'import sys; sys.version_info >= (3, 11) and print("$(name)")' 2>/dev/null)))
BIN := .venv/bin
# Test programs that were fetched are linked into the environment's bin.
RUN := PATH="$$PWD/$(BIN):$$PATH" TIKTOKEN_CACHE_DIR="$${TIKTOKEN_CACHE_DIR:-$$PWD/.cache/tiktoken}"
# Container images often set this. uv compiles nothing, so each of the many processes would compile all its imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test lowest lint real-agents faults bench constraints
.NOTPARALLEL:

help:
	@echo "make demo         show several agents on one task, on real Kafka and Redis"
	@echo "make test         run the tests; ARGS goes to pytest"
	@echo "make lowest       run some tests with the lowest versions that pyproject.toml allows"
	@echo "make lint         check style, types and the layers' imports"
	@echo "make real-agents  run Claude Code, Codex and opencode through the proxy; it needs Linux, npm, unshare and ip"
	@echo "make faults       run the fault campaign"
	@echo "make bench        run the benchmarks"
	@echo "make constraints  bring constraints.txt in line with pyproject.toml; ARGS=--upgrade moves the pins"

demo: .venv/installed-gateway
	$(BIN)/forebay demo $(ARGS)

test: .venv/installed-dev
	$(RUN) $(BIN)/python scripts/prepare.py vocabularies servers kcat chromium
	$(RUN) $(BIN)/pytest --numprocesses 3 --dist loadfile $(ARGS)

lowest: .venv/installed-dev
	$(RUN) $(BIN)/python scripts/prepare.py vocabularies servers
	$(BIN)/python scripts/packages.py lowest .cache/lowest
	$(RUN) .cache/lowest/bin/pytest tests/apps/cli/test_sync.py tests/apps/cli/test_run_publish.py \
		tests/apps/gateway/test_routes.py tests/streams/test_redis_cluster.py tests/streams/test_snapshots.py $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict
	$(BIN)/lint-imports --no-logo

# The agents are other people's programs, so they run in a network namespace that has only loopback.
real-agents: .venv/installed-dev
	$(RUN) $(BIN)/python scripts/prepare.py vocabularies
	mkdir -p .cache/agents && cp tests/real_agents/package.json .cache/agents/
	npm install --prefix .cache/agents --no-audit --no-fund
	$(RUN) FOREBAY_TEST_AGENTS=.cache/agents/node_modules/.bin unshare --map-root-user --net \
		sh -c 'ip link set lo up && exec "$$@"' - $(BIN)/pytest tests/real_agents $(ARGS)

faults: .venv/installed-dev
	$(RUN) $(BIN)/python scripts/prepare.py vocabularies servers
	$(RUN) PYTHONPATH=tests $(BIN)/python -m faults $(ARGS)

bench: .venv/installed-bench
	$(RUN) $(BIN)/python scripts/prepare.py vocabularies servers
	$(RUN) $(BIN)/python -m benchmarks $(ARGS)

constraints: | $(BIN)/pip
	$(BIN)/python scripts/packages.py pin $(ARGS)

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/python scripts/packages.py install $*
	@touch $@

$(BIN)/pip:
	$(if $(PYTHON),,$(error Forebay needs Python 3.11 or later; name yours with `make PYTHON=...`))
	$(PYTHON) -m venv .venv
