# `make demo` and `make test` install their dependencies in .venv.

PYTHON ?= python3
BIN := .venv/bin
SOURCES := pyproject.toml setup.py $(shell find ext -name '*.pyx' -o -name '*.pxd')
EXTENSION_MODULES := $(subst /,.,$(patsubst ext/%.pyx,%,$(filter %.pyx,$(SOURCES))))

.PHONY: install demo test lint kafka clean

install: .venv/installed

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check uv

.venv/installed: $(BIN)/uv $(SOURCES)
	$(BIN)/uv pip install --quiet --python .venv --reinstall-package streamflow --editable '.[dev]'
	touch $@

demo: install
	data=$$(mktemp -d) && trap 'rm -rf "$$data"' EXIT && \
	$(BIN)/streamflow run flows/orders --input flows/orders/events.jsonl --advance 72h --data-dir "$$data"

test: install
	$(BIN)/python -m pytest --numprocesses 3 --dist loadfile $(TESTS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(BIN):$$PATH" cython-lint ext
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest --allowlist ext/stubtest_allowlist.txt $(EXTENSION_MODULES)
	$(BIN)/lint-imports

kafka: install
	$(BIN)/python -m devkit.broker

clean:
	rm -rf .venv build dist
	find streamflow -name '*.so' -delete
