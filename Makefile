# Each target makes its own virtual environment, and needs Python 3.11 or later and a C compiler.
PYTHON ?= python3
NEWEST_PYTHON ?= python3.14
# `make test VENV=packaged` runs on the wheel, and not on a build in place.
VENV = test
PIP = pip install --quiet --disable-pip-version-check --no-compile
DATA ?= ../shared/data
LOOPS = setup.py $(wildcard $(addprefix src/separatrix/native/*.,pyx pxd h))

.PHONY: demo test lint wheel oldest newest clang arm workflows bench mutate sanitize races compatible

demo: .venv-demo/ready
	.venv-demo/bin/separatrix fit example:breast-cancer --model svm -C inf -o .venv-demo/model.sx
	.venv-demo/bin/separatrix verify .venv-demo/model.sx example:breast-cancer --exact

test: .venv-$(VENV)/ready
	.venv-$(VENV)/bin/pytest -q -n 2 --dist worksteal

lint: .venv-$(VENV)/ready
	.venv-$(VENV)/bin/ruff check .
	.venv-$(VENV)/bin/ruff format --check .
	PATH="$(CURDIR)/.venv-$(VENV)/bin:$$PATH" cython-lint $(filter %.pyx %.pxd,$(LOOPS))
	.venv-$(VENV)/bin/mypy
	PYTHONPATH=src .venv-$(VENV)/bin/lint-imports

# One wheel for Python 3.11 and later, built from the source archive. auditwheel refuses it if it
# needs a C library newer than 2.17.
SOURCES = pyproject.toml MANIFEST.in $(LOOPS) $(shell find src/separatrix -name '*.py*' -o -name '*.html' | grep -v pyc)
BUILD_WHEEL = SEPARATRIX_STABLE_ABI=1 .venv-tools/bin/python -m build --quiet --outdir
WHEEL = $$(echo wheelhouse/*.whl)
wheelhouse/ready: .venv-tools/ready $(SOURCES)
	rm -rf build/wheel wheelhouse
	$(BUILD_WHEEL) build/wheel
	PATH="$(CURDIR)/.venv-tools/bin:$$PATH" auditwheel repair --only-plat --plat manylinux_2_17_$$(uname -m) build/wheel/*.whl
	.venv-tools/bin/abi3audit $(WHEEL)
	touch $@

# The main job, in an empty folder and with only the packages that the wheel requires.
wheel: .venv-bare/ready
	PATH="$(CURDIR)/.venv-bare/bin:$$PATH" && folder=$$(mktemp -d) && trap 'rm -r "$$folder"' EXIT && cd "$$folder" && \
	  separatrix fit example:wine -o model.sx && separatrix verify model.sx example:wine --exact && \
	  separatrix predict model.sx example:wine -o labels.csv && \
	  python -c 'import separatrix as sx; print(sx.SVC().fit([[0], [1]], [0, 1]).certificate_.status)'

# A slice of the tests, on the wheel, at each end of the versions that pyproject.toml allows.
SLICE = test_docs.py formats/test_releases.py solvers/test_hard_cases.py \
  estimators/test_their_parameters.py estimators/test_logistic.py estimators/test_sklearn_checks.py
oldest: SLICE += inference/test_logit.py readers
newest: SLICE += native/test_team.py readers/test_survey_files.py
PEERS = cvxpy duckdb hypothesis openpyxl pytest-xdist statsmodels
LOWEST = $(shell sed -n '/^dependencies/,/^all =/p' pyproject.toml | grep -o '"[^"]*>=[^"]*"' | sed 's/>=/==/')
oldest newest: %: .venv-%/ready
	.venv-$@/bin/pytest -q -n 2 --dist worksteal $(SLICE:%=tests/%)

# The core's tests, on other compilers and processors. docs/install.md lists what they need.
CORE = $(addprefix tests/,native solvers/test_compiled.py solvers/test_hard_cases.py data/test_blocks.py)
clang: .venv-$(VENV)/ready .venv-tools/ready
	rm -rf build/clang
	CC=clang $(BUILD_WHEEL) build/clang
	.venv-tools/bin/$(PIP) --no-deps --target build/clang/site build/clang/*.whl
	PYTHONPATH=$(CURDIR)/build/clang/site .venv-$(VENV)/bin/pytest -q -n 2 --dist worksteal $(CORE) \
	  tests/cli/test_process.py::test_the_narrower_builds

ARM_CC ?= aarch64-linux-gnu-gcc
ARM_PYTHON = $(CURDIR)/.venv-arm
ARM_WHEELS = --python-version 3.12 --only-binary :all: --platform linux_aarch64 --platform manylinux2014_aarch64 \
  $(patsubst %,--platform manylinux_2_%_aarch64,$(shell seq 17 28))
build/arm/ready: .venv-arm/ready .venv-tools/ready $(SOURCES)
	rm -rf build/arm
	CC="$(ARM_CC)" CPPFLAGS=-I$(ARM_PYTHON)/include/python3.12 _PYTHON_HOST_PLATFORM=linux-aarch64 $(BUILD_WHEEL) build/arm
	.venv-tools/bin/$(PIP) $(ARM_WHEELS) --target build/arm/site build/arm/*.whl pytest hypothesis matplotlib pandas
	touch $@

arm: build/arm/ready
	$(PYTHON) tests/native/neon.py build/arm/site
	PYTHONPATH=$(CURDIR)/build/arm/site qemu-aarch64 -cpu cortex-a72 -L /usr/aarch64-linux-gnu \
	  $(ARM_PYTHON)/bin/python -m pytest -q $(CORE)

workflows: .venv-tools/ready .venv-actionlint/ready
	.venv-actionlint/bin/actionlint
	for system in linux macos windows; do .venv-tools/bin/cibuildwheel --platform $$system --print-build-identifiers || exit; done

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks --data $(DATA) $(SUITES)

# Lists the changes to the checker that its tests do not notice. All of them take hours, so
# MUTANTS may name a sample: 'separatrix.check.nu.*' is one file, and '*__mutmut_*3' a tenth.
mutate: .venv-mutate/ready
	rm -rf mutants
	.venv-mutate/bin/mutmut run $(if $(MUTANTS),'$(MUTANTS)')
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
EXTRAS_bench = [bench,gpu]
EXTRAS_mutate = [test,mutate]

.venv-%/ready: pyproject.toml $(LOOPS)
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/$(PIP) --editable '.$(EXTRAS_$*)'
	touch $@

.venv-tools/ready:
	$(PYTHON) -m venv .venv-tools
	.venv-tools/bin/$(PIP) abi3audit auditwheel 'build>=1.4' cibuildwheel patchelf
	touch $@

CONDA_arm = --platform linux-aarch64 python=3.12
CONDA_actionlint = actionlint
CONDA_python3.14 = python=3.14

$(patsubst %,.venv-%/ready,arm actionlint python3.14): .venv-%/ready:
	micromamba create --quiet --yes --channel conda-forge --prefix $(CURDIR)/.venv-$* $(CONDA_$*)
	touch $@

WANTED_bare = "$(WHEEL)"
WANTED_packaged = "$(WHEEL)[test]"
WANTED_oldest = "$(WHEEL)" $(LOWEST) $(PEERS)
WANTED_newest = "$(WHEEL)[all]" "scikit-learn>=1.10" $(PEERS)

$(patsubst %,.venv-%/ready,bare packaged oldest newest): .venv-%/ready: wheelhouse/ready
	$(if $(filter newest,$*),$(NEWEST_PYTHON),$(PYTHON)) -m venv --clear .venv-$*
	.venv-$*/bin/$(PIP) $(WANTED_$*)
	touch $@
