# Each target first sets up its own environment, with the Python that .python-version names.
VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
VENV ?= .venv
BIN := $(VENV)/bin
PEERS ?= .venv-peers
DATA ?= ../shared/data
RSCRIPT ?= Rscript
BENCHMARKS := $(addprefix benchmark-,$(basename $(notdir $(wildcard benchmarks/*.py))))

# $(call environment,FOLDER): make it, unless it is there with the right Python.
environment = @test -x $(1)/bin/python$(VERSION) || { \
	$(PYTHON) -c 'import ensurepip, sys; assert sys.version.startswith("$(VERSION).")' 2>/dev/null || { \
	echo "wsvd needs $(PYTHON): get it from python.org, or by 'uv python install $(VERSION)', or pass PYTHON=/path/to/it." >&2; \
	exit 1; }; $(PYTHON) -m venv --clear $(1); }

.PHONY: demo test test-aarch64 lint peers clean $(BENCHMARKS)

demo: $(VENV)/.installed
	mkdir -p results
	$(BIN)/wsvd poisson-fit --samples example_data/study/samples.csv --obs example_data/study/cells.csv \
		--batch sample --log-normalize -o results/fitted.h5ad
	$(BIN)/wsvd report results/fitted.h5ad --color label -o results/report.html

test: $(VENV)/.installed-dev
	PATH="$(abspath $(BIN)):$$PATH" pytest $(PYTEST_ARGS)

test-aarch64: $(VENV)/.installed
	tests/aarch64/run $(BIN)/python .venv-aarch64

lint: $(VENV)/.installed-dev
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/lint-imports

# One at a time, on an idle machine. `make benchmark-scale ARGS=dask` gives a script other arguments.
benchmark-speed: ARGS = command sampling peaks classic passes startup --data $(DATA)
benchmark-wide: ARGS = shapes python formats compiling
benchmark-quality: ARGS = embedding label-free seeds rare atlas peaks smoothness noise denoising stopping --data $(DATA)
benchmark-integration: ARGS = batches splits --data $(DATA)
benchmark-mapping: ARGS = novelty labels calibration awkward --data $(DATA)
benchmark-gaussian: ARGS = simulation weighted missing real large --data $(DATA) --rscript $(RSCRIPT)
benchmark-proteomics: ARGS = hidden batches --data $(DATA)
benchmark-reading: ARGS = benchmarks/work/reading
benchmark-scale: ARGS = sizes
benchmark-report: ARGS = --data $(DATA)
benchmark-libraries: ARGS = vectors cholesky dask

# pip compiles the peers' bytecode, but not an editable package's. The two variables would hold every tool's
# OpenBLAS to kernels for another CPU.
$(BENCHMARKS): benchmark-%: $(PEERS)/.installed-peers
	$(PEERS)/bin/python -m compileall -q wsvd_cli
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(PEERS)/bin/python benchmarks/$*.py $(ARGS)

peers: $(PEERS)/.installed-peers

clean:
	rm -rf $(VENV) $(PEERS) .venv-aarch64 benchmarks/work results build dist

$(VENV)/.installed: pyproject.toml .python-version
	$(call environment,$(VENV))
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml .python-version
	$(call environment,$(VENV))
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/.installed

$(PEERS)/.installed-peers: pyproject.toml .python-version benchmarks/requirements.txt
	$(call environment,$(PEERS))
	$(PEERS)/bin/pip install --quiet --editable '.[dask]' --requirement benchmarks/requirements.txt
	touch $@
