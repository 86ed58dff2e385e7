"""These errors are for failures that a user can mend. A message is one line that names the cause.

The functions here help to word such messages.
"""

import contextlib
import difflib
import errno
from collections.abc import Iterable, Iterator
from pathlib import Path

_LONGEST_NAME = 100  # Comparing names takes quadratic time, so a longer one is cut.
_LONGEST_QUOTE = 60
_ELLIPSIS = "..."
_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT)


class TokmillError(Exception):
    exit_status: int


class DataError(TokmillError):
    """The data is bad, or the run could not finish. The command exits with 1."""

    exit_status = 1


class UsageError(TokmillError):
    """The options ask for something that cannot be done. The command exits with 2."""

    exit_status = 2


def some_of(names: Iterable[str], most: int = 5) -> str:
    """List the first few names, and say how many more there are."""
    all_names = list(names)
    listed = ", ".join(all_names[:most])
    if len(all_names) <= most:
        return listed
    return f"{listed} and {len(all_names) - most:,} more"


def nearest_names(name: str, known: Iterable[str], most: int = 1) -> list[str]:
    """Return the known names that are close to a mistyped one, the closest first."""
    return difflib.get_close_matches(name[:_LONGEST_NAME], list(known), n=most)


def did_you_mean(name: str, known: Iterable[str], most: int = 1) -> str:
    """Return a sentence that offers the nearest names, with a space before it, or else nothing."""
    nearest = nearest_names(name, known, most)
    return f" Did you mean {' or '.join(nearest)}?" if nearest else ""


def first_line(error: BaseException) -> str:
    """Return the first line of an error's message, or the name of its class if it has none."""
    line, _, _ = str(error).strip().partition("\n")
    return line or type(error).__name__


def quoted(value: object) -> str:
    """Return the `repr` of a value, cut short enough to stand in a message."""
    text = repr(value)
    if len(text) <= _LONGEST_QUOTE:
        return text
    return text[: _LONGEST_QUOTE - len(_ELLIPSIS)] + _ELLIPSIS


@contextlib.contextmanager
def writing_to(folder: Path | str) -> Iterator[None]:
    """Turn an OSError in the block into a DataError about this output folder."""
    try:
        yield
    except OSError as error:
        raise cannot_write(folder, error, is_full=error.errno in _DISK_FULL_ERRNOS) from None


def cannot_write(folder: Path | str, error: Exception, is_full: bool) -> DataError:
    """Return the error to raise when a write to an output folder has failed."""
    if is_full:
        return DataError(
            f"the disk that holds {folder} is full. Free some space and run the same command "
            "again: finished shards are kept."
        )
    reason = getattr(error, "strerror", None) or first_line(error)
    return DataError(
        f"cannot write to {folder}: {reason}. Check its permissions, or give another folder to "
        "--out."
    )
