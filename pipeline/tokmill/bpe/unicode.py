"""Character properties of Unicode 16, the version that tiktoken and `tokenizers` follow.

Python and `regex` each follow another, and a character that one takes for a letter and the other
does not splits differently.
"""

import functools
from importlib import resources

import numpy as np

VERSION = "16.0"
CODE_POINTS = 0x110000
WHITESPACE = (
    "\t\n\v\f\r \x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a"
    "\u2028\u2029\u202f\u205f\u3000"
)


def data_lines(name: str) -> list[list[str]]:
    """The fields of each line of a table in `data/`."""
    table = (resources.files("tokmill.bpe") / "data" / name).read_text("ascii")
    return [line.split() for line in table.splitlines() if not line.startswith("#")]


@functools.cache
def category_runs() -> tuple[list[str], np.ndarray]:
    """The general category of each run of code points, from 0 upwards, and the runs' lengths."""
    starts, categories = zip(*data_lines("categories.txt"), strict=True)
    return list(categories), np.diff([*(int(start, 16) for start in starts), CODE_POINTS])


def in_categories(*prefixes: str) -> np.ndarray:
    """For each code point, whether its category starts with one of `prefixes`, as in `L`, `Lu`."""
    categories, lengths = category_runs()
    return np.repeat([category.startswith(prefixes) for category in categories], lengths)
