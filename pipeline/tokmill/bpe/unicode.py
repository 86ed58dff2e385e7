"""This module has the character properties of Unicode 16, which tiktoken and `tokenizers` follow.

Python and `regex` each follow another version. Text splits differently if a character is a letter
in one version and not in the other.
"""

import functools
import gzip
import re
from importlib import resources

import numpy as np

VERSION = "16.0"
CODE_POINTS = 0x110000
WHITESPACE = (
    "\t\n\v\f\r \x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a"
    "\u2028\u2029\u202f\u205f\u3000"
)

# A pattern names a property as `Value` or `Kind=Value`. The table lists it as the value alone, but
# for script extensions, whose values are those of scripts.
_PREFIXES_BY_KIND = {
    "": "",
    "gc": "",
    "generalcategory": "",
    "sc": "",
    "script": "",
    "scx": "scx=",
    "scriptextensions": "scx=",
}


def data_table(name: str) -> str:
    """Return the text of a file in `data/`, without the comments at its top."""
    content = (resources.files("tokmill.bpe") / "data" / name).read_bytes()
    if name.endswith(".gz"):
        content = gzip.decompress(content)
    table = content.decode("ascii")
    while table.startswith("#"):
        _, _, table = table.partition("\n")
    return table


@functools.cache
def category_runs() -> tuple[list[str], np.ndarray]:
    """Return the general category of each run of code points, from 0 up, and the runs' lengths."""
    fields = data_table("categories.txt").split()
    starts = [int(start, 16) for start in fields[::2]]
    categories = fields[1::2]
    return categories, np.diff([*starts, CODE_POINTS])


def property_mask(name: str) -> np.ndarray | None:
    """Return for each code point whether it has a property, such as `Lu`, `Script=Han` or `Emoji`.

    Return None unless it is a general category, a script, a script extension or a binary property.
    """
    plain_name = re.sub("[ _-]", "", name.lower()).replace(":", "=")
    kind, _, value = plain_name.rpartition("=")
    if kind not in _PREFIXES_BY_KIND:
        return None
    for spelling in (value, value.removeprefix("is")):
        edges = _edges_by_property().get(_PREFIXES_BY_KIND[kind] + spelling)
        if edges is not None:
            return _mask_from_edges([int(edge, 16) for edge in edges.split()])
    return None


def _mask_from_edges(edges: list[int]) -> np.ndarray:
    run_lengths = np.diff([0, *edges, CODE_POINTS])
    is_run_inside = np.arange(len(run_lengths)) % 2 == 1
    return np.repeat(is_run_inside, run_lengths)


@functools.cache
def _edges_by_property() -> dict[str, str]:
    """Map each name of a property to the code points, in hex, where it starts and stops."""
    edges_by_name = {}
    for line in data_table("properties.txt.gz").splitlines():
        names, _, edges = line.partition(" ")
        for name in names.split(","):
            edges_by_name[name] = edges
    return edges_by_name
