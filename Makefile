PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

MODELS := $(CURDIR)/build/tokenizers
FETCHED := TOKMILL_TEST_TOKENIZERS="$(MODELS)"

# Many tests start a process, which would otherwise compile all that it imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all test-installed lint docs bench fetched clean

# Each extra is installed once, and again when pyproject.toml changes.
$(VENV)/.has-%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[$*]"
	touch $@

.PRECIOUS: $(VENV)/.has-%

demo: $(VENV)/.has-report
	$(BIN)/python -m demo build/demo

test: $(VENV)/.has-dev
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

# Also what needs a download: real open models' tokenizers, with `tokenizers` 0.2x and 1.0.
test-all: fetched
	$(MAKE) test $(FETCHED)
	$(MAKE) test $(FETCHED) TOKMILL_TEST_OWN_TOKENIZERS=1 \
		ARGS="tests/bpe/test_open_models.py tests/bpe/test_tokenizer_files.py"

# The wheel, outside the checkout: with the newest of everything, and with the lowest allowed.
test-installed: fetched
	$(MAKE) test $(FETCHED) TOKMILL_TEST_INSTALLS=1 ARGS="tests/installed --dist loadgroup"

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/python docs/write_options.py --check

docs: $(VENV)/.has-dev
	$(BIN)/python docs/write_options.py

bench: fetched $(VENV)/.has-bench
	$(BIN)/python -m compileall -q pipeline jobs benchmarks tests # as an installed package is
	$(FETCHED) $(BIN)/python -m benchmarks $(ARGS)

fetched: $(VENV)/.has-dev
	$(BIN)/python tests/fetch_tokenizers.py "$(MODELS)"

clean:
	rm -rf $(VENV) build dist
