# Each target sets up its own virtual environment, in $(VENV).
PYTHON ?= python3
VENV ?= .venv
JAX ?= jax
BIN := $(VENV)/bin

.PHONY: check test test-all lint bench verdicts docs accuracy

check: $(VENV)/.runtime
	$(BIN)/xla-ops check $(ARGS)

test: $(VENV)/.dev
	$(BIN)/pytest -n auto --quick $(ARGS)

test-all: $(VENV)/.dev
	$(BIN)/pytest -n auto $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# About ten minutes. ARGS=--all-rows takes about half an hour.
bench: $(VENV)/.runtime
	$(BIN)/python benchmarks/speed.py $(ARGS)
	$(BIN)/python benchmarks/calls.py

# How often `compare` and `allclose` are wrong about the kernels of the tests.
verdicts: $(VENV)/.runtime
	$(BIN)/python benchmarks/verdicts.py $(ARGS)

docs: $(VENV)/.runtime
	$(BIN)/xla-ops list --markdown > docs/ops.md

# Run it with a Python that takes the newest jax. REPORT names a full report that is already there,
# and OTHERS those of quick checks with other versions of jax.
accuracy: $(VENV)/.dev
	$(if $(REPORT),,$(BIN)/xla-ops check --depth full --report $(VENV)/full.json)
	$(BIN)/python benchmarks/accuracy.py $(or $(REPORT),$(VENV)/full.json) docs
	$(BIN)/python benchmarks/faults.py docs/accuracy.md $(OTHERS) $(or $(REPORT),$(VENV)/full.json)

$(VENV)/.runtime: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet "$(JAX)" --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.runtime
	$(BIN)/pip install --quiet "$(JAX)" --editable ".[dev]"
	touch $@
