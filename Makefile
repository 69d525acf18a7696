# Each target makes its own virtual environment, and needs only Python 3.11 or later.
PYTHON ?= python3
DATA ?= ../shared/data

.PHONY: demo test lint bench mutate

demo: .venv-demo/ready
	.venv-demo/bin/separatrix fit example:breast-cancer --model svm -C inf -o .venv-demo/model.sx
	.venv-demo/bin/separatrix verify .venv-demo/model.sx example:breast-cancer --exact

test: .venv-test/ready
	.venv-test/bin/pytest -q -n 2 --dist worksteal

lint: .venv-test/ready
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks --data $(DATA) $(SUITES)

# Lists the changes to the checker that its tests do not notice.
mutate: .venv-mutate/ready
	rm -rf mutants
	.venv-mutate/bin/mutmut run
	.venv-mutate/bin/mutmut results

EXTRAS_mutate = [test,mutate]
EXTRAS_test = [test]
EXTRAS_bench = [bench]

.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install --quiet --disable-pip-version-check --editable '.$(EXTRAS_$*)'
	touch $@
