PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test check lint ui serve servers setup

run: setup
	$(BIN)/python -m programs.run $(ARGS)

test: setup
	$(BIN)/python -m pytest $(ARGS)

check: lint
	$(BIN)/python -m pytest -q -n 2 -m "not slow"

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

ui: setup
	$(BIN)/python -m eval.ui --port $(or $(PORT),5000)

serve: setup
	$(BIN)/python -m programs.serve $(if $(PORT),port=$(PORT)) $(ARGS)

servers: setup
	PYTHON=$(BIN)/python tests/real_servers/prepare.sh .servers
	MCCOT_SERVERS=.servers $(BIN)/python -m pytest tests/real_servers $(ARGS)

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	@test -x $(BIN)/python || $(PYTHON) -c 'import sys; (3, 11) <= sys.version_info[:2] <= (3, 13) or sys.exit("MC-CoT needs Python 3.11, 3.12 or 3.13, and this is %d.%d. Name another: make setup PYTHON=python3.12" % sys.version_info[:2])'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[gpu,ray,serve,video,dev]'
	touch $@
