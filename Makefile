# Every target creates the environment that it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin
ENVIRONMENT := .venv/.installed

.PHONY: demo test lint clean

# The named H100 workloads where there is a GPU, and a quick spec on a CPU.
demo: $(ENVIRONMENT)
	rm -f out/demo.db
	$(BIN)/bakeoff sweep --out out/demo.db \
		$$($(BIN)/python -c "import torch; print('topk-named' if torch.accelerator.is_available() else 'topk-quick')")
	$(BIN)/bakeoff show out/demo.db
	$(BIN)/bakeoff report out/demo.db --out out/demo.html

test: $(ENVIRONMENT)
	$(BIN)/pytest -q -n auto --maxprocesses 8

lint: $(ENVIRONMENT)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(ENVIRONMENT): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e ".[dev]"
	touch $@

clean:
	rm -rf .venv build out
