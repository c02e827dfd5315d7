PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run full test lint install

run: install  ## the quick suite on every CPU backend
	$(BIN)/opdiff run

full: install  ## every variant, and inductor
	$(BIN)/opdiff run --suite full

test: install  ## opdiff's own tests
	$(BIN)/pytest -n 2 --dist loadfile

# mypy cannot follow an editable install, so it reads a copy that is laid out like the wheel.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/lint && mkdir -p build/lint
	cp -RL harness build/lint/opdiff && cp -R cases references build/lint/opdiff
	cd build/lint && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p opdiff

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "opdiff needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -c constraints.txt -e '.[dev]'
	touch $@
