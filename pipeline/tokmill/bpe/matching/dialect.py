"""This module compiles a tokenizer's pattern with `regex`, so that it matches as it does in Rust.

`regex` may follow a later Unicode than 16, so each class is *pinned*: it is corrected by the code
points where the two differ. Categories, scripts and binary properties become exactly those of
Unicode 16. The rest, such as blocks, lose the characters that were added since.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import regex

from tokmill.bpe import unicode

_TOKEN = regex.compile(
    r"""(?P<property> \\[pP] (?: \{ [^}]* \} | \w ) )
      | \\[xuU] \{ (?P<code> [0-9A-Fa-f]+ ) \}
      | (?P<posix> \[: \^? \w+ :\] )
      | (?P<class_opening> \[ \^? \]? )
      | \\. | .""",
    regex.VERBOSE | regex.DOTALL,
)
_PROPERTIES_OF_SHORTHANDS = {r"\d": "Nd", r"\s": "White_Space", r"\w": "Word"}
_MULTILINE_FLAG = regex.compile(r"\(\?[a-zA-Z]*m")

# These mean something else in Oniguruma, the engine of `tokenizers`.
_TOKEN_DIFFERS = regex.compile(r"\\[bBwWhHZGKRX]|\[:.*")
_LINE_ANCHORS = ("^", "$")
# There, `x{1,3}+` repeats where here it is possessive, and `(?m)` is our `(?s)`.
_STRUCTURE_DIFFERS = regex.compile(r"\}\+|\{\d+\}\?|\(\?[a-z]*[msx]")


def _tokens(pattern: str) -> Iterator[tuple[regex.Match, bool]]:
    """Yield each token of a pattern, and whether a `[` before it is still open."""
    depth = 0
    for match in _TOKEN.finditer(pattern):
        yield match, depth > 0
        if match["class_opening"]:
            depth += 1
        elif depth > 0 and match[0] == "]":
            depth -= 1


def differs_in_oniguruma(pattern: str) -> bool:
    """Tell whether `compile_pattern` might not match as a tokenizer.json's engine does."""
    structure = []  # the pattern, with dots in place of its classes and escapes
    for match, is_in_class in _tokens(pattern):
        token = match[0]
        if _TOKEN_DIFFERS.fullmatch(token) or (token in _LINE_ANCHORS and not is_in_class):
            return True
        structure.append("." if is_in_class or len(token) > 1 else token)
    return _STRUCTURE_DIFFERS.search("".join(structure)) is not None


def matches(compiled: Any, text: str) -> Iterator[tuple[int, int]]:
    """Yield the spans that Rust finds. Unlike Python, it skips a character after an empty one."""
    at = 0
    last_end = None
    while at <= len(text):
        match = compiled.search(text, at)
        if not match:
            return
        start, end = match.span()
        is_empty = start == end
        if not (is_empty and end == last_end):
            yield start, end
        at = end + 1 if is_empty else end
        last_end = end


def compile_pattern(pattern: str) -> Any:
    is_multiline = _MULTILINE_FLAG.search(pattern) is not None
    translated = "".join(
        _translate(match, is_in_class, is_multiline) for match, is_in_class in _tokens(pattern)
    )
    try:
        # V1 has nested classes, as Rust does; `-f` turns off its multi-character case folding.
        return regex.compile("(?V1-f)" + translated)
    except regex.error as error:
        raise ValueError(f"cannot compile the pattern {pattern!r}: {error.msg}") from None


def _translate(match: regex.Match, is_in_class: bool, is_multiline: bool) -> str:
    """Rewrite one token of a Rust pattern for `regex`."""
    token: str = match[0]
    if match["property"] or token.lower() in _PROPERTIES_OF_SHORTHANDS:
        return _translate_named_class(token)
    if match["code"]:
        return _escaped(int(match["code"], 16))

    if is_in_class:
        if match["posix"]:  # in Rust these match only ASCII
            negation = "^" if "^" in token else ""
            positive = token.replace("^", "")
            return rf"[{negation}\p{{ASCII}}&&{positive}]"
        return r"\|" if token == "|" else token  # `||` is a union in `regex` alone

    if token == r"\z" or (token == "$" and not is_multiline):
        return r"\Z"  # Python's `$` also matches before a final line feed
    if token in (r"\b", r"\B"):
        word = _pinned_class(r"\w")
        boundary = f"(?:(?<={word})(?!{word})|(?<!{word})(?={word}))"
        return boundary if token == r"\b" else f"(?!{boundary})"
    return token


def _translate_named_class(token: str) -> str:
    r"""Pin a class such as `\d` or `\p{L}`. A capital negates it, and so does `^`: `\P{^L}`."""
    escape = token[:2]
    name = token[2:]
    pinned = _pinned_class(escape.lower() + name.replace("{^", "{"))
    is_negated = escape.isupper() != ("{^" in name)
    return f"[^{pinned}]" if is_negated else pinned


def edges_of(atom: str) -> np.ndarray:
    """Return the code points where a pattern of one character starts and stops matching."""
    runs = compile_pattern(f"{atom}+").finditer(_every_code_point())
    return np.array([edge for run in runs for edge in run.span()], np.int64)


@functools.cache
def _pinned_class(token: str) -> str:
    matched = np.zeros(unicode.CODE_POINTS, bool)
    try:
        for run in regex.finditer(token + "+", _every_code_point()):
            matched[run.start() : run.end()] = True
    except regex.error as error:
        raise ValueError(f"cannot compile the class {token}: {error.msg}") from None

    name = _PROPERTIES_OF_SHORTHANDS.get(token) or token.removeprefix(r"\p").strip("{}")
    wanted = unicode.property_mask(name)
    if wanted is None:
        is_unassigned = np.asarray(unicode.property_mask("Unassigned"))
        wanted = matched & ~is_unassigned

    pinned = f"[{token}]"
    extra = matched & ~wanted
    if extra.any():
        pinned = f"[{pinned}--{_class_of(extra)}]"
    missing = wanted & ~matched
    if missing.any():
        pinned = f"[{pinned}{_class_of(missing)}]"
    return pinned


@functools.cache
def _every_code_point() -> str:
    codes = np.arange(unicode.CODE_POINTS, dtype="<u4")
    return codes.tobytes().decode("utf-32-le", "surrogatepass")


def _class_of(is_member: np.ndarray) -> str:
    """Write a class that matches these code points."""
    runs = np.flatnonzero(np.diff(is_member, prepend=False, append=False)).reshape(-1, 2)
    ranges = "".join(_range(start, end) for start, end in runs)
    # `regex` tries ranges one by one, so one that spans them all lets common characters out early.
    spanning_range = _range(runs[0, 0], runs[-1, 1])
    return f"[[{spanning_range}]&&[{ranges}]]"


def _range(start: int, end: int) -> str:
    return f"{_escaped(start)}-{_escaped(end - 1)}"


def _escaped(code: int) -> str:
    return rf"\U{code:08X}"
