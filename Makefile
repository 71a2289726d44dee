PYTHON ?= python3

.PHONY: experiments experiments-full claims bench docs test test-all lint stress floors clean

OLDEST := $(shell sed -n 's/^requires-python = ">=\(.*\)"/\1/p' pyproject.toml)
CHECK_PYTHON = $(PYTHON) -c 'import platform, sys; \
	sys.version_info >= tuple(map(int, "$(OLDEST)".split("."))) or sys.exit( \
	"parsgd needs Python $(OLDEST) or later, but %s is %s. Name another, as in: make %s PYTHON=python$(OLDEST)" \
	% (sys.executable, platform.python_version(), "$(or $(MAKECMDGOALS),$(.DEFAULT_GOAL))"))'

# One virtual environment for each set of extras, so that each target installs only its own.
# It keeps the Python that first made it, so one whose installation never finished is cleared.
# pip would make the bytecode on one core, and for the packages' tests too. Some packages hold
# files for other versions of Python, so failures to compile are ignored, as pip ignores them.
.PRECIOUS: .venv-%/installed
.venv-%/installed: pyproject.toml
	@test -e $@ || $(CHECK_PYTHON)
	test -e $@ || $(PYTHON) -m venv --clear .venv-$*
	.venv-$*/bin/python -m pip install --quiet --no-compile --editable ".[$*]"
	-.venv-$*/bin/python -m compileall -qq -j 0 -x /tests/ .venv-$*/lib
	touch $@

# DATA reaches the shell as a variable, so that any file name is safe.
export PARSGD_DATA := $(value DATA)

experiments: .venv-sklearn/installed
ifeq ($(value DATA),)
	.venv-sklearn/bin/python -m experiments
else
	.venv-sklearn/bin/parsgd compare --out "results/data/$$(basename -- "$$PARSGD_DATA")" $(ARGS) -- "$$PARSGD_DATA"
endif

experiments-full: .venv-full/installed
	.venv-full/bin/python -m experiments --full $(ARGS)

claims: .venv-sklearn/installed
	.venv-sklearn/bin/python -m experiments.claims

bench: .venv-bench/installed
	.venv-bench/bin/python -m experiments.benchmarks $(ARGS)

docs: .venv-docs/installed
	.venv-docs/bin/sphinx-build --fail-on-warning --quiet --conf-dir docs/site . build/site

# Most of the time goes to compiling, which one process does on one core.
test: .venv-test/installed
	.venv-test/bin/python -m pytest -m "not alone and not slow" -n logical --maxprocesses 4 --dist loadfile
	.venv-test/bin/python -m pytest -m "alone and not slow"

test-all: test .venv-dev/installed
	.venv-dev/bin/python -m pytest -m "slow and not alone" -n logical --maxprocesses 4
	.venv-dev/bin/python -m pytest -m "slow and alone"

lint: .venv-dev/installed
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/mypy

stress: .venv-dev/installed
	PARSGD_STRESS=1 .venv-dev/bin/python -m pytest tests/backends/test_faults.py tests/backends/test_hardship.py
	NUMBA_BOUNDSCHECK=1 .venv-dev/bin/python -m pytest tests/rules/test_updates.py tests/models/test_models.py \
		tests/engine/test_batch_units.py tests/strategies/test_cyclades.py tests/strategies/test_federated.py \
		tests/kernels/test_sampling.py tests/data/test_libsvm.py tests/backends/test_simulator.py

# The oldest version of each package that pyproject.toml allows, without PyTorch. Some of those
# have no wheels for a newer Python, so PYTHON should be the oldest one too.
.venv-floors/installed: pyproject.toml
	@$(CHECK_PYTHON)
	$(PYTHON) -m venv --clear .venv-floors
	grep -oE '[a-z0-9-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' > .venv-floors/floors.txt
	.venv-floors/bin/python -m pip install --quiet --constraint .venv-floors/floors.txt \
		--editable ".[sklearn,mpi]" mpich polars pyarrow pytest pytest-timeout
	touch $@

floors: .venv-floors/installed
	.venv-floors/bin/python -m pytest $(or $(ARGS),tests)

clean:
	rm -rf .venv-* .pytest_cache .mypy_cache .ruff_cache build dist
