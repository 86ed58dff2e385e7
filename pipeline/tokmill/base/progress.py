"""The progress of long work. Only the command shows it, and only on a terminal."""

import contextlib
from collections.abc import Callable

BYTES = "bytes"

Advance = Callable[[int], None]  # is told of each so many units that are done, by any thread
Display = Callable[[str, int, str], contextlib.AbstractContextManager[Advance]]

_display: Display | None = None


def show_with(display: Display) -> None:
    global _display
    _display = display


def shown(title: str, total: int, unit: str) -> contextlib.AbstractContextManager[Advance]:
    """It shows for as long as it is entered."""
    if _display:
        return _display(title, total, unit)
    return contextlib.nullcontext(lambda done: None)
