PYTHON ?= python3
VENV ?= .venv
RELEASED := bb1e43b
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
BUILD_INPUTS := setup.cfg setup.py constraints.txt $(shell find torch_i1 -name '*.[ch]')

.PHONY: demo test lint wheel fuzz test-neon gpu-wheels test-gpu test-tensorflow test-oldest test-compat bench bench-paired released

demo: $(VENV)/.core
	$(BIN)/python examples/demo.py $(if $(SOURCE),"$(SOURCE)")

# Many tests start a process. Where PYTHONDONTWRITEBYTECODE is set, each would compile the package again.
# Many also wait, so it takes three processes to keep two cores busy.
test: lint
	$(BIN)/python -m compileall -q torch_i1
	$(BIN)/python -m pytest --numprocesses 3 --dist worksteal

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# It is built from the source archive, so nothing that lies about in the tree gets into it.
wheel: .venv-wheel/.installed
	rm -rf build/wheel dist
	.venv-wheel/bin/python -m build --outdir build/wheel
	PATH="$(CURDIR)/.venv-wheel/bin:$$PATH" auditwheel repair --wheel-dir dist build/wheel/*.whl
	PYTHON=$(PYTHON) tests/wheel/run.sh dist/*-abi3-manylinux*.whl

fuzz: $(VENV)/.dev
	PYTHON=$(BIN)/python tests/fuzz/run.sh

test-neon:
	tests/fuzz/neon.sh

gpu-wheels:
	PYTHON=$(PYTHON) tests/gpu/wheels.sh

# PYTHON has torch and CuPy. With the wheels in place, this needs no network.
test-gpu: | build/gpu-wheels
	PYTHON=$(PYTHON) tests/gpu/run.sh

build/gpu-wheels:
	PYTHON=$(PYTHON) GPU_PYTHON=$$($(PYTHON) -c 'import sys; print(*sys.version_info[:2], sep=".")') tests/gpu/wheels.sh

test-tensorflow: $(VENV)/.core .venv-tensorflow/.installed
	.venv-tensorflow/bin/python tests/tensorflow/check.py $(BIN)/python

test-oldest:
	PYTHON=$(PYTHON) tests/oldest/run.sh trainer
	PYTHON=$(PYTHON) tests/oldest/run.sh lowest

test-compat: $(VENV)/.dev released
	$(BIN)/python -m tests.compat

bench: $(VENV)/.bench released
	$(BIN)/python -m benchmarks.peers

bench-paired: $(VENV)/.bench released
	$(BIN)/python -m benchmarks.paired

released: build/released/.$(RELEASED)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: $(BUILD_INPUTS) | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/.bench: $(BUILD_INPUTS) | $(BIN)/python
	$(INSTALL) --editable '.[bench]'
	touch $@ $(VENV)/.core

$(VENV)/.dev: $(BUILD_INPUTS) | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	touch $@ $(VENV)/.core $(VENV)/.bench

.venv-tensorflow/.installed: tests/tensorflow/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $<
	touch $@

.venv-wheel/.installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet build auditwheel patchelf
	touch $@

# The released version shares the environment's dependencies, so only our own code differs.
build/released/.$(RELEASED): | $(BIN)/python
	rm -rf $(@D) $(@D)-source
	mkdir -p $(@D)-source
	git archive $(RELEASED) | tar -x -C $(@D)-source
	$(BIN)/python -m pip install --quiet --no-deps --target $(@D) $(@D)-source
	rm -rf $(@D)-source
	touch $@
