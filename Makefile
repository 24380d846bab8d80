# Each target sets up its own virtual environment, in $(VENV).
PYTHON ?= python3
VENV ?= .venv
JAX ?= jax
BIN := $(VENV)/bin

.PHONY: check test lint bench docs

check: $(VENV)/.runtime
	$(BIN)/xla-ops check $(ARGS)

test: $(VENV)/.dev
	$(BIN)/pytest -n auto $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.runtime
	$(BIN)/python benchmarks/sweep.py
	$(BIN)/python benchmarks/calls.py

docs: $(VENV)/.runtime
	$(BIN)/xla-ops list --markdown > docs/ops.md

$(VENV)/.runtime: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet "$(JAX)" --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.runtime
	$(BIN)/pip install --quiet "$(JAX)" --editable ".[dev]"
	touch $@
