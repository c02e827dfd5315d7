PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
saved_as = $(if $(findstring --json,$(ARGS)),,--json $(1))

.PHONY: run full test bench audit-models lint docs install vendor gpu gpu-test layout

# Both succeed whenever opdiff did its job. If it found something new in a runtime, they end by saying how to accept it.
run: install  ## the quick suite on every CPU backend
	$(BIN)/opdiff run --exit-zero $(call saved_as,build/run.json) $(ARGS)

full: install  ## every variant, and inductor
	$(BIN)/opdiff run --suite full --exit-zero $(call saved_as,build/full.json) $(ARGS)

test: install  ## opdiff's own tests
	$(BIN)/pytest -n 2 --dist loadfile

bench: install  ## the figures in docs/performance.md; downloads four small models
	$(BIN)/pip install -q -c constraints.txt onnx_graphsurgeon
	$(BIN)/python benchmarks/run.py

audit-models: install  ## the figures in docs/models.md; downloads eight small models, and takes about an hour
	$(BIN)/pip install -q -c constraints.txt onnxslim
	$(BIN)/python benchmarks/model_audit.py

lint: install layout  ## mypy and import-linter cannot follow an editable install, so they read the copy
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd build/layout && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p opdiff
	cd build/layout && $(abspath $(BIN))/lint-imports --no-cache ../../pyproject.toml

docs: install
	$(BIN)/opdiff list --issues > docs/known-issues.md

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "opdiff needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -c constraints.txt -e '.[dev]'
	touch $@

# For the tests of the backends that need hardware: TensorRT-RTX, which builds engines on a CPU, the bindings of three
# TensorRT versions, and an older ONNX Runtime in an environment of its own. NVIDIA's wheels are proprietary.
VENDOR := $(VENV)/vendor
INTO := $(BIN)/pip install -q --no-deps --only-binary :all: --target

vendor: $(VENDOR)/installed

$(VENDOR)/installed: | install
	rm -rf $(VENDOR)
	$(PYTHON) -m venv $(VENDOR)/old-onnxruntime
	$(VENDOR)/old-onnxruntime/bin/pip install -q onnxruntime==1.23.2
ifeq ($(shell uname -m),x86_64)
	$(INTO) $(VENDOR)/rtx tensorrt-rtx-cu13-bindings==1.7.1.116 tensorrt-rtx-cu13-libs==1.7.1.116
	for version in 10.7.0 10.16.1.11 11.4.0.106; do \
		$(INTO) $(VENDOR)/tensorrt-$$version tensorrt-cu12-bindings==$$version || exit 1; done
endif
	touch $@

# These two install nothing. They run this checkout in the Python that you have, with its CUDA build of torch.
GPU_BACKENDS ?= torch-cuda,inductor-cuda,onnxruntime-cuda,onnxruntime-tensorrt,tensorrt,tensorrt-llm,tensorflow-gpu,xla-gpu
GPU_REQUIRE ?= torch-cuda
IN_PLACE := PYTHONPATH=$(abspath build/layout)$${PYTHONPATH:+:$$PYTHONPATH} $(PYTHON)

gpu: layout  ## the quick suite on every GPU backend that is installed
	$(IN_PLACE) -m opdiff run --if-installed $(GPU_BACKENDS) --require $(GPU_REQUIRE) $(ARGS)

gpu-test: layout  ## opdiff's own tests that need hardware
	$(IN_PLACE) -m pytest --noconftest -m hardware -rs tests/test_hardware.py

# A copy that is laid out like the wheel.
layout:
	rm -rf build/layout && mkdir -p build/layout
	cp -RL harness build/layout/opdiff && cp -R cases references build/layout/opdiff
