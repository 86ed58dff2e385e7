"""Compiling a tokenizer's pattern with `regex`, so that it matches as it does in Rust.

`regex` may follow a later Unicode than 16, so each class is corrected by the code points where the
two differ. Categories, scripts and binary properties become exactly those of Unicode 16. The rest,
such as blocks, lose the characters that were added since.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import regex

from tokmill.bpe import unicode

_SYNTAX = regex.compile(
    r"""(?P<property> \\[pP] (?: \{ [^}]* \} | \w ) )
      | \\[xuU] \{ (?P<code> [0-9A-Fa-f]+ ) \}
      | (?P<posix> \[: \^? \w+ :\] )
      | (?P<opening> \[ \^? \]? )
      | \\. | .""",
    regex.VERBOSE | regex.DOTALL,
)
_SHORTHANDS = {r"\d": "Nd", r"\s": "White_Space", r"\w": "Word"}
# These mean something else in Oniguruma, the engine of `tokenizers`.
_ONIGURUMA_DIFFERS = regex.compile(r"\\[bBwWhHZGKRX]|\[:.*|[$^]")


def differs_in_oniguruma(pattern: str) -> bool:
    """Whether `compile_pattern` might not match as a tokenizer.json's engine does."""
    depth, outside_classes = 0, []
    for match in _SYNTAX.finditer(pattern):
        token = match[0]
        if _ONIGURUMA_DIFFERS.fullmatch(token) and not (depth and token in "$^"):
            return True
        outside_classes.append("." if depth or len(token) > 1 else token)
        depth += bool(match["opening"]) - (depth > 0 and token == "]")
    # There, `x{1,3}+` repeats where here it is possessive, and `(?m)` is our `(?s)`.
    return bool(regex.search(r"\}\+|\{\d+\}\?|\(\?[a-z]*[msx]", "".join(outside_classes)))


def matches(compiled: Any, text: str) -> Iterator[tuple[int, int]]:
    """The spans that Rust finds. Unlike Python, it moves on by a character after an empty one."""
    at, last_end = 0, -1
    while at <= len(text) and (match := compiled.search(text, at)):
        start, end = match.span()
        if start < end or end != last_end:
            yield start, end
        at, last_end = end + (start == end), end


def compile_pattern(pattern: str) -> Any:
    is_multiline = regex.search(r"\(\?[a-zA-Z]*m", pattern)
    translated, depth = [], 0
    for match in _SYNTAX.finditer(pattern):
        token = match[0]
        if match["property"] or token in (r"\d", r"\D", r"\w", r"\W", r"\s", r"\S"):
            held = _held_class(token[:2].lower() + token[2:].replace("{^", "{"))
            is_negated = token[1].isupper() != ("{^" in token)
            token = f"[^{held}]" if is_negated else held
        elif match["code"]:
            token = rf"\U{int(match['code'], 16):08X}"
        elif match["posix"] and depth:
            token = f"[{'^' * ('^' in token)}\\p{{ASCII}}&&{token.replace('^', '')}]"
        elif match["opening"]:
            depth += 1
        elif depth:
            depth -= token == "]"
            token = r"\|" if token == "|" else token  # `||` is a union in `regex` alone
        elif token == r"\z" or (token == "$" and not is_multiline):
            token = r"\Z"  # Python's `$` also matches before a final line feed
        elif token in (r"\b", r"\B"):
            word = _held_class(r"\w")
            boundary = f"(?:(?<={word})(?!{word})|(?<!{word})(?={word}))"
            token = boundary if token == r"\b" else f"(?!{boundary})"
        translated.append(token)
    try:
        # V1 has nested classes, as Rust does; `-f` turns off its multi-character case folding.
        return regex.compile("(?V1-f)" + "".join(translated))
    except regex.error as error:
        raise ValueError(f"cannot compile the pattern {pattern!r}: {error.msg}") from None


def edges_of(atom: str) -> np.ndarray:
    """The code points where a pattern of one character starts to match, and stops, by turns."""
    runs = compile_pattern(f"{atom}+").finditer(_every_code_point())
    return np.array([edge for run in runs for edge in run.span()], np.int64)


@functools.cache
def _held_class(token: str) -> str:
    matched = np.zeros(unicode.CODE_POINTS, bool)
    try:
        for run in regex.finditer(token + "+", _every_code_point()):
            matched[run.start() : run.end()] = True
    except regex.error as error:
        raise ValueError(f"cannot compile the class {token}: {error.msg}") from None
    wanted = unicode.having(_SHORTHANDS.get(token) or token.removeprefix(r"\p").strip("{}"))
    if wanted is None:
        wanted = matched & ~np.asarray(unicode.having("Unassigned"))
    held = f"[{token}]"
    if (extra := matched & ~wanted).any():
        held = f"[{held}--{_class_of(extra)}]"
    if (lacking := wanted & ~matched).any():
        held = f"[{held}{_class_of(lacking)}]"
    return held


@functools.cache
def _every_code_point() -> str:
    codes = np.arange(unicode.CODE_POINTS, dtype="<u4")
    return codes.tobytes().decode("utf-32-le", "surrogatepass")


def _class_of(members: np.ndarray) -> str:
    edges = np.flatnonzero(np.diff(members, prepend=False, append=False)).reshape(-1, 2)
    ranges = "".join(rf"\U{first:08X}-\U{after - 1:08X}" for first, after in edges)
    # `regex` tries ranges one by one, so the first test lets common characters out early.
    return rf"[[\U{edges[0, 0]:08X}-\U{edges[-1, 1] - 1:08X}]&&[{ranges}]]"
