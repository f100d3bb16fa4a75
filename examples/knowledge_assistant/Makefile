# EVALSHEET is what pip installs as evalsheet: change it if you move this folder.
EVALSHEET ?= ../..
PYTHON ?= python3
COPY ?= .
PORT ?= 8000
BIN := .venv/bin

.PHONY: grade lab serve test

# Both suites and both gates, on recorded replies whatever .env says.
grade: export ASSISTANT_PROVIDER = recorded
grade: export ASSISTANT_RERANK = no
grade: .venv/installed
	$(BIN)/evalsheet run --suite ask
	$(BIN)/evalsheet regress --suite ask
	$(BIN)/evalsheet run --suite lab
	$(BIN)/evalsheet regress --suite lab

lab: .venv/installed
	LAB_TARGET="$$(realpath "$(COPY)")" $(BIN)/evalsheet run --suite lab

serve: .venv/installed
	$(BIN)/python -m assistant serve --port $(PORT)

test: .venv/installed
	$(BIN)/python -m pytest

.venv/installed: requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt $(EVALSHEET)
	$(BIN)/python -c "from assistant.embedding import MiniLM; MiniLM()"
	touch $@
