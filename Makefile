# Each target makes the virtual environment that it needs.
PYTHON ?= python3
VENV ?= .venv
# Further requirements for the tests' environment, such as 'jax==0.10.*'.
PINS ?=
PART ?= 1/1
# The folders that `make test` runs.
TESTS ?= tests
# The tables that `make bench` measures, if not all.
TABLES ?=
PROMPT ?= Once upon a time
PYTEST = $(VENV)/bin/pytest -q -n auto --maxprocesses 4

# The systems that `make hosts` emulates.
HOSTS ?= windows arm
# Its steps, if not all.
STEPS ?=

TARGET ?= host
CHECK_OPTIONS ?=

.PHONY: hosts target-check demo test exotic conformance exhaustive transformers-check harnesses lint bench aarch64-runtime

demo: .venv-demo/installed
	.venv-demo/bin/iree-jax gpt2 generate "$(PROMPT)"

test: $(VENV)/installed
	$(PYTEST) -m 'not (exotic or conformance or exhaustive or transformers)' $(TESTS)

exotic: $(VENV)/installed
	$(PYTEST) -m 'exotic and not (conformance or exhaustive)'

conformance: $(VENV)/installed
	$(PYTEST) -m 'conformance and not exhaustive' --part $(PART)

exhaustive: $(VENV)/installed .venv-transformers/bin/python
	$(PYTEST) -m exhaustive

transformers-check: $(VENV)/installed .venv-transformers/bin/python
	$(PYTEST) -m transformers tests/lm

harnesses: $(VENV)/installed
	$(VENV)/bin/python tests/conformance/harnesses.py --write-docs $(if $(SAMPLE),--sample $(SAMPLE))

lint: $(VENV)/installed
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

bench: .venv-bench/installed
	.venv-bench/bin/python benchmarks/run.py --write-docs $(TABLES)

target-check: $(VENV)/installed
	$(VENV)/bin/python tools/target_check/build.py $(TARGET) build/check-$(TARGET) $(CHECK_OPTIONS)

hosts: $(VENV)/installed
	for host in $(HOSTS); do bash tools/hosts/$$host.sh $(VENV)/bin/python $(STEPS) || exit; done

# IREE's tools for Arm, in the version of the tests' environment.
aarch64-runtime: $(VENV)/installed
	$(VENV)/bin/pip install -q --upgrade --no-deps --only-binary :all: --target build/aarch64 \
		--platform manylinux_2_28_aarch64 $$($(VENV)/bin/pip freeze | grep '^iree.base.runtime==')

# conda-forge's PyTorch comes without CUDA's gigabytes.
.venv-transformers/bin/python:
	micromamba create -q -y -p $(CURDIR)/.venv-transformers -c conda-forge pytorch-cpu 'transformers>=5'

.venv-bench/installed: pyproject.toml
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install -q -e '.[bench]' $(PINS)
	touch $@

.venv-demo/installed: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install -q -e '.[gpt2]'
	touch $@

# Zig builds the backend, so that the tests need no C compiler.
$(VENV)/installed: pyproject.toml src/iree/jax/backend/pjrt/native.c
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install -q ziglang
	CC="'$(abspath $(VENV))/bin/python' -I -m ziglang cc" $(VENV)/bin/pip install -q -e '.[dev]' $(PINS)
	touch $@
