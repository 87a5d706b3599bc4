PYTHON ?= python3
BIN := .venv/bin
BUILD_INPUTS := pyproject.toml setup.py $(wildcard src/cukiln/runtime/*.[ch])

.PHONY: demo test lint

demo: .venv/.demo
	$(BIN)/python examples/demo.py

# pip cannot install redis-server. Without it, pytest lists the tests that it skips.
test: lint
	$(BIN)/pytest -n auto

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.demo: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[cu12]"
	touch $@

.venv/.test: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[cu12,cu13,dev]"
	touch $@ .venv/.demo
