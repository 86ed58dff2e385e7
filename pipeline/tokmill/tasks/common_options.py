"""Options that several jobs have. This is imported for `--help`, so it imports nothing heavy."""

import os.path
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tokmill.base.errors import UsageError, quoted
from tokmill.base.options import Option, repeatable, text


def column_option(what: str, **more: Any) -> Option[Any, Any]:
    return text("COL", f"{what} Dots reach into nested columns.", short="-c", **more)


def tokenizer_option(purpose: str = "The tokenizer", **more: Any) -> Option[Any, Any]:
    return text(
        "SPEC",
        f"{purpose}: an encoding, a model name, a tokenizer's file or folder, a hub id, or "
        "RANKS.tiktoken:PATTERN.",
        short="-t",
        is_path=_is_tokenizer_path,
        **more,
    )


def _is_tokenizer_path(spec: str, folder: Path) -> bool:
    path = str(folder / os.path.expanduser(spec))
    return spec.startswith(".") or os.path.exists(path) or os.path.isfile(path.rpartition(":")[0])


def shape_option() -> Option[Any, Any]:
    return text(
        "NAME",
        "Read the rows only as this, such as langfuse, or as plain columns with plain. By default, "
        "each row's shape is recognised.",
        parse=str.lower,
    )


def map_option(example_fields: str) -> Option[Mapping[str, Any] | str | list[str], tuple[str, ...]]:
    described = f"Read a field, such as {example_fields}, from the column PATH."
    return repeatable(text("FIELD=PATH", described, parse=_mapping))


def _mapping(spelt: str) -> str:
    field, _, path = (part.strip() for part in spelt.partition("="))
    if not (field and path):
        raise ValueError(
            f"takes FIELD=PATH, as in prompt_tokens=stats.tokens_in, not {quoted(spelt)}"
        )
    return f"{field.lower().replace('-', '_')}={path}"


def mapped_paths(mappings: Iterable[str]) -> dict[str, str]:
    """Those of `--map`, by field."""
    paths: dict[str, str] = {}
    for field, path in (mapping.split("=", 1) for mapping in mappings):
        if paths.setdefault(field, path) != path:
            raise UsageError("--map gives two paths for one field.")
    return paths
