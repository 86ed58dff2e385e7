"""Cursor and Copilot put settings into the names of models. This module finds the plain names."""

import re

# These name a setting that changes no rate, or else a service tier. A model is named codex-max.
_SETTINGS = re.compile(
    r"(-(thinking|none|minimal|low|medium|extra|x?high|fast|1m|internal)|(?<!codex)-max)+$"
)
_CLAUDE_BY_VERSION = re.compile(r"claude-([4-9](?:\.\d+)?)-([a-z]+)$")
_GEMINI_IN_PREVIEW = re.compile(r"gemini-3(\.1)?-pro|gemini-3-flash")
_EFFORT = re.compile(r"-(low|medium|x?high)(?=-fast$|$)")


def own_name(name: str) -> str:
    """Return the table's name for a model of Cursor's own, where `-fast` makes another model."""
    name = name.removeprefix("cursor-")
    return _EFFORT.sub("", name) if name.startswith(("grok", "composer")) else name


def makers_name(name: str) -> str:
    """Return the name that its maker has for a model, as `claude-sonnet-4-5`."""
    name = _SETTINGS.sub("", name) if name.startswith(("claude", "gpt", "gemini")) else name
    if claude := _CLAUDE_BY_VERSION.match(name):
        version, family = claude.groups()
        return f"claude-{family}-{version.replace('.', '-')}"
    return f"{name}-preview" if _GEMINI_IN_PREVIEW.fullmatch(name) else name
