# Each target does its own set-up in .venv, and needs only Python 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# Each process that a test starts would otherwise compile the library again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-integration lint canary docs bench eval

demo: $(VENV)/.examples
	@$(BIN)/python -m examples.bakery.demo

test: $(VENV)/.test
	$(BIN)/pytest -q -n auto --dist worksteal -m "not slow"

# The tests that start other processes, or take seconds each.
test-slow: $(VENV)/.test
	$(BIN)/pytest -q -n auto --dist worksteal -m slow

# Starts and stops its own servers. Tests that need PostgreSQL, or Valkey or Redis, are skipped
# if that is not installed, and fail instead if CI is set.
test-integration: $(VENV)/.integration
	$(BIN)/pytest -q -ra -n auto --dist loadscope --durations=10 tests/integration

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Tries the newest LangGraph and LangChain, whatever pyproject.toml allows, in a venv of its own.
canary:
	$(MAKE) VENV=.venv-canary .venv-canary/.test
	.venv-canary/bin/python -m pip install -q --upgrade --no-warn-conflicts \
		langgraph langgraph-prebuilt langgraph-checkpoint langchain-core langchain
	.venv-canary/bin/pytest -q tests/langgraph_canaries tests/patterns/remote

# Builds site/index.html. Its search needs a server: .venv/bin/mkdocs serve
docs: $(VENV)/.docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

# BENCH names the benchmarks to run; all of them take about half an hour.
bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(BENCH)

# DATA is the folder of public data sets. EVAL names the evaluations to run.
DATA ?= data
eval: $(VENV)/.eval
	$(BIN)/python -m evals "$(DATA)" $(EVAL)

$(VENV)/.examples: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q "pip>=25.1"
	$(BIN)/python -m pip install -q -e ".[examples]"
	@touch $@

# Installs the dependency group that the stamp is named for.
$(VENV)/.%: $(VENV)/.examples
	$(BIN)/python -m pip install -q --group $*
	@touch $@
