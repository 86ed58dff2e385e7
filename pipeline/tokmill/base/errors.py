"""Failures that a user can mend. Each message is one line that names the cause."""

import contextlib
import difflib
import errno
from collections.abc import Iterable, Iterator
from pathlib import Path

_LONGEST_NAME = 100  # Comparing names takes quadratic time, so a longer one is cut.


class TokmillError(Exception):
    exit_status: int


class DataError(TokmillError):
    """Bad data, or a run that could not finish. The command exits with 1."""

    exit_status = 1


class UsageError(TokmillError):
    """The options ask for something that cannot be done. The command exits with 2."""

    exit_status = 2


def some_of(names: Iterable[str], most: int = 5) -> str:
    listed = list(names)
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more


def nearest_names(name: str, known: Iterable[str], most: int = 1) -> list[str]:
    """Return the known names that are close to a mistyped one, the closest first."""
    return difflib.get_close_matches(name[:_LONGEST_NAME], list(known), n=most)


def did_you_mean(name: str, known: Iterable[str], most: int = 1) -> str:
    """Return a sentence that offers the nearest names, with a space before it, or else nothing."""
    nearest = nearest_names(name, known, most)
    return f" Did you mean {' or '.join(nearest)}?" if nearest else ""


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def quoted(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


@contextlib.contextmanager
def writing_to(folder: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise cannot_write(folder, error, error.errno in (errno.ENOSPC, errno.EDQUOT)) from None


def cannot_write(folder: Path | str, error: Exception, is_full: bool) -> DataError:
    if is_full:
        return DataError(
            f"the disk that holds {folder} is full. Free some space and run the same command "
            "again: finished shards are kept."
        )
    return DataError(
        f"cannot write to {folder}: {getattr(error, 'strerror', None) or first_line(error)}. "
        "Check its permissions, or give another folder to --out."
    )
