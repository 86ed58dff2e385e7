"""This module writes the logits of two byte-level n-gram models.

Both are trained on this Python's standard library, and neither has seen the text that it scores.
The main model sees four bytes of context, and the draft model two.

An n-gram is stored as one number in base 256. Its lowest digit is the byte to predict, and the
higher digits are the bytes before it.
"""

import sysconfig
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

_BYTE_VALUES = 256
_TRAINING_BYTES = 1_500_000
_ROWS_PER_SOURCE = 1000
_MAIN_CONTEXT = 4
_DRAFT_CONTEXT = 2
_SMOOTHING = 8.0  # a context must occur this often to weigh as much as the shorter contexts do
_SOURCES = {
    "logging": "logging/handlers.py",
    "manual": "pydoc_data/topics.py",
    "xml": "xml/dom/minidom.py",
}


def write(folder: Path) -> None:
    """Write `logits.parquet`, with the columns logits, draft_logits, token and source."""
    library = Path(sysconfig.get_path("stdlib"))
    training = _ngrams(_training_text(library))
    scored = np.concatenate([_ngrams_from_middle(library / name) for name in _SOURCES.values()])
    logits_by_context = _logits_by_context_length(training, scored)
    columns = {
        "logits": logits_by_context[_MAIN_CONTEXT],
        "draft_logits": logits_by_context[_DRAFT_CONTEXT],
        "token": (scored % _BYTE_VALUES).astype(np.int32),
        "source": np.repeat(list(_SOURCES), _ROWS_PER_SOURCE),
    }
    pq.write_table(pa.table(columns), folder / "logits.parquet", use_dictionary=False)


def _training_text(library: Path) -> bytes:
    """Join the starts of the top-level modules. The scored files are all inside packages."""
    modules = sorted(library.glob("*.py"))
    bytes_per_module = _TRAINING_BYTES // len(modules)
    return b"".join(path.read_bytes()[:bytes_per_module] for path in modules)


def _ngrams(text: bytes) -> np.ndarray:
    """Return the n-gram of each byte that has a whole context before it."""
    digits = np.frombuffer(text, np.uint8).astype(np.int64)
    digit_values = _BYTE_VALUES ** np.arange(_MAIN_CONTEXT + 1)
    return np.convolve(digits, digit_values, "valid")


def _ngrams_from_middle(path: Path) -> np.ndarray:
    ngrams = _ngrams(path.read_bytes())
    middle = len(ngrams) // 2
    return ngrams[middle : middle + _ROWS_PER_SOURCE]


def _logits_by_context_length(training: np.ndarray, scored: np.ndarray) -> list[pa.Array]:
    """Return the logits with 0, 1, 2 ... bytes of context. Each length refines the one before."""
    probabilities = np.full((len(scored), _BYTE_VALUES), 1 / _BYTE_VALUES)
    columns = []
    for context_length in range(_MAIN_CONTEXT + 1):
        counts = _next_byte_counts(training, scored, context_length)
        occurrences = counts.sum(axis=1, keepdims=True)
        probabilities = (counts + _SMOOTHING * probabilities) / (occurrences + _SMOOTHING)
        logits = np.log(probabilities).astype(np.float32)
        columns.append(pa.FixedSizeListArray.from_arrays(logits.ravel(), _BYTE_VALUES))
    return columns


def _next_byte_counts(training: np.ndarray, scored: np.ndarray, context_length: int) -> np.ndarray:
    """Count, for each scored n-gram, how often each byte followed its context in training."""
    modulus = _BYTE_VALUES ** (context_length + 1)  # the remainder drops the older bytes
    sorted_training = np.sort(training % modulus)
    # A context's 256 continuations are consecutive numbers, so 257 edges cut out their counts.
    first_continuation = scored % modulus - scored % _BYTE_VALUES
    edges = first_continuation[:, None] + np.arange(_BYTE_VALUES + 1)
    return np.diff(np.searchsorted(sorted_training, edges))
