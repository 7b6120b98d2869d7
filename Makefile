PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo test test-unit test-gpu faults lint

install: $(VENV)/installed

# insightface brings an OpenCV that needs libGL; the headless one goes on top, for servers.
$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet $(PIP_OPTIONS) --editable '.[dev]'
	$(BIN)/pip install --quiet --force-reinstall --no-deps opencv-python-headless
	touch $@

demo: install
	$(BIN)/agefair demo

test: install
	$(BIN)/pytest

test-unit: install
	$(BIN)/pytest agefair_ray tests/unit

test-gpu: install
	$(BIN)/pytest tests/gpu tests/formats

faults: install
	$(BIN)/pytest -m "" $(addprefix tests/integration/test_,cluster.py sweep.py ray_adapters.py)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
