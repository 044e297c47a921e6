# Each target first sets up its own environment. PYTHON must be 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PEERS ?= .venv-peers
DATA ?= ../shared/data
RSCRIPT ?= Rscript
BENCHMARKS := $(addprefix benchmark-,speed wide quality gaussian reading scale)

.PHONY: demo test lint peers clean $(BENCHMARKS)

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

# One at a time, on an idle machine. `make benchmark-scale ARGS=dask` gives a script other arguments.
benchmark-speed: ARGS = command classic passes startup --data $(DATA)
benchmark-wide: ARGS = ranks shapes python formats compiling
benchmark-quality: ARGS = purity denoising transfer batches stopping --data $(DATA)
benchmark-gaussian: ARGS = simulation weighted missing real large --data $(DATA) --rscript $(RSCRIPT)
benchmark-reading: ARGS = benchmarks/work/reading
benchmark-scale: ARGS = sizes

# The two variables would hold every tool's OpenBLAS to kernels for another CPU.
$(BENCHMARKS): benchmark-%: $(PEERS)/.installed-peers
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(PEERS)/bin/python benchmarks/$*.py $(ARGS)

peers: $(PEERS)/.installed-peers

clean:
	rm -rf $(VENV) $(PEERS) benchmarks/work results build dist

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]' $(PINS)
	touch $@ $(VENV)/.installed

$(PEERS)/.installed-peers: pyproject.toml benchmarks/requirements.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet --editable '.[dask]' --requirement benchmarks/requirements.txt
	touch $@
