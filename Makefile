# Each target makes its own virtual environment, and needs Python 3.11 or later and a C compiler.
PYTHON ?= python3
DATA ?= ../shared/data
LOOPS = setup.py $(wildcard $(addprefix src/separatrix/native/*.,pyx pxd h))

.PHONY: demo test lint oldest bench mutate sanitize races compatible

demo: .venv-demo/ready
	.venv-demo/bin/separatrix fit example:breast-cancer --model svm -C inf -o .venv-demo/model.sx
	.venv-demo/bin/separatrix verify .venv-demo/model.sx example:breast-cancer --exact

test: .venv-test/ready
	.venv-test/bin/pytest -q -n 2 --dist worksteal

lint: .venv-test/ready
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	PATH="$(CURDIR)/.venv-test/bin:$$PATH" cython-lint $(filter %.pyx %.pxd,$(LOOPS))
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports

# It borrows the compiled core that .venv-test built in place.
LOWEST = $(shell sed -n '/^dependencies/,/^all =/p' pyproject.toml | grep -o '"[^"]*>=[^"]*"' | sed 's/>=/==/')
SLICE = test_docs.py inference/test_logit.py formats/test_releases.py readers solvers/test_hard_cases.py \
  estimators/test_their_parameters.py estimators/test_logistic.py
.venv-oldest/ready: pyproject.toml
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install --quiet --disable-pip-version-check --no-compile $(LOWEST) \
	  cvxpy duckdb hypothesis openpyxl pytest-xdist statsmodels
	touch $@

oldest: .venv-test/ready .venv-oldest/ready
	PYTHONPATH=$(CURDIR)/src .venv-oldest/bin/pytest -q -n 2 --dist worksteal $(SLICE:%=tests/%)

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks --data $(DATA) $(SUITES)

# Lists the changes to the checker that its tests do not notice.
mutate: .venv-mutate/ready
	rm -rf mutants
	.venv-mutate/bin/mutmut run
	.venv-mutate/bin/mutmut results

# The tests under AddressSanitizer, with GCC on Linux. Its own memory rules out the tests of limits.
sanitize: .venv-test/ready
	rm -rf build/sanitized
	CFLAGS=-fsanitize=address LDFLAGS=-fsanitize=address \
	  .venv-test/bin/pip install --quiet --no-deps --target build/sanitized .
	LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
	  ASAN_OPTIONS=detect_leaks=0 PYTHONPATH=$(CURDIR)/build/sanitized .venv-test/bin/pytest -q -n 2 \
	  --dist worksteal --ignore tests/cli/test_process.py --ignore tests/test_packaging.py -k "not browser"

# The team's tests under ThreadSanitizer, with GCC on Linux. Only our own code is instrumented.
races: .venv-test/ready
	rm -rf build/races
	SEPARATRIX_CFLAGS="-fsanitize=thread -O1 -g1" LDFLAGS=-fsanitize=thread \
	  .venv-test/bin/pip install --quiet --no-deps --target build/races .
	TSAN_OPTIONS="halt_on_error=1 ignore_noninstrumented_modules=1" OPENBLAS_NUM_THREADS=1 \
	  PYTHONPATH=$(CURDIR)/build/races setarch -R env LD_PRELOAD=$$($(CC) -print-file-name=libtsan.so) \
	  .venv-test/bin/python -m pytest -q -s tests/native/test_team.py -k "not fork"

# scikit-learn's own tests, as installed, on our estimators. docs/scikit-learn.md explains the failures.
THEIRS = linear_model.tests.test_logistic svm.tests.test_svm svm.tests.test_sparse \
  tests.test_discriminant_analysis
compatible: .venv-test/ready
	-PYTHONPATH=tests .venv-test/bin/pytest -q -n 2 -c /dev/null -p no:cacheprovider -p swap_estimators \
	  --tb=line --disable-warnings --pyargs $(addprefix sklearn.,$(THEIRS))

.PHONY: docs integrations
docs: .venv-docs/ready
	.venv-docs/bin/python docs/site/build.py build/docs
	@echo Open build/docs/html/index.html

integrations: .venv-integrations/ready
	.venv-integrations/bin/pytest -q tests/test_integrations.py tests/test_docs.py -k integrations

EXTRAS_docs = [docs]
EXTRAS_integrations = [test,integrations]
EXTRAS_test = [test]
EXTRAS_bench = [bench]
EXTRAS_mutate = [test,mutate]

.venv-%/ready: pyproject.toml $(LOOPS)
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install --quiet --disable-pip-version-check --no-compile --editable '.$(EXTRAS_$*)'
	touch $@
