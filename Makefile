# Each target sets up what it needs. To choose the torch, set TORCH=torch==2.13.0 the first time.
PYTHON ?= python3
VENV ?= .venv
TORCH ?= $(shell grep ^torch requirements-torch.txt)
MATRIX ?= torch==2.11.0 torch~=2.12.0 torch==2.13.0+cpu torch~=2.14.0 torch~=2.15.0 torch~=2.16.0
BIN := $(abspath $(VENV))/bin
BUILD := $(abspath $(VENV))/build
EMULATOR := $(abspath $(VENV))/emulator
export DIMWISE_INSTRUCTION_SETS ?= native
BUILT := $(VENV)/built-$(DIMWISE_INSTRUCTION_SETS)
JOBS := $(shell getconf _NPROCESSORS_ONLN)
# With no card to run them, the CUDA kernels need compiling only once. A wheel is for other machines.
ifeq ($(shell command -v nvidia-smi)$(filter wheels,$(MAKECMDGOALS)),)
export TORCH_CUDA_ARCH_LIST ?= 9.0
endif

SOURCES := $(shell find csrc cmake -type f) CMakeLists.txt setup.py pyproject.toml
CXX_FILES := $(shell find csrc tests benchmarks examples -name '*.h' -o -name '*.cpp' -o -name '*.cu')
# Workers share the cores, so their idle threads must sleep and not spin.
PYTEST := OMP_WAIT_POLICY=passive $(BIN)/pytest -q -n $(JOBS)

.PHONY: build demo test test-others test-instruction-sets test-simulated test-emulated test-slow test-matrix emulator gpu-check lint format clean
.PHONY: gpu-tune peers bench bench-sweep bench-calls bench-busy bench-growth bench-builds bench-isa bench-backward bench-extensions bench-enable
.PHONY: bench-data bench-compiled bench-extents bench-groups bench-selection bench-moments bench-named bench-specialists bench-timelines bench-pipelines
build: $(BUILT)

$(VENV)/installed: requirements-dev.txt requirements-torch.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet '$(TORCH)' -r requirements-dev.txt
	touch $@

$(BUILT): $(VENV)/installed $(SOURCES)
	rm -f $(VENV)/built*
	PATH="$(BIN):$$PATH" DIMWISE_BUILD_DIR=$(BUILD) DIMWISE_KERNEL_CACHE=OFF \
	  $(BIN)/pip install --verbose --no-build-isolation --no-deps --editable .
	touch $@

demo: build
	$(BIN)/python examples/demo.py

# Each test runs with each value of each parameter. With SAMPLE= it runs with every combination.
SAMPLE ?= yes
sample = $(if $(SAMPLE),--sample=$(1))

test: build
	$(PYTEST) $(call sample,cpu)

test-others:
	$(MAKE) DIMWISE_INSTRUCTION_SETS=all test-instruction-sets test-simulated test-emulated

test-instruction-sets: build
	for isa in $$($(BIN)/python -c 'from dimwise import _C; print(*_C.available_instruction_sets[1:])'); do \
	  echo "instruction set $$isa"; DIMWISE_ISA=$$isa $(PYTEST) $(call sample,cpu) tests/kernels || exit; done

emulator: $(VENV)/installed
	PATH="$(BIN):$$PATH" cmake -S tests/emulator -B $(EMULATOR) -GNinja
	PATH="$(BIN):$$PATH" cmake --build $(EMULATOR) --parallel $(JOBS)
	PATH="$(BIN):$$PATH" cmake -S tests/simulated -B $(EMULATOR)/simulated -GNinja -DPython_EXECUTABLE=$(BIN)/python
	PATH="$(BIN):$$PATH" cmake --build $(EMULATOR)/simulated

