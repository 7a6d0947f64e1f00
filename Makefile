PYTHON ?= python$(file < .python-version)
BIN := .venv/bin
# The demo takes the light install, and torch only where there is an NVIDIA GPU.
DEMO_EXTRA := $(if $(shell nvidia-smi --list-gpus 2>/dev/null | grep '^GPU'),[cuda])

.PHONY: install demo test lint format bench

install: .venv/installed

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed-light

.venv/installed-light: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.$(DEMO_EXTRA)'
	touch $@

demo: .venv/installed-light
	$(BIN)/retigon demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# make bench PHOTOS=folder times your own photographs.
bench: install
	$(BIN)/python -m benchmarks.compare $(PHOTOS)
