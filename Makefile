# Each target sets up what it needs in .venv. Only Python 3.11 or later and make are required.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Each pytest process may hold PyTorch and TensorFlow, so there are at most four.
PARALLEL := --numprocesses auto --maxprocesses 4 --dist worksteal
TORCHREC := torchrec==1.8.0 fbgemm-gpu-cpu==1.8.0

# Tests start hundreds of processes, each of which would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo check test lint fuzz soak bench quality sweep

demo: $(VENV)/.base
	$(BIN)/warmstart run data/shop/job.yaml
	$(BIN)/warmstart verify build/shop/tuesday.pt

check: lint
	WARMSTART_FUZZ_ROUNDS=40 $(BIN)/pytest $(PARALLEL) -m "not heavy" $(ARGS)

test: $(VENV)/.test
	$(BIN)/pytest $(PARALLEL) $(ARGS)

lint: $(VENV)/.check
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

fuzz: $(VENV)/.test
	WARMSTART_FUZZ_ROUNDS=$(or $(ROUNDS),5000) $(BIN)/pytest -k fuzz --timeout 0

soak: $(VENV)/.test
	WARMSTART_SOAK_KILLS=$(or $(KILLS),200) $(BIN)/pytest -k soak --timeout 0

bench: $(VENV)/.test
	$(BIN)/python -m benchmarks.run $(ARGS)

quality: $(VENV)/.test
	$(BIN)/python -m benchmarks.quality $(if $(TEXTS),"$(TEXTS)") $(ARGS)

sweep: $(VENV)/.test
	$(BIN)/python -m sweep $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/.check: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[check]"
	touch $@ $(VENV)/.base

$(VENV)/.test: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[test]"
	@# TorchRec asks for the GPU build of FBGEMM, and for an old torchmetrics that the tests do not use.
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps $(TORCHREC)
	touch $@ $(VENV)/.check $(VENV)/.base
