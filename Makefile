# Each target creates the environment if it is missing. All that it needs is python3 (3.11 to 3.13).
PYTHON ?= python3
VENV ?= .venv
# More extras from pyproject.toml, as in: make demo EXTRAS=cuda
EXTRAS ?=
# Arguments for pytest or for the benchmarks, as in: make test ARGS="-k splits"
ARGS ?=

comma := ,
BIN := $(VENV)/bin
installed = $(foreach extra,$(1) $(subst $(comma), ,$(EXTRAS)),$(VENV)/.has-$(extra))

.PHONY: demo install test lint benchmark
.SECONDARY:

demo: install
	$(BIN)/cnn-jax train --config=mnist_sample

install: $(call installed,core)

test: $(call installed,test)
	$(BIN)/pytest --numprocesses=auto --maxprocesses=8 --dist=worksteal $(ARGS)

lint: $(call installed,lint)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(call installed,reference)
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("cnn-jax needs Python 3.11 or later. Name one, as in: make demo PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing into $(VENV), which can take a few minutes"
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable ".$(if $(filter core,$*),,[$*])"
	@touch $@
