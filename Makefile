# Each target makes the virtual environment that it needs.
PYTHON ?= python3
VENV ?= .venv
# Further requirements for the tests' environment, such as 'jax==0.10.*'.
PINS ?=
PROMPT ?= Once upon a time
PYTEST = $(VENV)/bin/pytest -q -n auto --maxprocesses 4

.PHONY: demo test conformance harnesses lint bench

demo: .venv-demo/installed
	.venv-demo/bin/iree-jax gpt2 generate "$(PROMPT)"

test: $(VENV)/installed
	$(PYTEST) -m 'not conformance'

conformance: $(VENV)/installed
	$(PYTEST) -m conformance

harnesses: $(VENV)/installed
	$(VENV)/bin/python tests/conformance/harnesses.py --write-docs $(if $(SAMPLE),--sample $(SAMPLE))

lint: $(VENV)/installed
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

bench: $(VENV)/installed
	$(VENV)/bin/python benchmarks/gpt2_decode.py
	$(VENV)/bin/python benchmarks/linear_algebra.py

.venv-demo/installed: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install -q -e '.[gpt2]'
	touch $@

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install -q -e '.[dev]' $(PINS)
	touch $@
