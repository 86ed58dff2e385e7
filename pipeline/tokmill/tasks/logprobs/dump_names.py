"""`--token-column` and `--against` name either a column of the input, or a dump beside it."""

import re
from pathlib import Path
from typing import NamedTuple

from tokmill.base.options import Option, TextLike, text

# A file with a dump's extension or a folder with its slash, and then perhaps a colon and a tensor.
_DUMP = re.compile(
    r"(?P<path>.*(?:(?P<extension>\.(?:npy|safetensors|kld|pth?))|/))(?::(?P<tensor>[^/].*))?",
    re.IGNORECASE | re.DOTALL,
)


class DumpName(NamedTuple):
    path: str
    tensor: str | None
    is_folder: bool


ColumnOrDump = Option[TextLike | None, str | DumpName | None]


def column_or_dump(help: str) -> ColumnOrDump:
    """Declare an option whose value is a column's name or a `DumpName`."""
    return text("COL|DUMP", help, parse=_parse, is_path=_names_a_dump)


def _parse(value: str) -> str | DumpName:
    """Tell a dump from a column by its spelling, and never by what files there happen to be."""
    match = _DUMP.fullmatch(value)
    if not match and "/" in value:  # a folder without its last slash
        match = _DUMP.fullmatch(f"{value}/")
    if not match:
        return value
    return DumpName(match["path"], match["tensor"], is_folder=not match["extension"])


def _names_a_dump(value: str, _folder: Path) -> bool:
    return isinstance(_parse(value), DumpName)
