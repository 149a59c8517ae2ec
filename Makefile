# Every target makes the virtual environment that it needs.

PYTHON ?= python3
OLDEST_PYTHON ?= python3.13
BIN := .venv/bin
ENGINE_TESTS := tests/search/test_engine.py tests/search/test_single_query.py
OLDEST_TESTS := tests/cli tests/estimators tests/files tests/i18n tests/parsing tests/prediction tests/preprocessing \
	tests/workflow/test_auto_fit.py
PYTEST_PARALLEL := $(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist loadgroup
# These two slow the peers down where they are set.
BENCH := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks

.PHONY: demo test test-all lint docs messages notebooks test-fast test-slow test-scikit-learn test-cpus test-oldest \
	test-arm test-install bench bench-accuracy bench-validation

demo: .venv/ready
	$(BIN)/vizinho fit examples/penguins.csv --target species

# Needs only the default Python.
test: lint docs test-fast

# Also needs $(OLDEST_PYTHON). Tests that need Chromium or R are skipped without them.
test-all: test test-slow test-scikit-learn test-cpus test-oldest test-install test-gpu

lint: .venv/ready-test
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/ready-test
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . docs/_build

# After a change to a message: translate the new entries of the .po file, and run it again.
messages: .venv/ready-test
	$(BIN)/python tests/i18n/catalogue.py

notebooks: .venv/ready-test
	$(BIN)/python tests/test_examples.py

test-fast: .venv/ready-test
	$(PYTEST_PARALLEL) -m "not slow"

test-slow: .venv/ready-test
	$(PYTEST_PARALLEL) -m slow

test-scikit-learn: .venv/ready-test
	$(BIN)/python tests/scikit_learn.py

test-cpus: .venv/ready-test
ifeq ($(shell uname -m),x86_64)
	NUMBA_ENABLE_AVX=0 $(BIN)/pytest -q tests/search/test_single_query.py
	NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx,+avx2,+fma $(BIN)/pytest -q $(ENGINE_TESTS)
endif
	NUMBA_CPU_NAME=generic NUMBA_CPU_FEATURES= $(BIN)/pytest -q $(ENGINE_TESTS)
	for name in vpdpbusd sdot; do EMULATED=$$name PYTHONPATH=tests $(BIN)/pytest -q -p emulation -k int8 $(ENGINE_TESTS) || exit; done
	$(BIN)/python tests/aarch64.py

# The lowest version of Python and of each dependency that pyproject.toml allows. Old releases use what others have deprecated,
# and the oracle, scikit-learn, has a Brier score for three classes only from 1.7 on.
test-oldest: .venv-oldest/ready
	NUMBA_CACHE_DIR=.venv-oldest/kernels .venv-oldest/bin/pytest -q -W ignore::DeprecationWarning -m "not slow" \
	-k "not neg_brier_score-3" $(OLDEST_TESTS)
	@# reticulate needs a Python with a shared library, which this one has in CI and the default one may lack.
	NUMBA_CACHE_DIR=.venv-oldest/kernels .venv-oldest/bin/pytest -q -W ignore::DeprecationWarning tests/test_r_page.py

.venv-oldest/ready: pyproject.toml
	$(OLDEST_PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install --quiet --editable . babel hypothesis odfpy openpyxl pandas pyarrow pytest xarray \
	$$(sed -n '/^dependencies/,/^]/s/^ *"\(.*\)>=\(.*\)",.*/\1==\2.*/p' pyproject.toml)
	touch $@

# The engine's tests on an emulated Arm CPU. Needs micromamba, and qemu-aarch64-static from qemu-user-static.
test-arm: .venv-arm/ready
	NUMBA_CPU_NAME=generic NUMBA_CPU_FEATURES=+neon,+dotprod NUMBA_CACHE_DIR=.venv-arm/kernels PYTHONPATH=src:.venv-arm/site \
	qemu-aarch64-static -L .venv-arm/aarch64-conda-linux-gnu/sysroot .venv-arm/bin/python3.13 -m pytest -q $(ENGINE_TESTS) $(ARGS)

.venv-arm/ready: | .venv/ready
	micromamba create --yes --quiet --prefix "$(CURDIR)/.venv-arm" --platform linux-aarch64 -c conda-forge \
	python=3.13 libstdcxx 'sysroot_linux-aarch64>=2.28'
	$(BIN)/pip install --quiet --target .venv-arm/site --python-version 3.13 --only-binary :all: \
	--platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64 hypothesis numba pytest
	touch $@

# The last commit, built as a wheel and run away from the checkout.
test-install: .venv/ready
	directory=$$(mktemp -d) && trap 'rm -rf "$$directory"' EXIT && cp examples/penguins.csv "$$directory" && \
	$(BIN)/pip install --quiet --no-deps --target "$$directory/site" "git+file://$(CURDIR)" && cd "$$directory" && \
	PYTHONPATH=site site/bin/vizinho fit penguins.csv --target species --report report.html > /dev/null

bench: .venv/ready-bench
	$(BENCH) $(ARGS)

bench-accuracy: .venv/ready-bench
	$(BENCH).accuracy $(ARGS)

bench-validation: .venv/ready-bench
	$(BENCH).validation $(ARGS)

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/ready-%: .venv/ready
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@

include gpu.mk
