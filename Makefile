# Each target installs what it needs into .venv first.
PYTHON ?= python3
BIN := .venv/bin
EXAMPLE := examples/knowledge_assistant
FLOORS := .venv/floors
FLOOR_TESTS := $(addprefix models/test_,providers network batch cluster prices provider_rules) \
	$(addprefix checks/test_,checks patterns schema) store/test_shapes

.PHONY: run test test-fast test-floors lint bench

run: .venv/installed
	$(BIN)/python runner.py

test: .venv/installed-dev
	$(BIN)/python -m pytest --numprocesses auto --dist loadfile

test-fast: .venv/installed-dev
	$(BIN)/python -m pytest -m pure tests

test-floors: $(FLOORS)/installed
	$(FLOORS)/bin/python -m pytest --numprocesses auto $(FLOOR_TESTS:%=tests/%.py)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	cd $(EXAMPLE) && ../../$(BIN)/mypy --strict assistant ask lab measure_search.py
	$(BIN)/lint-imports

bench: .venv/installed
	$(BIN)/python benchmarks/race.py
	$(BIN)/python benchmarks/relay.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml $(EXAMPLE)/requirements.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]' --requirement $(EXAMPLE)/requirements.txt
	touch $@ .venv/installed

# Every `>=` of pyproject.toml as `==`. The oldest pandas needs NumPy 1, and does not declare it.
$(FLOORS)/installed: pyproject.toml Makefile | $(BIN)/python
	$(BIN)/python -m venv --clear $(FLOORS)
	$(BIN)/python -c 'import tomllib; project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
	print(*project["dependencies"], *project["optional-dependencies"]["dask"], sep="\n")' \
		| sed 's/>=/==/' >$(FLOORS)/pins.txt
	test -s $(FLOORS)/pins.txt
	$(FLOORS)/bin/python -m pip install --quiet --editable . --requirement $(FLOORS)/pins.txt \
		'numpy<2' hypothesis pytest pytest-xdist
	touch $@
