PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements.lock
# Stubs come from the oldest protobuf that we support, which needs an environment of its own.
PROTOC := .venv/protoc/bin/python -m grpc_tools.protoc -Iprotos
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

stubs: .venv/protoc/installed
	$(PROTOC) --python_out=. --pyi_out=. $(PROTOS)

check-stubs: .venv/protoc/installed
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

.venv/protoc/installed: | $(BIN)/python
	$(PYTHON) -m venv .venv/protoc
	.venv/protoc/bin/python -m pip install --quiet --disable-pip-version-check grpcio-tools==1.71.0
	touch $@
