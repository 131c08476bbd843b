PYTHON ?= python3
VENV ?= .venv
ACTIVE = PATH="$(abspath $(VENV))/bin:$$PATH"
# An S3 server for the tests and the races, if SeaweedFS is installed and none is running.
WITH_S3 = $(if $(BLOBNET_BUCKET),,$(if $(shell command -v weed),$(VENV)/bin/python tools/with-s3))
PYTEST = $(WITH_S3) $(VENV)/bin/python -m pytest -q -rfEs --numprocesses auto --maxprocesses 4

.PHONY: demo test test-slow lint docs bench

demo: $(VENV)/has-demo
	$(VENV)/bin/python examples/digits.py

test: $(VENV)/has-test
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/has-test $(VENV)/has-frameworks
	$(PYTEST) -m slow

lint: $(VENV)/has-test $(VENV)/has-lint
	$(ACTIVE) tools/lint

# The API reference needs the frameworks, since it imports the plugins for their trainers.
docs: $(VENV)/has-test $(VENV)/has-frameworks $(VENV)/has-docs
	$(VENV)/bin/python tools/reference.py $(if $(CI),--check)
	$(VENV)/bin/mkdocs build

bench: $(VENV)/has-bench
	$(WITH_S3) $(VENV)/bin/python -m benchmarks

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: setup.cfg | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable '.[$*]'
	@touch $@
