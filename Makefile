# Each target builds the environment that it needs in .venv, from Python 3.14 or later.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint docs notebooks bench

demo: .venv/has-demo
	$(BIN)/python -m pymc_mogp.demo

test: .venv/has-test
	$(BIN)/pytest -n auto

test-slow: .venv/has-dev
	$(BIN)/pytest -n auto -m slow --dist loadgroup

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/has-dev
	$(BIN)/sphinx-build -W --keep-going -q docs docs/_build/html

notebooks: .venv/has-dev
	PATH="$(CURDIR)/$(BIN):$$PATH" jupyter execute --inplace notebooks/*.ipynb

bench: .venv/has-bench
	$(BIN)/python -m tests.benchmarks $(SUITES) $(if $(DATA),--data $(DATA))

.venv/has-%: setup.cfg | $(BIN)/pip
	$(BIN)/pip install -e '.[$*]'
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv
