# Each target makes the virtual environment that it needs.
PYTHON ?= python3
VENV ?= .venv
# Further requirements for the tests' environment, such as 'jax==0.10.*'.
PINS ?=
PROMPT ?= Once upon a time

.PHONY: demo test lint bench

demo: .venv-demo/installed
	.venv-demo/bin/iree-jax gpt2 generate "$(PROMPT)"

test: $(VENV)/installed
	$(VENV)/bin/pytest -q -n auto --maxprocesses 4

lint: $(VENV)/installed
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

bench: $(VENV)/installed
	$(VENV)/bin/python benchmarks/gpt2_decode.py

.venv-demo/installed: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install -q -e '.[gpt2]'
	touch $@

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install -q -e '.[dev]' $(PINS)
	touch $@
