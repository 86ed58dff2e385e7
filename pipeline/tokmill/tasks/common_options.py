"""Options that several jobs have. This is imported for `--help`, so it imports nothing heavy."""

import os.path
from pathlib import Path
from typing import Any

from tokmill.base.options import Option, text


def column_option(what: str, **more: Any) -> Option[Any, Any]:
    return text("COL", f"{what} Dots reach into nested columns.", short="-c", **more)


def tokenizer_option(purpose: str = "The tokenizer", **more: Any) -> Option[Any, Any]:
    return text(
        "SPEC",
        f"{purpose}: an encoding, a model name, a tokenizer.json or its folder, a hub id, or "
        "RANKS.tiktoken:PATTERN.",
        short="-t",
        is_path=_is_tokenizer_path,
        **more,
    )


def _is_tokenizer_path(spec: str, folder: Path) -> bool:
    path = str(folder / os.path.expanduser(spec))
    return spec.startswith(".") or os.path.exists(path) or os.path.isfile(path.rpartition(":")[0])
