PYTHON ?= python3
BIN := .venv/bin
ARGS ?= env=beach_bar task=solve
BENCHMARKS := mean_field occupation evaluation counterfactual bandit dag sweeps

run: .venv/.ok ## Set up, then solve the beach bar; or: make run ARGS="env=bandit"
	$(BIN)/rlbench $(ARGS)

test: .venv/.ok ## Run the tests
	$(BIN)/pytest -q -n 2 --dist worksteal

lint: .venv/.ok ## Check style, types and the order of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(BENCHMARKS:%=bench-%) ## Time everything beside its peers; or one field: make bench-bandit

bench-%: .venv/.ok
	$(BIN)/python -m benchmarks.$*

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-13s %s\n", $$1, $$2}' Makefile

.venv/.ok: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -c constraints.txt -e ".[dev]"
	touch $@

.PHONY: run test lint bench help
.NOTPARALLEL:
