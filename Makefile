PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements.lock
# The stubs refuse a protobuf that is older than the one named in them, so pyproject.toml asks for that one.
PROTOC := $(BIN)/python -m grpc_tools.protoc -Iprotos
PROTOS := $(wildcard protos/broker/v1/*.proto)

.PHONY: demo test lint stubs check-stubs lock

demo: .venv/installed
	$(BIN)/broker demo

test: .venv/installed-dev
	$(BIN)/python -m pytest -q -n auto --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

stubs: .venv/installed-dev
	$(PROTOC) --python_out=. --pyi_out=. $(PROTOS)

check-stubs: .venv/installed-dev
	rm -rf .venv/stubs && mkdir .venv/stubs
	$(PROTOC) --python_out=.venv/stubs --pyi_out=.venv/stubs $(PROTOS)
	diff -r -x __init__.py -x __pycache__ .venv/stubs/broker/v1 broker/v1

lock:
	uv pip compile --quiet --universal --python-version 3.15 --all-extras --upgrade --no-header --no-annotate \
		pyproject.toml --output-file requirements.lock

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	touch $@ .venv/installed
