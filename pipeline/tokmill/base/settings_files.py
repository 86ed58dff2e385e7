"""This module reads the TOML files that people write, for jobs and for models."""

import re
import tomllib
from pathlib import Path
from typing import Any

from tokmill.base.errors import UsageError

_MAX_BYTES = 1 << 20
_KEY_ALIASES = {"input": "inputs", "jobs": "job"}
_PASTED = {
    "^```": "Remove the lines that start with ```.",
    "[\u00a0\u202f]": "That line has a no-break space. Type a plain one.",
    "[\u2018\u2019\u201c\u201d]": "That line has curly quotes. Type straight ones.",
}


def read_toml(path: Path) -> dict[str, Any]:
    """Return the file's table, or raise a UsageError that names the file."""
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise UsageError(f"{path}: is over the limit of 1 MiB for a file of settings.")
        text = path.read_text("utf-8-sig")  # allows a byte order mark
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path}: is not UTF-8 text. Save it as UTF-8.") from None
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        hint = _hint_at_pasted_text(text, str(error))
        raise UsageError(f"{path}: is not valid TOML: {error}.{hint}") from None


def _hint_at_pasted_text(text: str, fault: str) -> str:
    """Name what a page or a chat has put into the faulty line, since it can be hard to see."""
    position = re.search(r"at line (\d+)", fault)
    line = text.split("\n")[int(position[1]) - 1] if position else ""
    for pattern, hint in _PASTED.items():
        if re.search(pattern, line):
            return f" {hint}"
    return ""


def with_plain_keys(table: dict[str, Any], path: Path) -> dict[str, Any]:
    """Return the table with each key in its one standard form: lower case, with dashes."""
    plain: dict[str, Any] = {}
    for key, value in table.items():
        name = key.strip().lower().replace("_", "-")
        name = _KEY_ALIASES.get(name, name)
        if name in plain:
            raise UsageError(f"{path}: {name} is given twice, once as {key}. Remove one of them.")
        plain[name] = value
    return plain
