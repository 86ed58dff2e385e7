"""Exact, fast token counts, chat budgets and draft-acceptance figures for datasets."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tokmill.bpe.encoding import Encoding
    from tokmill.bpe.loading import load_encoding
    from tokmill.bpe.model_names import encoding_name_for_model
    from tokmill.bpe.registry import encoding_for_model, get_encoding, list_encoding_names
    from tokmill.logits.entries import logprob_entries
    from tokmill.logits.logprobs import top_logprobs
    from tokmill.prompts.counting import count_request
    from tokmill.serving.predictor import InputLookupPredictor
    from tokmill.serving.replay import replay_drafts

__version__ = "0.1.0"

__all__ = [
    "Encoding",
    "InputLookupPredictor",
    "count_request",
    "encoding_for_model",
    "encoding_name_for_model",
    "get_encoding",
    "list_encoding_names",
    "load_encoding",
    "logprob_entries",
    "replay_drafts",
    "top_logprobs",
]

# Names are imported on first use, so that `tokmill --help` loads neither Numba nor pyarrow.
_HOMES = {
    "Encoding": "bpe.encoding",
    "encoding_for_model": "bpe.registry",
    "encoding_name_for_model": "bpe.model_names",
    "get_encoding": "bpe.registry",
    "list_encoding_names": "bpe.registry",
    "load_encoding": "bpe.loading",
    "count_request": "prompts.counting",
    "InputLookupPredictor": "serving.predictor",
    "replay_drafts": "serving.replay",
    "logprob_entries": "logits.entries",
    "top_logprobs": "logits.logprobs",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tokmill' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"tokmill.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
