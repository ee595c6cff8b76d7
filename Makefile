# Each target does its own set-up, in .venv.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
PYTEST := $(BIN)/pytest -n 3 --dist worksteal -rfEs

# Without bytecode, each of the tests' many processes would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick setup lint tools bench soak clean

demo: $(READY)
	$(BIN)/python -m triton_chaos.experiment.demo

# Tests that lack a program are skipped, and listed at the end with the reason.
test: setup
	$(PYTEST)

quick: $(READY)
	$(PYTEST) -m 'not real_triton and not slow'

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

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	touch $@

clean:
	rm -rf .venv .mypy_cache .pytest_cache .ruff_cache dist
