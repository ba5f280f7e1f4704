# gensim has no wheel for a later Python, and building it needs a compiler.
SUPPORTED := import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))
PYTHON ?= $(shell for p in python3 python3.13 python3.12 python3.11; do \
	$$p -c '$(SUPPORTED)' 2>/dev/null && echo $$p && break; done)
BIN := .venv/bin
# A process for each core, up to four. With several threads each, they would wait on each other.
PYTEST := OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 \
	$(BIN)/pytest --numprocesses logical --maxprocesses 4 --dist loadfile

.PHONY: demo test quick lint docs bench

demo: .venv/installed
	$(BIN)/wayword demo

test: lint docs
	$(PYTEST)

quick: .venv/installed
	$(PYTEST) -q -m "not slow"

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/mkdocs build --strict

bench: .venv/installed
	$(BIN)/python benchmarks/run.py

.venv/installed: pyproject.toml
	@$(BIN)/python -c '$(SUPPORTED)' 2>/dev/null && test -x $(BIN)/pip || { \
		$(or $(PYTHON),false) -c '$(SUPPORTED)' || { \
			echo "Wayword needs Python 3.11, 3.12 or 3.13. Install one, or name it: make PYTHON=/path/to/python3.13" >&2; \
			exit 1; }; \
		$(or $(PYTHON),false) -m venv --clear .venv; }
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
