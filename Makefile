PYTHON ?= python3
PYTHONS ?= python3.12 python3.13
VENV := .venv
BIN := $(VENV)/bin
# What a user needs, and the whole development set.
INSTALLED := $(VENV)/.installed
READY := $(VENV)/.ready
LOWEST := .venv-lowest
EXTRAS := postgres mysql apprise composer mwaa
LOWEST_TESTS ?= tests/test_project.py tests/history tests/notify tests/plots tests/sources/test_managed.py \
	tests/sources/test_releases.py tests/store/test_store.py tests/store/test_upgrade.py tests/store/test_object_store.py \
	tests/analysis/facts/test_gaps.py tests/live/test_sources.py tests/live/test_notebooks.py

.PHONY: demo lab test test-live test-full test-lowest test-pythons test-releases bench drill lint lock pictures reference

demo: $(INSTALLED) ## Run the daily report on the demo history
	$(BIN)/opskit report --no-send -p source demo

lab: $(INSTALLED) ## Open JupyterLab on the notebooks
	$(BIN)/opskit lab

test: $(READY) ## The quick tests
	$(BIN)/pytest -q -n 2

test-live: $(READY) ## The tests on a real Airflow 3, and a soak of 250 polls
	$(BIN)/pytest -q -m "live and not slow"

test-full: test test-lowest ## Every test, the slowest and a soak of 2,000 polls included
	$(BIN)/pytest -q -m "live or slow"

test-lowest: $(READY) ## The tests that use each dependency, at the lowest version that pyproject.toml allows
	$(BIN)/uv venv -q --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip compile -q --python $(LOWEST) --resolution lowest-direct pyproject.toml \
		$(addprefix --extra ,$(EXTRAS)) -o $(LOWEST)/pins.txt
	$(BIN)/uv pip install -q --python $(LOWEST) --requirements $(LOWEST)/pins.txt -e '.[dev]'
	$(LOWEST)/bin/pytest -q -m "not slow" -k "not airflow2" $(LOWEST_TESTS)

test-pythons: ## The quick tests and the demo on each of PYTHONS, in an environment of its own
	set -e; for python in $(PYTHONS); do $(MAKE) demo test PYTHON=$$python VENV=.venv-$$(basename $$python); done

test-releases: $(READY) ## A short pass on each real release, or on RELEASES="2.7 3.0"; RECORD=1 saves their replies
	$(BIN)/pytest -v -m live tests/live/matrix.py

bench: $(READY) ## Speed against baselines, on real servers; ONLY="rest3 database" picks some
	$(BIN)/python -m tests.bench $(ONLY)

drill: $(READY) ## Faults in a real Airflow 3 and then 2, 27 minutes each; SEED=7, AIRFLOW=3 and ONLY="killed" choose
	$(BIN)/python -m tests.drill $(addprefix --seed ,$(SEED)) $(addprefix --airflow ,$(AIRFLOW)) $(ONLY)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lock: $(READY) ## Pin the development set again, after a change to pyproject.toml
	$(BIN)/uv pip compile -q pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate -o requirements-dev.txt

pictures: $(READY) ## Redraw the pictures in docs/
	$(BIN)/python -m tests.pictures

reference: $(READY) ## Write docs/reference/python.md from the docstrings
	$(BIN)/python -m tests.reference

$(INSTALLED): PINS := --constraints
$(READY): PINS := --requirements
$(INSTALLED) $(READY): pyproject.toml requirements-dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "opskit needs Python 3.11 or later: try make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q --disable-pip-version-check "$$(grep '^uv==' requirements-dev.txt)"
	$(BIN)/uv pip install -q --python $(BIN)/python $(PINS) requirements-dev.txt -e .
	touch $@
