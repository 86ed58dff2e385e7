"""Several jobs have these options.

This module is imported for `--help`, so it imports nothing heavy.
"""

import os.path
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tokmill.base.errors import UsageError, quoted
from tokmill.base.options import Option, repeatable, text


def column_option(what: str, **fields: Any) -> Option[Any, Any]:
    """Declare `--column`. `what` starts its help, and `fields` go to `Option`."""
    return text("COL", f"{what} Dots reach into nested columns.", short="-c", **fields)


def tokenizer_option(purpose: str = "The tokenizer", **fields: Any) -> Option[Any, Any]:
    """Declare `--tokenizer`. `purpose` starts its help, and `fields` go to `Option`."""
    return text(
        "SPEC",
        f"{purpose}: an encoding, a model name, a tokenizer's file or folder, a hub id, or "
        "RANKS.tiktoken:PATTERN.",
        short="-t",
        is_path=_is_tokenizer_path,
        **fields,
    )


def _is_tokenizer_path(spec: str, folder: Path) -> bool:
    """Tell whether a job file in this folder names a tokenizer by its path, and not by a name."""
    path = str(folder / os.path.expanduser(spec))
    ranks_path, _, _ = path.rpartition(":")  # as in RANKS.tiktoken:PATTERN
    return spec.startswith(".") or os.path.exists(path) or os.path.isfile(ranks_path)


def shape_option() -> Option[Any, Any]:
    return text(
        "NAME",
        "Read the rows only as this, such as langfuse, or as plain columns with plain. By default, "
        "each row's shape is recognised.",
        parse=str.lower,
    )


def map_option(example_fields: str) -> Option[Mapping[str, Any] | str | list[str], tuple[str, ...]]:
    help_text = f"Read a field, such as {example_fields}, from the column PATH."
    return repeatable(text("FIELD=PATH", help_text, parse=_normalised_mapping))


def _normalised_mapping(given: str) -> str:
    """Return FIELD=PATH without spaces around either, and with the field in snake case."""
    field, _, path = (part.strip() for part in given.partition("="))
    if not (field and path):
        raise ValueError(
            f"takes FIELD=PATH, as in prompt_tokens=stats.tokens_in, not {quoted(given)}"
        )
    return f"{field.lower().replace('-', '_')}={path}"


def mapped_paths(mappings: Iterable[str]) -> dict[str, str]:
    """Return the column that `--map` gives for each field."""
    paths: dict[str, str] = {}
    for mapping in mappings:
        field, _, path = mapping.partition("=")
        if paths.setdefault(field, path) != path:
            raise UsageError(
                f"--map gives two paths for {field}: {paths[field]} and {path}. Keep one of them."
            )
    return paths
