PYTHON ?= python3
# myFM 0.5 and LightFM need Python 3.12; xLearn builds with cmake and g++.
PEERS_PYTHON ?= python3.12
FM_BENCH_PEERS ?= benchmarks/.work/peers
export FM_BENCH_PEERS

BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: run test test-slow lint bench

# Serve a demo model on port 8000, or on FM_PORT.
run: .venv/run.stamp
	$(BIN)/fm serve --demo

test: .venv/test.stamp
	$(BIN)/python -m pytest -n 2

# The browser tests need Chromium on PATH, and the proxy tests nginx.
test-slow: .venv/dev.stamp .venv/generator.stamp
	$(BIN)/python -m pytest -n 2 -m "slow or browser"

lint: .venv/dev.stamp
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# For some rows only: make bench ARGS="fm-epoch ffm-epoch". The serving rows need wrk.
bench: .venv/test.stamp $(FM_BENCH_PEERS)/peers.stamp
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/run.stamp: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv"
	$(INSTALL) .
	touch $@

.venv/test.stamp .venv/dev.stamp: .venv/%.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[$*]"
	touch $@

# openapi-python-client needs an older Typer than ours, so it gets a folder of its own.
.venv/generator.stamp: tests/app/generator-requirements.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --upgrade --no-warn-conflicts --target .venv/generator --requirement $<
	touch $@

$(FM_BENCH_PEERS)/peers.stamp: benchmarks/peers/requirements.txt
	test -d $(FM_BENCH_PEERS) || $(PEERS_PYTHON) -m venv $(FM_BENCH_PEERS)
	$(FM_BENCH_PEERS)/bin/python -m pip install --quiet --requirement $<
	touch $@
