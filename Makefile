PYTHON ?= python3
BIN := .venv/bin
# Without cached bytecode, each subprocess of a test would compile the package again.
PYTEST := PYTHONDONTWRITEBYTECODE= OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --durations 30
# Broker and browser tests mostly wait, so four workers keep two cores busy.
WORKER_COUNT ?= 4
PARALLEL := --numprocesses $(WORKER_COUNT) --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-slow test-all test-kafka-3.9 lint broker

demo: .venv/.demo
	$(BIN)/stream-alp demo

test: .venv/.test
	$(PYTEST) $(PARALLEL) -m "not slow"

test-slow: .venv/.test
	$(PYTEST) $(PARALLEL) -m slow

test-all: .venv/.test
	$(PYTEST) $(PARALLEL)

test-kafka-3.9: .venv/.test
	TEST_KAFKA_VERSION=3.9.1 $(PYTEST) -m broker

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

broker: .venv/.test
	$(BIN)/python -m tests.broker

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.demo: EXTRA := web
.venv/.test: EXTRA := test
# pip would compile on one core, and the packages' own tests too. Like pip, skip invalid files.
.venv/.demo .venv/.test: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[$(EXTRA)]"
	$(BIN)/python -W ignore -m compileall -qq -j 0 -x /tests/ .venv/lib stream_alp connectors || true
	touch $@
