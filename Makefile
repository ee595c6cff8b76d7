# Each target does its own set-up, in .venv.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
INSTALL := install --quiet --constraint constraints.txt
PYTEST := $(BIN)/pytest --dist worksteal -rfEs

# Without bytecode, each of the tests' many processes would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick setup lint tools bench soak clean

demo: $(READY)
	$(BIN)/python -m triton_chaos.experiment.demo

# Tests that lack a program are skipped, and listed at the end with the reason.
test: setup
	$(PYTEST) -n 4

quick: $(READY)
	$(PYTEST) -n 3 -m 'not real_triton and not slow'

setup:
	$(MAKE) --no-print-directory --jobs=2 lint tools

tools: $(READY)
	$(BIN)/python -m tests.support.tools

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

bench: $(READY)
	$(BIN)/python -m benchmarks.cost

soak: $(READY)
	$(BIN)/python -m benchmarks.soak

# uv is several times as fast. It reads none of pip's settings, so behind a mirror pip may have to do it.
$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip $(INSTALL) uv
	$(BIN)/uv pip $(INSTALL) --python .venv --editable '.[dev]' || $(BIN)/pip $(INSTALL) --editable '.[dev]'
	touch $@

clean:
	rm -rf .venv .mypy_cache .pytest_cache .ruff_cache dist
