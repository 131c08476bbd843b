PYTHON ?= python3
VENV ?= .venv
# An S3 server for the tests and the races, if SeaweedFS is installed and none is running.
WITH_S3 = $(if $(BLOBNET_BUCKET),,$(if $(shell command -v weed),$(VENV)/bin/python tools/with-s3))

.PHONY: demo test lint bench

demo: $(VENV)/has-demo
	$(VENV)/bin/python examples/digits.py

test: $(VENV)/has-test
	$(WITH_S3) $(VENV)/bin/python -m pytest -q -rfEs --numprocesses auto --maxprocesses 4

lint: $(VENV)/has-test $(VENV)/has-lint
	PATH="$(abspath $(VENV))/bin:$$PATH" tools/lint

bench: $(VENV)/has-bench
	$(WITH_S3) $(VENV)/bin/python -m benchmarks

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: setup.cfg | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable '.[$*]'
	@touch $@
