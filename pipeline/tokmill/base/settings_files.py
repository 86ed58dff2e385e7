"""Reading the TOML files that people write: jobs, and models."""

import tomllib
from pathlib import Path
from typing import Any

from tokmill.base.errors import UsageError

_MAX_BYTES = 1 << 20
_SPELLINGS = {"input": "inputs", "jobs": "job"}


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise UsageError(f"{path}: is over the limit of 1 MiB for a file of settings.")
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path}: is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: is not valid TOML: {error}.") from None


def with_plain_keys(table: dict[str, Any], path: Path) -> dict[str, Any]:
    plain: dict[str, Any] = {}
    for key, value in table.items():
        name = key.strip().lower().replace("_", "-")
        if (name := _SPELLINGS.get(name, name)) in plain:
            raise UsageError(f"{path}: {name} is given twice, once as {key}.")
        plain[name] = value
    return plain
