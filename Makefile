# Every target creates the environment that it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin
ENVIRONMENT := .venv/.installed

# What `make gate` compares the working tree with, and on which cases.
BASE ?= main
SPEC ?= benchmarks/specs/gate.toml

.PHONY: demo test lint gate notebooks clean

# The named H100 workloads where there is a GPU, and a quick spec on a CPU.
demo: $(ENVIRONMENT)
	rm -f out/demo.db
	$(BIN)/bakeoff sweep --out out/demo.db \
		$$($(BIN)/python -c "import torch; print('topk-named' if torch.accelerator.is_available() else 'topk-quick')")
	$(BIN)/bakeoff show out/demo.db --summary
	$(BIN)/bakeoff fit out/demo.db --out out/demo.json
	$(BIN)/bakeoff report out/demo.db --table out/demo.json --out out/demo.html
	@echo "Report: out/demo.html"
	@echo "Table:  out/demo.json"

test: $(ENVIRONMENT)
	$(BIN)/pytest -q -n auto --maxprocesses 8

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
	$(BIN)/pip install -q -c constraints.txt -e ".[dev]"
	touch $@

clean:
	rm -rf .venv build out
