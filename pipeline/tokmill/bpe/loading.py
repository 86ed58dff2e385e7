"""`load_encoding`: one function for every way to name a tokenizer."""

from tokmill.bpe.encoding import Encoding
from tokmill.bpe.model_names import encoding_name_for_model, known_models, suggestion
from tokmill.bpe.registry import get_encoding, list_encoding_names


def load_encoding(spec: str) -> Encoding:
    """The tokenizer with this encoding name or model name. ValueError if there is none."""
    if spec.lower() in list_encoding_names():
        return get_encoding(spec.lower())
    try:
        return get_encoding(encoding_name_for_model(spec))
    except KeyError:
        near = suggestion(spec, [*list_encoding_names(), *known_models()])
        raise ValueError(f"{spec!r} is not a known encoding or model.{near}") from None
