# Ray has no build for a Python newer than the one in .python-version.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
ARGS ?= routine=bmm_bf16 shapes=llama8b

.PHONY: run test lint

run: .venv/installed
	.venv/bin/python -m sweep $(ARGS)

test: .venv/installed-dev
	.venv/bin/python -m pytest

lint: .venv/installed-dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

.venv/installed: pyproject.toml .python-version
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	.venv/bin/python -m pip install --quiet --editable '.[dev]'
	touch $@
