# Each target sets up its own virtual environment, in $(VENV).
PYTHON ?= python3
VENV ?= .venv
JAX ?= jax
BIN := $(VENV)/bin

.PHONY: check lower test test-all lint bench verdicts mutants coverage ports units advice docs accuracy prove tables

check: $(VENV)/.runtime
	$(BIN)/xla-ops check $(ARGS)

lower: $(VENV)/.runtime
	$(BIN)/xla-ops check --lower-for gpu --lower-for tpu $(ARGS)
	$(BIN)/xla-ops check --lower-for gpu --lower-for tpu --rounded $(ARGS)

# Every float32 input and every 16-bit pair of the rounded ops: half an hour on two cores.
prove: $(VENV)/.runtime
	$(BIN)/xla-ops check --rounded --depth full $(ARGS)

# The constants of the rounded ops. Run `make prove` afterwards.
tables: $(VENV)/.dev
	$(BIN)/python scripts/rounded_tables.py
	$(BIN)/python scripts/rounded_hard_inputs.py

test: $(VENV)/.dev
	$(BIN)/pytest -n auto -m "not thorough" $(ARGS)

test-all: $(VENV)/.dev
	$(BIN)/pytest -n auto $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Each figure beside its target, in about a quarter of an hour. ARGS=--all-rows takes an hour.
bench: $(VENV)/.runtime
	$(BIN)/python benchmarks/speed.py --kernels tests.kernels $(ARGS)
	$(BIN)/python benchmarks/calls.py
	$(BIN)/python benchmarks/rounded.py

# How often `compare` and `allclose` are wrong about the kernels of the tests.
verdicts: $(VENV)/.runtime
	$(BIN)/python benchmarks/verdicts.py --kernels tests.kernels $(ARGS)

# The same for library code and mutants of it, in about twenty minutes on one core. JAX ships the Pallas
# kernels among them only before 0.12, so run it with JAX=jax==0.10.2.
mutants: $(VENV)/.runtime
	$(BIN)/pip install --quiet "$(JAX)" --editable ".[mutants]"
	$(BIN)/python benchmarks/mutants.py $(ARGS)

# How well `explain` locates faults in ports of two language models, which it downloads (620 MB).
# ARGS=--small needs no download, and ARGS=--help lists the parts.
ports: $(VENV)/.runtime
	$(BIN)/pip install --quiet "$(JAX)" --editable ".[ports]"
	$(BIN)/python -m benchmarks.ports $(ARGS)

# The speed of `precision.mma` and the error of each matrix unit, in about two minutes. If mmasim is
# installed, it is timed too.
units: $(VENV)/.runtime
	$(BIN)/pip install --quiet "$(JAX)" --editable ".[ports]"
	$(BIN)/python -m benchmarks.matrix_units $(ARGS)

# How many unstable functions get a cure, and a precision plan for distilgpt2, which it downloads.
advice: $(VENV)/.runtime
	$(BIN)/pip install --quiet "$(JAX)" --editable ".[ports]"
	$(BIN)/python -m benchmarks.cures
	$(BIN)/python -m benchmarks.plans

# How much of JAX `compare` takes, and scientific jobs: about half an hour on one core.
coverage: $(VENV)/.runtime
	$(BIN)/python benchmarks/scientific.py
	$(BIN)/python benchmarks/any_function.py functions
	$(BIN)/python benchmarks/any_function.py harnesses $(ARGS)

docs: $(VENV)/.runtime
	$(BIN)/xla-ops list --markdown > docs/ops.md

# Run it with a Python that takes the newest jax. REPORT names a full report that is already there,
# and OTHERS those of quick checks with other versions of jax.
accuracy: $(VENV)/.dev
	$(if $(REPORT),,$(BIN)/xla-ops check --depth full --report $(VENV)/full.json)
	$(BIN)/python benchmarks/accuracy.py $(or $(REPORT),$(VENV)/full.json) docs
	$(BIN)/python benchmarks/faults.py docs/accuracy.md $(OTHERS) $(or $(REPORT),$(VENV)/full.json)
	for name in xla stablehlo iree; do \
	  $(BIN)/xla-ops check --backend $$name --report $(VENV)/$$name.json; [ $$? -le 1 ] || exit; done
	$(BIN)/python benchmarks/backends.py docs/accuracy.md $(VENV)/xla.json $(VENV)/stablehlo.json $(VENV)/iree.json

$(VENV)/.runtime: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet "$(JAX)" --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.runtime
	$(BIN)/pip install --quiet "$(JAX)" --editable ".[dev]"
	touch $@
