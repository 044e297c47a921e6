# Each target first sets up its own environment. PYTHON must be 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint clean

demo: $(VENV)/.installed
	mkdir -p results
	$(BIN)/wsvd poisson-fit example_data/counts.h5ad --batch batch -o results/fitted.h5ad
	$(BIN)/wsvd report results/fitted.h5ad --color label -o results/report.html

test: $(VENV)/.installed-dev
	PATH="$(abspath $(BIN)):$$PATH" pytest $(PYTEST_ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf $(VENV) results build dist

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]' $(PINS)
	touch $@ $(VENV)/.installed
