PYTHON ?= python3
BIN := .venv/bin
ARGS ?= env=beach_bar task=solve
BENCHMARKS := mean_field mean_field_optimisation evaluation counterfactual bandit dag sweeps

run: .venv/.ok ## Set up, then solve the beach bar; or: make run ARGS="env=bandit"
	$(BIN)/rlbench $(ARGS)

test: .venv/.ok ## Run the tests
	$(BIN)/pytest -q -n 2 --dist worksteal

test-cluster: .venv/.ok ## Run sweeps on a real one-node Slurm (as root, with Debian's Slurm packages)
	tests/cluster/with_slurm.sh $(BIN)/pytest -q -m cluster tests/cluster

experiments: .venv/.ok ## Rerun the shipped studies into outputs/experiments/
	for file in configs/experiment/*.yaml; do name=$$(basename $$file .yaml); \
	  $(BIN)/rlbench experiment=$$name out=outputs/experiments/$$name || exit; done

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

.PHONY: run test test-cluster experiments lint bench help
.NOTPARALLEL:
