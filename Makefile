# Every target creates the environment that it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin
ENVIRONMENT := .venv/.installed

# What `make gate` compares the working tree with, and on which cases.
BASE ?= main
SPEC ?= benchmarks/specs/gate.toml

.PHONY: demo test test-quick test-newest test-oldest lint gate notebooks clean

demo: $(ENVIRONMENT)
	$(BIN)/python examples/demo.py

test: $(ENVIRONMENT)
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal

test-quick: $(ENVIRONMENT)
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal -m quick

# The same tests on the newest release of every dependency, and on the oldest torch with its own Triton.
test-newest: RELEASES := --upgrade --upgrade-strategy eager
test-oldest: RELEASES := torch==2.11.0
test-newest test-oldest:
	$(PYTHON) -m venv build/$@
	build/$@/bin/pip install -q $(RELEASES) -e ".[dev]"
	PATH="$(CURDIR)/build/$@/bin:$$PATH" pytest -q -n auto --maxprocesses 8 --dist worksteal

lint: $(ENVIRONMENT)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

gate: $(ENVIRONMENT)
	$(BIN)/bakeoff gate $(SPEC) --baseline git:$(BASE) --accept benchmarks/accepted.toml --threshold \
		$$($(BIN)/python -c "import torch; print(0.03 if torch.accelerator.is_available() else 0.2)")

# Stores the notebooks with fresh figures.
notebooks: $(ENVIRONMENT)
	PATH="$(CURDIR)/$(BIN):$$PATH" jupyter execute --inplace notebooks/*.ipynb

$(ENVIRONMENT): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q --no-compile -c constraints.txt -e ".[dev]"
	@# pip would compile on one core. torch holds a file for a later Python, which fails and does no harm.
	@# The libraries' own tests and Ray's libraries for machine learning are left out, to save time.
	$(BIN)/python -m compileall -qq -j 0 -x '/tests/|/ray/(rllib|data|serve|train|tune)/' .venv/lib bakeoff || true
	touch $@

clean:
	rm -rf .venv build out
