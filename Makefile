PYTHON ?= python3
# myFM 0.5 and LightFM need Python 3.12; xLearn builds with cmake and g++.
PEERS_PYTHON ?= python3.12
FM_BENCH_PEERS ?= benchmarks/.work/peers
export FM_BENCH_PEERS

BIN := .venv/bin
OLDEST_VENV ?= .venv-oldest
KSERVE_VENV ?= .venv-kserve
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: run test test-slow test-oldest test-kserve lint bench

# Serve a demo model on port 8000, or on FM_PORT.
run: .venv/run.stamp
	$(BIN)/fm serve --demo

test: .venv/test.stamp
	$(BIN)/python -m pytest -n 2

# The browser tests need Chromium on PATH, and the proxy tests nginx.
test-slow: .venv/dev.stamp .venv/generator.stamp
	$(BIN)/python -m pytest -n 2 -m "slow or browser"

# The quick tests on the oldest versions that pyproject.toml allows. They need Python 3.11, and
# their kernels get a cache of their own, so that they do not replace those of `make test`.
test-oldest:
	$(PYTHON) -m venv $(OLDEST_VENV)
	$(OLDEST_VENV)/bin/python -m pip install --quiet --constraint constraints-oldest.txt --editable ".[test]"
	NUMBA_CACHE_DIR=$(abspath $(OLDEST_VENV))/kernels $(OLDEST_VENV)/bin/python -m pytest -n 2 $(ARGS)

# Install the wheel beside the newest kserve in a new environment, and train and serve there.
# setuptools would put files that have since moved into the wheel, so build/ is removed.
test-kserve:
	$(PYTHON) -m venv --clear $(KSERVE_VENV)
	rm -rf build
	$(KSERVE_VENV)/bin/python -m pip wheel --quiet --no-deps --wheel-dir $(KSERVE_VENV)/wheel .
	$(KSERVE_VENV)/bin/python -m pip install --quiet kserve
	$(KSERVE_VENV)/bin/python -m pip install --quiet $(KSERVE_VENV)/wheel/*.whl
	$(KSERVE_VENV)/bin/python -m pip check
	$(KSERVE_VENV)/bin/python tests/packaging/beside_kserve.py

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
