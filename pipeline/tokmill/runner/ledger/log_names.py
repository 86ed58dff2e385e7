"""The name of a rotated log tells which live log it came from, and how long ago."""

import posixpath
import re
from typing import NamedTuple

from tokmill.inputs.files import ROTATION_SUFFIX, uncompressed_name

_ROTATED = re.compile(rf"(.*\.[A-Za-z]+)({ROTATION_SUFFIX})?", re.DOTALL)
_LONGEST_COUNT = 4  # digits; a longer suffix is a date


class LogName(NamedTuple):
    folder: str
    family: str  # the name of the live log
    age: int  # 0 for the live log. Lines only ever move to a name of a higher age

    @classmethod
    def of(cls, location: str) -> "LogName":
        folder, name = posixpath.split(uncompressed_name(location))
        match = _ROTATED.fullmatch(name)
        if not (match and match[2]):
            return cls(folder, name, age=0)
        number = match[2][1:]  # without its dot or dash
        is_count = number.isdigit() and len(number) <= _LONGEST_COUNT
        # `app.log.0` is older than the live log. All dated names have the same age.
        return cls(folder, match[1], age=1 + int(number) if is_count else 1)
