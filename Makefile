PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: setup demo test lint docs

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[local,dev]"
	$(BIN)/python -m compileall -q src
	touch $@

demo: $(READY)
	$(BIN)/evalsure run fresh --model HuggingFaceTB/SmolLM2-135M-Instruct --limit 42 --shots 2 --max-tokens 64 --out runs/demo

# One thread for each worker: they would otherwise fight over the cores.
test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses=auto --maxprocesses=4 --dist=loadfile

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)
	$(BIN)/python scripts/command_reference.py > docs/commands.md
