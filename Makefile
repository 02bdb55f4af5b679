# Each target sets up its virtual environment by itself.
PYTHON ?= python3
BIN := .venv/bin
OLDEST := .venv-oldest
PYTEST_ARGS ?= -n auto --dist loadfile

.PHONY: demo docs test test-quick test-oldest lint

demo: .venv/.installed
	$(BIN)/python -m treepolicy train --env CartPole-v1

docs: .venv/.installed-dev
	$(BIN)/mkdocs build --strict

test: .venv/.installed-dev
	$(BIN)/python -m pytest $(PYTEST_ARGS)

test-quick: .venv/.installed-dev
	$(BIN)/python -m pytest -m "not slow" $(PYTEST_ARGS)

test-oldest: $(OLDEST)/.installed
	$(OLDEST)/bin/python -m pytest $(PYTEST_ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.torch:
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	sh .ci/install-torch $(BIN)/python
	touch $@

.venv/.installed: .venv/.torch pyproject.toml
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.installed-dev: .venv/.torch pyproject.toml
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

# Each dependency is pinned to its lower bound, on its own, so bounds that conflict fail to install.
# The test tools have no bounds, and are the newest that fit.
$(OLDEST)/.installed: pyproject.toml
	test -x $(OLDEST)/bin/python || $(PYTHON) -m venv $(OLDEST)
	$(OLDEST)/bin/python -m pip install --quiet uv
	$(OLDEST)/bin/uv pip compile --quiet --python $(OLDEST) --resolution lowest-direct --no-deps \
		--extra contrib --extra dask --extra mujoco --extra onnx --extra tensorboard \
		pyproject.toml > $(OLDEST)/bounds.txt
	$(OLDEST)/bin/uv pip install --quiet --python $(OLDEST) --constraint $(OLDEST)/bounds.txt \
		--editable ".[test]"
	touch $@
