PYTHON ?= python3
BIN := .venv/bin
ENV := .venv/installed
# Most tests wait on Slurm, so more processes than cores is quicker.
JOBS ?= 5

.PHONY: install demo test test-long lint chaos bench bench-search bench-train gpu-check

install: $(ENV)

$(ENV): setup.cfg pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,planets]'
	@# mypy cannot follow package_dir, so it gets links under the installed names.
	mkdir -p .venv/mypy
	ln -sfn ../../models .venv/mypy/campaign_models
	ln -sfn ../../jobs .venv/mypy/campaign_jobs
	@: > $@

demo: $(ENV)
	$(BIN)/campaign submit demo --local
	$(BIN)/campaign collect demo

test: $(ENV)
	$(BIN)/pytest --numprocesses $(JOBS) --dist worksteal -m 'not long'

test-long: $(ENV)
	$(BIN)/pytest --numprocesses 3 --dist worksteal -m long

lint: $(ENV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p campaign -p campaign_models -p campaign_jobs

chaos: $(ENV)
	$(BIN)/python tests/chaos.py

bench: $(ENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[bench]'
	PYTHONPATH=tests $(BIN)/python benchmarks/orchestrator.py
	PYTHONPATH=tests $(BIN)/python benchmarks/neighbour.py

bench-search: $(ENV)
	$(BIN)/python benchmarks/search.py $(ARGS)

bench-train: $(ENV)
	$(BIN)/python benchmarks/train.py $(ARGS)

gpu-check: $(ENV)
	$(BIN)/python benchmarks/gpu_check.py $(ARGS)
