"""Exact, fast token counts for language-model corpora."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tokmill.bpe.encoding import Encoding
    from tokmill.bpe.loading import load_encoding
    from tokmill.bpe.model_names import encoding_name_for_model
    from tokmill.bpe.registry import encoding_for_model, get_encoding, list_encoding_names

__version__ = "0.1.0"

__all__ = [
    "Encoding",
    "encoding_for_model",
    "encoding_name_for_model",
    "get_encoding",
    "list_encoding_names",
    "load_encoding",
]

# Names are imported on first use, so that `tokmill --help` loads neither Numba nor pyarrow.
_HOMES = {
    "Encoding": "bpe.encoding",
    "encoding_for_model": "bpe.registry",
    "encoding_name_for_model": "bpe.model_names",
    "get_encoding": "bpe.registry",
    "list_encoding_names": "bpe.registry",
    "load_encoding": "bpe.loading",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tokmill' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"tokmill.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
