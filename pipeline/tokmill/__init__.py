"""tokmill gives exact, fast token counts, chat budgets and draft acceptance for datasets."""

import logging
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tokmill.base.errors import DataError, UsageError
    from tokmill.bpe.encoding import Encoding
    from tokmill.bpe.loading import load_encoding
    from tokmill.bpe.model_names import encoding_name_for_model
    from tokmill.bpe.registry import encoding_for_model, get_encoding, list_encoding_names
    from tokmill.logits.entries import logprob_entries
    from tokmill.logits.logprobs import top_logprobs
    from tokmill.prompts.counting import count_request
    from tokmill.runner.result import Result
    from tokmill.serving.predictor import InputLookupPredictor
    from tokmill.serving.replay import replay_drafts
    from tokmill.tasks.cache import cache
    from tokmill.tasks.chat import chat
    from tokmill.tasks.count import count
    from tokmill.tasks.drafts import drafts
    from tokmill.tasks.logprobs import logprobs
    from tokmill.tasks.tokenize import tokenize

__version__ = "0.2.0"

# Without a handler, Python would print the library's warnings on stderr.
logging.getLogger(__name__).addHandler(logging.NullHandler())

__all__ = [
    "DataError",
    "Encoding",
    "InputLookupPredictor",
    "Result",
    "UsageError",
    "cache",
    "chat",
    "count",
    "count_request",
    "drafts",
    "encoding_for_model",
    "encoding_name_for_model",
    "get_encoding",
    "list_encoding_names",
    "load_encoding",
    "logprob_entries",
    "logprobs",
    "replay_drafts",
    "tokenize",
    "top_logprobs",
]

# Names are imported on first use, so that `tokmill --help` loads neither Numba nor pyarrow.
# A job's function is not listed: it is in the package of `tasks` that has its name.
_MODULE_BY_NAME = {
    "DataError": "base.errors",
    "UsageError": "base.errors",
    "Result": "runner.result",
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
    module_name = "tokmill." + _MODULE_BY_NAME.get(name, f"tasks.{name}")
    could_be_public = name.isidentifier() and not name.startswith("_")
    if not could_be_public or find_spec(module_name) is None:
        raise AttributeError(f"module 'tokmill' has no attribute {name!r}")
    value = getattr(import_module(module_name), name)
    globals()[name] = value  # so that Python finds it next time without calling this
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
