PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALL := $(BIN)/python -m pip install -c constraints.txt

.PHONY: serve test lint test-reference test-install test-memory soak bench bench-jobs

serve: $(VENV)/installed
	$(BIN)/makeway serve $(ARGS)

test: $(VENV)/installed-dev
	$(BIN)/pytest -n auto --dist loadfile $(ARGS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-reference: $(VENV)/installed-dev
	$(INSTALL) -e '.[reference]'
	$(BIN)/pytest -m reference -s $(ARGS)

test-install: $(VENV)/installed-dev
	$(BIN)/pytest -m install $(ARGS)

test-memory: $(VENV)/installed-dev
	$(BIN)/pytest -m memory -s $(ARGS)

soak: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks.soak $(ARGS)

bench: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks $(ARGS)

bench-jobs: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks.jobs $(ARGS)

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	@echo "The first install compiles llama.cpp for this CPU. That takes several minutes."
	$(INSTALL) -e .
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(INSTALL) -e '.[dev]'
	touch $@
