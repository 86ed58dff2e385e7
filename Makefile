PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

MODELS := $(CURDIR)/build/tokenizers
TOKENIZERS_1 := $(CURDIR)/build/tokenizers-1.0
OLDEST := $(CURDIR)/build/oldest
FETCHED := TOKMILL_TEST_TOKENIZERS="$(MODELS)" TOKMILL_TOKENIZERS_1="$(TOKENIZERS_1)"

# Many tests start a process, which would otherwise compile all that it imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all test-oldest lint docs bench fetched clean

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
	PYTHONPATH="$(TOKENIZERS_1)" $(MAKE) test $(FETCHED) \
		ARGS="tests/bpe/test_open_models.py tests/bpe/test_tokenizer_files.py"

# The oldest Numba and pyarrow that pyproject.toml allows. The environment has the newest.
test-oldest: $(VENV)/.has-dev
	test -d "$(OLDEST)" || \
		$(BIN)/python -m pip install --quiet --no-compile --target "$(OLDEST)" \
		numba==0.65.0 pyarrow==24.0.0
	PYTHONPATH="$(OLDEST)" $(MAKE) test ARGS="tests/jit tests/base tests/bpe/test_encoding.py \
		tests/logits tests/serving/test_replay.py tests/tasks/test_count.py"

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

# transformers, an oracle, needs an earlier `tokenizers`, so 1.0 is installed apart.
fetched: $(VENV)/.has-dev
	$(BIN)/python tests/fetch_tokenizers.py "$(MODELS)"
	test -d "$(TOKENIZERS_1)" || \
		$(BIN)/python -m pip install --quiet --no-deps --target "$(TOKENIZERS_1)" tokenizers==1.0.0

clean:
	rm -rf $(VENV) build dist