# The sample leaves out two long comparisons with torch, since the kernel tests cover their ops.
SIMULATED_CHECKS := not (compil or export or onnx $(if $(SAMPLE),or test_samples or equal_those_of_torch))
EMULATED := DIMWISE_TEST_EMULATOR=$(EMULATOR)/libemulator.so
KERNEL_TESTS := tests/kernels tests/gpu/test_smoke.py
test-simulated: build emulator
	$(EMULATED) DIMWISE_TEST_DEVICE=simulated $(PYTEST) $(call sample,simulated) $(KERNEL_TESTS) tests/simulated
	$(EMULATED) DIMWISE_TEST_DEVICE=simulated $(PYTEST) $(call sample,simulated) -k '$(SIMULATED_CHECKS)' \
	  tests/interface $(addprefix tests/transforms/test_,autograd.py func.py *_transforms.py)

# Other combinations run in the emulator on CPU tensors, which is quicker.
test-emulated: build emulator
	$(EMULATED) $(PYTEST) $(call sample,emulated) $(KERNEL_TESTS)

# Needs nvcc and no card. CASES picks cases, and ARGS=--record accepts what is met and missed now.
.PHONY: cuda-budget
cuda-budget: build emulator
	PYTHONPATH=tools:benchmarks:tests $(BIN)/python -m cuda_budget $(EMULATOR)/libemulator.so '$(CASES)' $(ARGS)

# One at a time: some take gigabytes, and others start workers of their own.
test-slow: build
	PATH="$(BIN):$$PATH" $(BIN)/pytest --slow --verbose $(ARGS)

# Each torch gets an environment of its own, where dimwise is installed as a user would.
test-matrix:
	set -e; for torch in $(foreach each,$(MATRIX),'$(each)'); do \
	  venv=build/matrix/$$torch; echo "$$torch"; \
	  test -x $$venv/bin/pip || $(PYTHON) -m venv $$venv; \
	  $$venv/bin/pip install --quiet --upgrade $$torch -r requirements-dev.txt; \
	  $$venv/bin/pip install --quiet --no-build-isolation --no-deps --force-reinstall .; \
	  PATH="$$PWD/$$venv/bin:$$PATH" OMP_WAIT_POLICY=passive pytest -q -n $(JOBS) $(call sample,cpu); \
	done

# A wheel in dist/ for each torch of TORCH, which may name several.
.PHONY: wheels
wheels: export TORCH_CUDA_ARCH_LIST ?= 7.5 8.0 9.0 10.0 12.0+PTX
wheels:
	$(PYTHON) tools/wheels.py $(foreach each,$(TORCH),'$(each)')

# It uses $(PYTHON) as it is. ARGS can name stages, or be --dry-run.
gpu-check:
	$(PYTHON) tools/gpu_check.py --results build/gpu-check --minutes inf $(ARGS)

gpu-tune: build
	$(BIN)/python benchmarks/gpu_tuner.py '$(CASES)'

peers: $(VENV)/installed
	$(BIN)/pip install --quiet bottleneck coreforecast duckdb flox jax KunQuant numbagg polars scipy TA-Lib

bench: build
	$(BIN)/python benchmarks/cpu.py '$(CASES)'

bench-sweep bench-growth bench-data bench-calls bench-busy bench-compiled bench-moments bench-named: bench-%: build
	$(BIN)/python benchmarks/$*.py '$(CASES)'

bench-builds: build
	$(BIN)/python benchmarks/builds.py '$(OTHER)' '$(CASES)'

bench-isa: build
	$(BIN)/python benchmarks/cpu.py --isa '$(CASES)'

bench-backward: build
	$(BIN)/python benchmarks/training.py '$(CASES)'

bench-extensions bench-extents bench-groups bench-selection bench-specialists bench-timelines: bench-%: build peers
	$(BIN)/python benchmarks/$*.py '$(CASES)'

bench-pipelines: build peers
	PYTHONPATH=examples $(BIN)/python benchmarks/pipelines.py '$(CASES)'

bench-enable: build
	$(BIN)/python benchmarks/workload.py '$(CASES)'

lint: build emulator
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/python tools/clang_tidy.py $(BUILD) $(EMULATOR) $(EMULATOR)/simulated

format: $(VENV)/installed
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(CXX_FILES)

clean:
	rm -rf build $(BUILD) $(EMULATOR) $(VENV)/built* python/dimwise/*.so python/dimwise/build.json
