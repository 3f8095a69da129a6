# Every target does its own set-up in .venv. Only Python 3.11 or later is needed.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test lint pytest check-wheel check-git-install format constraints
.NOTPARALLEL:

demo: $(VENV)/.runtime
	$(BIN)/auditline demo

test: lint pytest check-wheel

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Kafka is fetched first so that a slow download counts against no test's time limit.
pytest: $(VENV)/.dev
	$(BIN)/python -P -m auditline.broker
	$(BIN)/pytest --numprocesses 2 $(PYTEST_ARGS)

check-wheel: $(VENV)/.dev
	$(BIN)/python .ci/check_install.py wheel

# Installs the last commit, not the working tree.
check-git-install: $(BIN)/pip
	$(BIN)/python .ci/check_install.py git

format: $(VENV)/.dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

# Run it with the oldest supported Python: newer ones resolve to versions that it cannot install.
constraints: $(BIN)/pip
	$(BIN)/python .ci/write_constraints.py

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "auditline needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12" >&2; \
		exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing auditline and its dependencies in $(VENV)"
	$(BIN)/python $(INSTALL) --editable .
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/python $(INSTALL) --editable '.[dev]'
	@touch $@ $(VENV)/.runtime
