"""This module upgrades what `drafts` stored in an output folder of format 1."""

import hashlib
from collections.abc import Mapping
from typing import Any

# With no --drafter, format 1 replayed a fixed list of settings. Its SHA-256 starts like this.
_DIGEST_OF_DEFAULT_SETTINGS = "9e41502d58305e4a"


def upgraded_options(stored: Mapping[str, Any]) -> Mapping[str, Any]:
    """Take the default settings of format 1 for the result of a search whose costs are unknown.

    A folder keeps those settings through later runs, so this applies whatever its format is now.
    The options may be another job's.
    """
    specs = " ".join(stored.get("drafters", ()))
    if hashlib.sha256(specs.encode()).hexdigest().startswith(_DIGEST_OF_DEFAULT_SETTINGS):
        return {"searched_for": None, **stored}
    return stored


def upgrade_summary(stored: dict[str, Any]) -> None:
    """Add the keys that `drafts` has gained since. Format 1 knew no engines and no cost curves."""
    stored["engine"] = None
    stored["caveats"] = []
    stored["searched"] = False
    stored["cost_model"] |= {"step_cost": None, "draft_cost": None, "assumed": True}
    for whole_or_group in (stored, *stored["groups"]):
        _upgrade_figures(whole_or_group)


def _upgrade_figures(figures: dict[str, Any]) -> None:
    figures["served_requests"] = 0
    figures["recommended"] = []

    by_spec = {entry["drafter"]: entry for entry in figures["drafters"]}
    for entry in figures["drafters"]:
        saved_steps = entry["tokens"] - entry["steps"]
        drafted = entry["drafted"]
        entry["break_even_verify_cost"] = saved_steps / drafted if drafted else None
        entry["steps_by_size"] = {}
        entry["extrapolated"] = False
        entry["old"] = False
    for best in figures["best"]:
        entry = by_spec[best["drafter"]]
        best["tokens_per_step"] = entry["tokens_per_step"]
        best["break_even_verify_cost"] = entry["break_even_verify_cost"]
        best["old"] = False
