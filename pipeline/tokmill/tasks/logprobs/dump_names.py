"""Options that name a column, or a dump in its place."""

import re
from typing import NamedTuple

from tokmill.base.options import Option, Spelt, text

_DUMP = re.compile(
    r"(?P<path>.*(?:(?P<extension>\.(?:npy|safetensors|kld|pth?))|/))(?::(?P<tensor>[^/].*))?",
    re.IGNORECASE | re.DOTALL,
)


class DumpName(NamedTuple):
    path: str
    tensor: str | None
    is_folder: bool


ColumnOrDump = Option[Spelt | None, str | DumpName | None]


def column_or_dump(help: str) -> ColumnOrDump:
    return text("COL|DUMP", help, parse=_parse, is_path=lambda spelt, _: _parse(spelt) != spelt)


def _parse(spelt: str) -> str | DumpName:
    """The spelling decides which it is, and never what files there happen to be."""
    dump = _DUMP.fullmatch(spelt) or ("/" in spelt and _DUMP.fullmatch(f"{spelt}/"))
    return DumpName(dump["path"], dump["tensor"], not dump["extension"]) if dump else spelt
