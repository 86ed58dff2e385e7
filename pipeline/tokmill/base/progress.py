"""Long work reports its progress here. Only the command shows it, and only on a terminal."""

import contextlib
from collections.abc import Callable

BYTES = "bytes"  # a unit that is shown as a size

# Any thread may call this, with the number of units that it has just finished.
Advance = Callable[[int], None]
# This takes the arguments of `shown`, and does its work.
Display = Callable[[str, int, str], contextlib.AbstractContextManager[Advance]]

_display: Display | None = None


def show_with(display: Display) -> None:
    """Show all progress of this process with `display` from now on."""
    global _display
    _display = display


def shown(title: str, total: int, unit: str) -> contextlib.AbstractContextManager[Advance]:
    """Show progress towards `total` while a `with` block runs, and give it an `Advance` to call."""
    if _display is None:
        return contextlib.nullcontext(lambda done: None)
    return _display(title, total, unit)
