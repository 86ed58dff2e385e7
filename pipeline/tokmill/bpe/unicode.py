"""Character properties of Unicode 16, the version that tiktoken and `tokenizers` follow.

Python and `regex` each follow another, and a character that one takes for a letter and the other
does not splits differently.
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

# What the table of properties puts before a value of each kind.
_PREFIXES = {
    **dict.fromkeys(["", "gc", "generalcategory", "sc", "script"], ""),
    **dict.fromkeys(["scx", "scriptextensions"], "scx="),
}


def data_table(name: str) -> str:
    """A file of `data/`, from the line after its comments on."""
    content = (resources.files("tokmill.bpe") / "data" / name).read_bytes()
    table = (gzip.decompress(content) if name.endswith(".gz") else content).decode("ascii")
    while table.startswith("#"):
        table = table.partition("\n")[2]
    return table


@functools.cache
def category_runs() -> tuple[list[str], np.ndarray]:
    """The general category of each run of code points, from 0 upwards, and the runs' lengths."""
    fields = data_table("categories.txt").split()
    starts = [int(start, 16) for start in fields[::2]]
    return fields[1::2], np.diff([*starts, CODE_POINTS])


def having(spelt: str) -> np.ndarray | None:
    """For each code point, whether it has a property, as in `Lu`, `Script=Han` or `Emoji`.

    None unless that is a general category, a script, a script's extension or a binary property.
    """
    kind, _, value = re.sub("[ _-]", "", spelt.lower()).replace(":", "=").rpartition("=")
    if kind not in _PREFIXES:
        return None
    names = (_PREFIXES[kind] + one for one in (value, value.removeprefix("is")))
    edges = next((_properties()[name] for name in names if name in _properties()), None)
    if edges is None:
        return None
    lengths = np.diff([0, *(int(edge, 16) for edge in edges.split()), CODE_POINTS])
    return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)


@functools.cache
def _properties() -> dict[str, str]:
    """By each of its names, the code points where a property starts and stops, by turns."""
    lines = (line.partition(" ") for line in data_table("properties.txt.gz").splitlines())
    return {name: edges for names, _, edges in lines for name in names.split(",")}
