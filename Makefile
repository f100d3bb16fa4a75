# Each target installs what it needs into .venv first.
PYTHON ?= python3
BIN := .venv/bin
EXAMPLE := examples/knowledge_assistant

.PHONY: run test lint bench

run: .venv/installed
	$(BIN)/python runner.py

test: .venv/installed-dev
	$(BIN)/python -m pytest --numprocesses auto --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	cd $(EXAMPLE) && ../../$(BIN)/mypy --strict assistant ask lab measure_search.py
	$(BIN)/lint-imports

bench: .venv/installed
	$(BIN)/python benchmarks/race.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml $(EXAMPLE)/requirements.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]' --requirement $(EXAMPLE)/requirements.txt
	touch $@ .venv/installed
