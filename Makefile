PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PINS := pyproject.toml constraints.txt
EXTRAS := dask,onnx,serve,chem,postgres,stats
PYTEST := -m pytest -n 2

.PHONY: demo test lint reference wheel lowest

demo: .venv/.demo
	$(BIN)/demur demo

# Many tests start a process, which is quicker with the bytecode written. Only what they import is compiled.
test: .venv/.test
	PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 $(BIN)/python $(PYTEST)

lint: .venv/.test .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy src
	$(BIN)/lint-imports
	rm -rf build/examples && $(BIN)/python docs/check_examples.py build/examples
	$(BIN)/mypy --no-strict-optional --allow-untyped-defs --allow-redefinition-new --local-partial-types --follow-imports silent --cache-dir build/mypy build/examples
	$(BIN)/mkdocs build --quiet

reference: .venv/.test
	$(BIN)/python docs/make_reference.py

# Install the wheel into an empty environment outside the checkout, and run the demo there.
wheel: .venv/.lint
	set -e; away=$$(mktemp -d); trap 'rm -rf "$$away"' EXIT; \
	$(BIN)/python -m build --outdir "$$away" >/dev/null; \
	$(PYTHON) -m venv --without-pip "$$away/env"; \
	$(BIN)/python -m pip --python "$$away/env" install --quiet --no-compile --constraint constraints.txt "$$away"/*.whl; \
	cd "$$away"; env/bin/demur demo; test -s demur-demo/report.html

# Run the tests on the lowest versions that pyproject.toml declares.
lowest: .venv/.pip
	$(INSTALL) uv
	$(BIN)/uv venv --quiet --clear --python $(PYTHON) build/lowest
	$(BIN)/uv pip install --quiet --python build/lowest --resolution lowest-direct --editable '.[$(EXTRAS)]' --group test
	OMP_NUM_THREADS=1 build/lowest/bin/python $(PYTEST)

.venv/.pip:
	@$(PYTHON) -c 'import sys; sys.exit("demur needs Python 3.11 or later: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	touch $@

.venv/.demo: .venv/.pip $(PINS)
	$(INSTALL) --editable .
	touch $@

.venv/.test: .venv/.pip $(PINS)
	$(INSTALL) --no-compile --editable '.[$(EXTRAS)]' --group test
	touch $@

.venv/.lint: .venv/.pip $(PINS)
	$(INSTALL) --no-compile --group lint
	touch $@
