PYTHON ?= python3
VENV ?= .venv

.PHONY: demo test lint bench

demo: $(VENV)/has-demo
	$(VENV)/bin/python examples/digits.py

test: $(VENV)/has-test
	$(VENV)/bin/python -m pytest -q --numprocesses auto --maxprocesses 4

lint: $(VENV)/has-test $(VENV)/has-lint
	PATH="$(abspath $(VENV))/bin:$$PATH" tools/lint

bench: $(VENV)/has-bench
	$(VENV)/bin/python -m benchmarks

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: setup.cfg | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable '.[$*]'
	@touch $@
