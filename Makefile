# Every target sets up .venv with what it needs. PYTHON must be 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
# The reference model's small matrix products only lose time to BLAS threads.
export OPENBLAS_NUM_THREADS ?= 1
# The tests start many Pythons, and without cached bytecode each compiles the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-all coverage networks lint silicon bench synth mutants clean

demo: .venv/.base
	$(BIN)/anesim demo

test: .venv/.test
	$(BIN)/pytest -n auto --dist worksteal -m "not slow" $(PYTEST_FLAGS)

test-slow: .venv/.dev
	$(BIN)/pytest -n auto --dist worksteal -m "slow and not covers" $(PYTEST_FLAGS)

test-all: test test-slow coverage

coverage: .venv/.test
	ANESIM_COVERAGE=build/coverage $(BIN)/pytest -n auto --dist worksteal -m covers tests/chip \
		--rtl-coverage $(PYTEST_FLAGS)
	$(BIN)/python -m anesim.testbench.coverage build/coverage --source hdl --floor 98

networks: .venv/.networks
	$(BIN)/pytest -s tools/networks $(PYTEST_FLAGS)

# mypy needs the package's real shape, so the source folders are linked under its name.
lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/typecheck/anesim
	for folder in hdl toolchain sim testbench cli; do \
		ln -sfn ../../../$$folder build/typecheck/anesim/$$folder; \
	done
	MYPYPATH=build/typecheck $(BIN)/mypy -p anesim

silicon: .venv/.base
	$(BIN)/anesim silicon

bench: .venv/.dev
	$(BIN)/python -m tools.benchmarks

synth: .venv/.dev
	$(BIN)/python -m tools.synth

mutants: .venv/.dev
	$(BIN)/python -m tools.mutants

clean:
	rm -rf .venv build waves/*.vcd waves/*.fst waves/*.html

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.test .venv/.dev .venv/.networks: .venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
