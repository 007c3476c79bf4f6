PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint docs bench generate

demo: $(VENV)/has-demo
	$(BIN)/python examples/digits.py

# Many tests start an interpreter, which should find the package compiled.
test: $(VENV)/has-dev
	$(BIN)/python -m compileall -q typedpipes
	$(BIN)/python -m pytest -q -n 2

lint: $(VENV)/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The manual as a site in build/site. A broken link fails it.
docs: $(VENV)/has-dev
	$(BIN)/python -m mkdocs build

bench: $(VENV)/has-bench $(VENV)/torchdata-0.9
	$(BIN)/python -m benchmarks
	$(BIN)/python -m benchmarks.handover
	PYTHONPATH=$(VENV)/torchdata-0.9 $(BIN)/python -m benchmarks.every_op
	$(BIN)/python -m benchmarks.scaling

# The last release that had DataPipes, apart from the one that has `nodes`. It has no build for
# Python 3.15, and needs its extension only for S3.
$(VENV)/torchdata-0.9: | $(VENV)/has-bench
	$(BIN)/python -m pip install --quiet --no-deps --python-version 3.12 --target $@ torchdata==0.9.0
	rm $@/torchdata/*.so

# Rewrites the typed methods and the op reference from the ops.
generate: $(VENV)/has-dev
	$(BIN)/python tools/generate.py

# Installs the package with the extra of that name.
$(VENV)/has-%: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
