# Each target does its own set-up in .venv, and needs only Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-integration lint docs bench eval

demo: .venv/.examples
	@$(BIN)/python -m examples.bakery.demo

test: .venv/.test
	$(BIN)/pytest -q -n auto

# Starts and stops its own servers. Tests that need PostgreSQL, or Valkey or Redis, are skipped
# if that is not installed, and fail instead if CI is set.
test-integration: .venv/.integration
	$(BIN)/pytest -q -ra -n auto --dist loadscope tests/integration

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Builds site/index.html. Its search needs a server: .venv/bin/mkdocs serve
docs: .venv/.docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

# BENCH names the benchmarks to run; all of them take several minutes.
bench: .venv/.bench
	$(BIN)/python -m benchmarks $(BENCH)

# DATA is the folder of public data sets. EVAL names the evaluations to run.
DATA ?= data
eval: .venv/.eval
	$(BIN)/python -m evals "$(DATA)" $(EVAL)

.venv/.examples: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q "pip>=25.1"
	$(BIN)/python -m pip install -q -e ".[examples]"
	@touch $@

# Installs the dependency group that the stamp is named for.
.venv/.%: .venv/.examples
	$(BIN)/python -m pip install -q --group $*
	@touch $@
