"""The reason for a bad row may quote the row. This module takes such quotations out.

A reason quotes as `repr` does. Most quotations only name a role, a key or a tool, and those stay.
"""

import re

_LEFT_OUT = "(not quoted without --excerpts)"

_OPENING = r"""(?:b?['"]|\[(?![a-z]+,)|\{)"""  # of text, a list or an object
_NAME = r"'[\w.,:/-]{1,64}'"
_NAMES = rf"(?:{_NAME}|\[{_NAME}(?:, {_NAME})*\])"
# What follows one of these words is the row's own content, even if that is a single word.
_CONTENT = rf"(?:\bbut|\btext|\bsays|:) ({_OPENING})"
_NO_NAME = rf"(?<!\w)(?!{_NAMES})({_OPENING})"
# A name is matched too, so that the search goes on after its closing mark.
_QUOTATION = re.compile(rf"{_CONTENT}|{_NO_NAME}|(?<!\w){_NAMES}")


def without_quotations(reason: str) -> str:
    """Cut a reason at its first quotation of content, whose end cannot be told if it is cut too."""
    for match in _QUOTATION.finditer(reason):
        if match.lastindex:
            return reason[: match.start(match.lastindex)] + _LEFT_OUT
    return reason
