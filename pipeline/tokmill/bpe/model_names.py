"""This module finds a model's encoding from its name, as people and gateways write it."""

import functools
import re
from importlib import resources
from typing import Any

from tokmill.base.errors import did_you_mean

_SNAPSHOT_DATE = re.compile(r"-(\d{4}-\d\d-\d\d|\d{8}|\d{4})$")
# A fine-tuned model is `ft:BASE:org::id`, or the older `BASE:ft-org-date`, or Azure's `BASE.ft-id`.
_FINE_TUNE = re.compile(r"ft:(?P<base>[^:]+).*|(?P<leading_base>.+?)[:.]ft-.*", re.DOTALL)


@functools.cache
def _model_table() -> dict[str, Any]:
    import tomllib  # most runs name an encoding, and never come here

    path = resources.files("tokmill.bpe") / "data/models.toml"
    return tomllib.loads(path.read_text("utf-8"))


def known_models() -> list[str]:
    entries = _model_table()["encodings"].values()
    return [model for entry in entries for model in entry["models"]]


def base_model_name(model_name: str) -> str:
    """Return the name in lower case, without its providers and without what fine-tuning added."""
    any_provider = "|".join(map(re.escape, _model_table()["providers"]))
    name = re.sub(rf"^(?:(?:{any_provider})[/:])+", "", model_name.strip().lower())
    if fine_tune := _FINE_TUNE.fullmatch(name):
        return fine_tune["base"] or fine_tune["leading_base"]
    return name


def encoding_name_for_model(model_name: str) -> str:
    """Return the name of a model's encoding. Raise KeyError for a model that is not known."""
    name = base_model_name(model_name)
    undated = _SNAPSHOT_DATE.sub("", name)
    encodings: dict[str, Any] = _model_table()["encodings"]
    for encoding, entry in encodings.items():
        if undated in entry["models"]:
            return encoding
    for encoding, entry in encodings.items():
        if name.startswith(tuple(entry.get("prefixes", ()))):
            return encoding
    raise KeyError(
        f"Could not automatically map {model_name} to a tokeniser."
        f"{did_you_mean(name, known_models(), most=3)} "
        "If it is your own name for a model, give that model or its encoding in its place, "
        "as in get_encoding('o200k_base')."
    )
