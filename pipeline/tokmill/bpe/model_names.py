"""From a model's name, as people and gateways spell it, to its encoding."""

import functools
import re
from importlib import resources
from typing import Any

from tokmill.base.errors import did_you_mean

_SNAPSHOT = re.compile(r"-(\d{4}-\d\d-\d\d|\d{8}|\d{4})$")
# `ft:BASE:org::id`, the older `BASE:ft-org-date`, and Azure's `BASE.ft-id`.
_FINE_TUNE = re.compile(r"ft:([^:]+).*|(.+?)[:.]ft-.*", re.DOTALL)


@functools.cache
def _names() -> dict[str, Any]:
    import tomllib  # most runs name an encoding, and never come here

    return tomllib.loads((resources.files("tokmill.bpe") / "data/models.toml").read_text("utf-8"))


def known_models() -> list[str]:
    return [model for entry in _names()["encodings"].values() for model in entry["models"]]


def base_model_name(model_name: str) -> str:
    """The name in lower case, without its providers and without what fine-tuning added."""
    providers = "|".join(map(re.escape, _names()["providers"]))
    name = re.sub(rf"^(?:(?:{providers})[/:])+", "", model_name.strip().lower())
    tuned = _FINE_TUNE.fullmatch(name)
    return (tuned[1] or tuned[2]) if tuned else name


def encoding_name_for_model(model_name: str) -> str:
    """The name of a model's encoding. KeyError for a model that is not known."""
    name, encodings = base_model_name(model_name), _names()["encodings"]
    for encoding, entry in encodings.items():
        if _SNAPSHOT.sub("", name) in entry["models"]:
            return str(encoding)
    for encoding, entry in encodings.items():
        if name.startswith(tuple(entry.get("prefixes", ()))):
            return str(encoding)
    raise KeyError(
        f"Could not automatically map {model_name} to a tokeniser."
        f"{did_you_mean(name, known_models(), most=3)} "
        "If it is your own name for a model, give that model or its encoding in its place, "
        "as in get_encoding('o200k_base')."
    )
