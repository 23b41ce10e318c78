# The newest Python that every dependency has a build for, or else the system's, as on a Jetson.
PYTHON ?= $(or $(shell command -v python$$(cat .python-version)),python3)
VENV ?= .venv
# Added for `make gpu-test`. TensorRT for RTX comes with the test tools; for TensorRT itself, set this to tensorrt.
GPU_EXTRAS ?= cuda
BIN := $(VENV)/bin

.PHONY: run test test-all lint gpu-test

# Flags for the server go in ARGS: make run ARGS="--port 9000"
run: $(VENV)/.base
	$(BIN)/uavdet-server $(ARGS)

test: lint $(VENV)/.simulator
	$(BIN)/pytest -m "not slow" $(ARGS)

test-all: lint $(VENV)/.simulator
	$(BIN)/pytest $(ARGS)

lint: $(VENV)/.with-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# The first line fails without a GPU, where the tests would only skip.
gpu-test: $(VENV)/.with-dev $(VENV)/.with-$(GPU_EXTRAS)
	@$(BIN)/python -c "import sys; from uavdet.cli import run_command; from uavdet_engines import cuda; \
		sys.exit(run_command(lambda: print(cuda.describe().name) or 0))"
	$(BIN)/pytest -m gpu

# The real pycuda, on a simulated CUDA driver. If it does not compile, the tests that need it skip.
$(VENV)/.simulator: tests/support/simulator/install.py | $(VENV)/.with-dev
	-command -v g++ && PYTHONPATH=tests $(BIN)/python -m support.simulator.install && touch $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e .
	@touch $@

$(VENV)/.with-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e ".[$*]"
	@touch $@ $(VENV)/.base
