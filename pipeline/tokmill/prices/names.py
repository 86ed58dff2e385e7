"""The table matches many names by a part of them. This module tells when that is only a guess.

`claude-opus-4-1` is the start of a snapshot's name, and also of `claude-opus-4-10`. A name's *stem*
is what is left of it without the endings that name a snapshot, or a setting with the same rates.
"""

import re
from collections.abc import Iterable

_DATE = r"\d{8}|\d{4}(-\d\d-\d\d)?|\d\d-(\d\d|\d{4})|0\d*"  # the last is a revision, such as 002
_RELEASE_WORDS = "latest|default|preview|exp|beta|instruct|it|maas"
_SETTING_WORDS = "thinking|customtools|minimal|low|medium|high|xhigh"
_SAME_MODEL = re.compile(
    rf"([-@:]({_DATE}|{_RELEASE_WORDS}|{_SETTING_WORDS})"
    r"|-v[012]|(-1)?:\d(:\d+k)?"  # Bedrock's versions
    r"|\[\d+[km]\]"  # a context window, as Claude Code writes it
    r"|[-@:.])$"
)
# The rest of a fine-tune's name, at OpenAI or at Azure, is its owner's.
_FINE_TUNE = re.compile(r"ft:[^:]*|.*\.ft(?=-)")


def is_same_model(name: str, listed_names: Iterable[str]) -> bool:
    """Tell whether a name differs from a listed one only by a prefix, or by harmless endings."""
    stem = _stem(name)
    for listed in map(_stem, listed_names):
        if stem == listed or stem.endswith((f".{listed}", f"/{listed}", f"-{listed}")):
            return True
    return False


def _stem(name: str) -> str:
    if fine_tune := _FINE_TUNE.match(name):
        name = fine_tune[0]
    while ending := _SAME_MODEL.search(name):
        name = name[: ending.start()]
    return name
