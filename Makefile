# docs/install.md describes the targets.
PYTHON ?= $(shell cat .python-version)
LOCK := requirements.lock
BIN := .venv/bin

# uv has an environment of its own, because Flower installs another version of it beside ppgeo.
UV_VERSION := 0.14.0
UV_HOME := .venvs/uv-$(UV_VERSION)
UV := $(UV_HOME)/bin/uv
# Otherwise each process that the tests start compiles torch again, wherever Python may not write its own cache.
export UV_COMPILE_BYTECODE := 1

# The lock is applied as constraints, so an environment gets only the packages that it needs:
# no extras for the demo, and no CUDA libraries beside a CPU build of torch.
PINNED := --constraints $(LOCK) --build-constraints $(LOCK)
NEWEST := --resolution highest
# An old release without a wheel for this Python is skipped, not compiled.
OLDEST := --resolution lowest-direct --only-binary :all:

# One lock serves every machine, so it ignores this machine's choice of torch build.
COMPILE := env -u UV_TORCH_BACKEND $(UV) pip compile pyproject.toml --extra dev --group build --quiet \
	--universal --python-version $(shell cat .python-version) --no-annotate --custom-compile-command 'make lock'
PYTEST := pytest --numprocesses 2 --dist worksteal

.PHONY: demo docs test test-slow test-wheel test-newest test-oldest lock

demo: .venv/core-installed
	$(BIN)/ppgeo demo --overwrite

docs: .venv/dev-installed
	$(BIN)/python scripts/build_docs.py

test: .venv/dev-installed docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/$(PYTEST) -m 'not slow'

test-slow: .venv/dev-installed
	OMP_NUM_THREADS=1 $(BIN)/$(PYTEST) -m slow

test-wheel: .venvs/lock-checked
	.ci/check-wheel $(UV) $(PYTHON) $(PINNED)

test-newest: RESOLUTION := $(NEWEST)
test-oldest: RESOLUTION := $(OLDEST)
# The wheel is checked too, because the extras can change which versions of the core dependencies are chosen.
test-newest test-oldest: test-%: | $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON) .venvs/$*
	$(UV) pip install --python .venvs/$* $(RESOLUTION) --requirements pyproject.toml --extra dev --editable .
	OMP_NUM_THREADS=1 .venvs/$*/bin/$(PYTEST)
	.ci/check-wheel $(UV) $(PYTHON) $(RESOLUTION)

lock: | $(UV)
	$(COMPILE) --output-file $(LOCK) $(LOCK_OPTIONS)

# uv keeps every pin that still fits, so compiling over a copy changes it only if the lock is out of date.
.venvs/lock-checked: pyproject.toml $(LOCK) | $(UV)
	cp $(LOCK) .venvs/expected.lock
	$(COMPILE) --output-file .venvs/expected.lock
	@diff $(LOCK) .venvs/expected.lock || { echo "$(LOCK) does not match pyproject.toml: run 'make lock'"; exit 1; }
	touch $@

.venv/core-installed: pyproject.toml $(LOCK) | $(UV) $(BIN)/python
	$(UV) pip install --python .venv $(PINNED) --editable .
	touch $@

.venv/dev-installed: .venvs/lock-checked | $(BIN)/python
	$(UV) pip install --python .venv $(PINNED) --editable '.[dev]'
	touch $@

$(BIN)/python: | $(UV)
	$(UV) venv --quiet --seed --python $(PYTHON) .venv

$(UV):
	python3 -m venv $(UV_HOME)
	$(UV_HOME)/bin/pip install uv==$(UV_VERSION)
