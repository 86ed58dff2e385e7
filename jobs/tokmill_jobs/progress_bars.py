"""This module shows a bar on stderr for each piece of long work.

There can be several at once, since a job may compile a kernel while it reads.
"""

import contextlib
import threading
from collections.abc import Iterator

from rich import progress
from rich.console import Console
from rich.text import Text

from tokmill.base.progress import BYTES, Advance


class _AmountColumn(progress.DownloadColumn):
    """This column says how much is done, as a size in bytes or as a count of the task's unit."""

    def render(self, task: progress.Task) -> Text:
        unit = task.fields["unit"]
        if unit == BYTES:
            return super().render(task)
        return Text(f"{task.completed}/{task.total} {unit}", "progress.download")


_bars = progress.Progress(
    progress.TextColumn("{task.description}"),
    progress.BarColumn(),
    progress.TaskProgressColumn(),
    _AmountColumn(),
    progress.TimeRemainingColumn(),
    console=Console(stderr=True),
    transient=True,
)
_lock = threading.Lock()


@contextlib.contextmanager
def bar(title: str, total: int, unit: str) -> Iterator[Advance]:
    """Show a bar while the block runs, and give it the function that moves the bar on."""
    with _lock:
        task = _bars.add_task(title, total=total, unit=unit)
        _bars.start()

    def advance(done: int) -> None:
        with contextlib.suppress(KeyError):  # a thread may outlast the work that it was part of
            _bars.advance(task, done)

    try:
        yield advance
    finally:
        with _lock:
            if len(_bars.tasks) == 1:  # this is the last bar
                _bars.stop()
            _bars.remove_task(task)
