"""A line on stderr for each piece of long work. A job may compile a kernel while it reads."""

import contextlib
import threading
from collections.abc import Iterator

from rich import progress
from rich.console import Console
from rich.text import Text

from tokmill.base.progress import BYTES, Advance


class _Amounts(progress.DownloadColumn):
    def render(self, task: progress.Task) -> Text:
        unit = task.fields["unit"]
        if unit == BYTES:
            return super().render(task)
        return Text(f"{task.completed}/{task.total} {unit}", "progress.download")


_lines = progress.Progress(
    progress.TextColumn("{task.description}"),
    progress.BarColumn(),
    progress.TaskProgressColumn(),
    _Amounts(),
    progress.TimeRemainingColumn(),
    console=Console(stderr=True),
    transient=True,
)
_lock = threading.Lock()


@contextlib.contextmanager
def bar(title: str, total: int, unit: str) -> Iterator[Advance]:
    with _lock:
        task = _lines.add_task(title, total=total, unit=unit)
        _lines.start()

    def advance(done: int) -> None:
        with contextlib.suppress(KeyError):  # a thread may outlast the work that it was part of
            _lines.advance(task, done)

    try:
        yield advance
    finally:
        with _lock:
            if len(_lines.tasks) == 1:
                _lines.stop()
            _lines.remove_task(task)
