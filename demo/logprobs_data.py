"""Logits from two byte-level n-gram models, trained on the running Python's standard library.

The main model sees four bytes of context and the draft model two. Neither has seen the scored text.
"""

import sysconfig
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

_TRAINING_BYTES = 1_500_000
_ROWS_PER_SOURCE = 1000
_MAIN_CONTEXT, _DRAFT_CONTEXT = 4, 2
_SMOOTHING = 8.0  # a context needs this many sightings to count as much as the shorter ones do
_SOURCES = {
    "logging": "logging/handlers.py",
    "manual": "pydoc_data/topics.py",
    "xml": "xml/dom/minidom.py",
}


def write(folder: Path) -> None:
    library = Path(sysconfig.get_path("stdlib"))
    modules = sorted(library.glob("*.py"))
    training = b"".join(path.read_bytes()[: _TRAINING_BYTES // len(modules)] for path in modules)
    scored = np.concatenate([_middle_of(library / name) for name in _SOURCES.values()])
    main, draft = _logits(_windows(training), scored)
    columns = {
        "logits": main,
        "draft_logits": draft,
        "token": (scored & 255).astype(np.int32),
        "source": np.repeat(list(_SOURCES), _ROWS_PER_SOURCE),
    }
    pq.write_table(pa.table(columns), folder / "logits.parquet", use_dictionary=False)


def _windows(text: bytes) -> np.ndarray:
    """Each byte with its context before it, as one number in base 256."""
    digits = np.frombuffer(text, np.uint8).astype(np.int64)
    return np.convolve(digits, 256 ** np.arange(_MAIN_CONTEXT + 1), "valid")


def _middle_of(path: Path) -> np.ndarray:
    windows = _windows(path.read_bytes())
    return windows[len(windows) // 2 :][:_ROWS_PER_SOURCE]


def _logits(training: np.ndarray, scored: np.ndarray) -> tuple[pa.Array, pa.Array]:
    """Each length of context refines the probabilities that the shorter one gave."""
    probabilities, by_context = np.full((len(scored), 256), 1 / 256), []
    for context in range(_MAIN_CONTEXT + 1):
        span = 256 ** (context + 1)
        continuations = (scored % span & ~255)[:, None] + np.arange(257)
        counts = np.diff(np.searchsorted(np.sort(training % span), continuations))
        sightings = counts.sum(axis=1, keepdims=True)
        probabilities = (counts + _SMOOTHING * probabilities) / (sightings + _SMOOTHING)
        logits = np.log(probabilities).astype(np.float32).ravel()
        by_context.append(pa.FixedSizeListArray.from_arrays(logits, 256))
    return by_context[_MAIN_CONTEXT], by_context[_DRAFT_CONTEXT]
