PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
saved_as = $(if $(findstring --json,$(ARGS)),,--json $(1))

.PHONY: run full test test-slow test-floors bench audit-models lint docs install vendor gpu gpu-test layout simulators test-simulators install-simulators \
	simulated-backends llama-cpp

# Both succeed whenever opdiff did its job. If it found something new in a runtime, they end by saying how to accept it.
run: install  ## the quick suite on every CPU backend
	$(BIN)/opdiff run --exit-zero $(call saved_as,build/run.json) $(ARGS)

full: install  ## every variant, and inductor
	$(BIN)/opdiff run --suite full --exit-zero $(call saved_as,build/full.json) $(ARGS)

test: install  ## opdiff's own tests
	$(BIN)/pytest -n 2 --dist loadfile -m "not simulator and not slow"

test-slow: install  ## the tests that take long, such as the corpus of kernels
	$(BIN)/pytest -n 2 -m "slow and not simulator" -rs

# Python 3.12, with the lowest version of each package that pyproject.toml allows. conda-forge has torch without CUDA.
FLOORS := build/floors
FLOOR_TESTS := $(addprefix tests/test_,derivation.py drop_in.py exports.py torch_models.py) \
	tests/test_generate.py::test_a_wrong_attention_scale_is_the_model_and_names_its_module

test-floors: $(FLOORS)/installed  ## a part of the tests on the oldest supported packages; needs micromamba
	$(FLOORS)/bin/pip install -q --no-deps --force-reinstall .
	$(FLOORS)/bin/pytest -n 2 -m "not slow" $(FLOOR_TESTS)

$(FLOORS)/installed: pyproject.toml
	rm -rf $(@D)
	micromamba create -y -q -p $(abspath $(@D)) --override-channels -c conda-forge python=3.12 pip \
		"py$$($(PYTHON) .ci/floors.py | grep '^torch=' | sed s/==/=/)=cpu_generic*"
	$(@D)/bin/pip install -q --only-binary :all: hypothesis $$($(PYTHON) .ci/floors.py export generate onnxruntime openvino pytest)
	touch $@

bench: install llama-cpp  ## the figures in docs/measurements.md; downloads five small models
	$(BIN)/pip install -q -c constraints.txt onnx_graphsurgeon
	$(BIN)/python benchmarks/run.py

audit-models: install  ## more figures of docs/measurements.md; downloads eight small models, and takes about two hours
	$(BIN)/pip install -q -c constraints.txt onnxslim
	$(BIN)/python benchmarks/model_audit.py
	$(BIN)/python benchmarks/program_audit.py

lint: install layout  ## mypy and import-linter cannot follow an editable install, so they read the copy
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd build/layout && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p opdiff
	cd build/layout && $(abspath $(BIN))/lint-imports --no-cache ../../pyproject.toml

docs: install
	$(BIN)/opdiff list --issues > docs/known-issues.md
	$(BIN)/python docs/commands.py > docs/commands.md

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "opdiff needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -c constraints.txt -e '.[dev]'
	touch $@

# For the tests of the backends that need hardware: TensorRT-RTX, which builds engines on a CPU, the bindings of three
# TensorRT versions, Triton, and an older ONNX Runtime in an environment of its own. NVIDIA's wheels are proprietary.
VENDOR := $(VENV)/vendor
INTO := $(BIN)/pip install -q --no-deps --only-binary :all: --target

vendor: $(VENDOR)/installed

$(VENDOR)/installed: | install
	rm -rf $(VENDOR)
	$(PYTHON) -m venv $(VENDOR)/old-onnxruntime
	$(VENDOR)/old-onnxruntime/bin/pip install -q onnxruntime==1.23.2
	$(INTO) $(VENDOR)/triton triton==3.9.0
ifeq ($(shell uname -m),x86_64)
	$(INTO) $(VENDOR)/rtx tensorrt-rtx-cu13-bindings==1.7.1.116 tensorrt-rtx-cu13-libs==1.7.1.116
	for version in 10.7.0 10.16.1.11 11.4.0.106; do \
		$(INTO) $(VENDOR)/tensorrt-$$version tensorrt-cu12-bindings==$$version || exit 1; done
endif
	touch $@

llama-cpp: $(VENV)/llama.cpp/installed  ## a real server for the tests of `opdiff generate --server`

$(VENV)/llama.cpp/installed: simulators/llama-cpp.sh | install
	$< $(@D)
	touch $@

# The vendors' stacks that run without their hardware; docs/simulators.md describes them.
SIMULATED := onnxruntime-qnn onnxruntime-webgpu litert-gpu executorch executorch:delegate=xnnpack executorch:delegate=tosa \
	arm-onnxruntime arm-litert
ON_ALL := --exit-zero --json build/simulators.json $(addprefix --if-installed ,$(SIMULATED))
SIMULATOR_PARTS := $(addprefix $(VENV)/installed-,qnn webgpu executorch tosa) $(VENV)/software-vulkan/installed \
	build/arm-board/installed

simulators: install-simulators  ## the quick suite on all of them, or `opdiff run` with ARGS as its only arguments
	$(BIN)/opdiff run $(or $(ARGS),$(ON_ALL))

test-simulators: install-simulators  ## opdiff's own tests that need them
	$(BIN)/pytest -n 2 --dist loadfile -m simulator -rs

simulated-backends:
	@echo $(SIMULATED)

# A part that cannot be installed says why and does not stop the others. Its backends are then unavailable.
install-simulators: install
	@$(MAKE) --keep-going --no-print-directory --silent $(SIMULATOR_PARTS) || \
		echo "Some simulators are missing; the lines above say which, and why." >&2

$(VENV)/installed-tosa: constraints.txt  # it asks for an older numpy than it needs
	$(BIN)/pip install -q -c constraints.txt --no-deps tosa-tools
	touch $@

$(VENV)/installed-%: pyproject.toml constraints.txt
	$(BIN)/pip install -q -c constraints.txt -e '.[$*]'
	touch $@

$(VENV)/software-vulkan/installed: simulators/software-vulkan.sh
	$< $(@D)
	touch $@

build/arm-board/installed: simulators/arm-board.sh constraints.txt
	$< $(@D) $(BIN)/pip
	touch $@

# These two install nothing. They run this checkout in the Python that you have, with its CUDA build of torch.
GPU_BACKENDS ?= torch-cuda,inductor-cuda,onnxruntime-cuda,onnxruntime-tensorrt,tensorrt,tensorrt-llm,tensorflow-gpu,xla-gpu
GPU_REQUIRE ?= torch-cuda
IN_PLACE := PYTHONPATH=$(abspath build/layout)$${PYTHONPATH:+:$$PYTHONPATH} $(PYTHON)

gpu: layout  ## the quick suite on every GPU backend that is installed
	$(IN_PLACE) -m opdiff run --if-installed $(GPU_BACKENDS) --require $(GPU_REQUIRE) $(ARGS)

gpu-test: layout  ## opdiff's own tests that need hardware
	$(IN_PLACE) -m pytest --noconftest -m hardware -rs tests/test_hardware.py tests/test_cuda.py

# A copy that is laid out like the wheel.
layout:
	rm -rf build/layout && mkdir -p build/layout
	cp -RL harness build/layout/opdiff && cp -R cases references build/layout/opdiff
