"""This module writes to stdout and stderr. Either may be closed, and then the jobs still run."""

import contextlib
import logging
import os
import re
import sys
from collections.abc import Iterable
from typing import TextIO

# This matches control characters, the marks that reorder text, and what XML cannot hold.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")

_failed_streams: list[TextIO] = []


def printable(value: object) -> str:
    """Escape text from the data, so that a terminal shows it and does not obey it."""
    return _UNSAFE.sub(lambda match: ascii(match[0]).strip("'"), str(value))


def say(message: str) -> None:
    """Write one line to stderr."""
    if _write(sys.stderr, [printable(message) + "\n"]):
        _failed_streams.append(sys.stderr)


def has_stderr_failed() -> bool:
    """Say whether a line was lost. If so, all later ones were too."""
    return sys.stderr in _failed_streams


def print_out(chunks: Iterable[str | bytes]) -> bool:
    """Write to stdout, and return whether that worked."""
    error = _write(sys.stdout, chunks)
    # It is no failure if the reader has left, as `head` does.
    if error is None or isinstance(error, BrokenPipeError):
        return True
    say(f"Error: cannot write the summary to stdout: {error.strerror}.")
    return False


def _write(stream: TextIO | None, chunks: Iterable[str | bytes]) -> OSError | None:
    """Write and flush each chunk. Return the error that stopped it, if any."""
    if not stream:
        return None
    try:
        for chunk in chunks:
            if isinstance(chunk, str):
                stream.write(chunk)
            else:
                stream.buffer.write(chunk)
            stream.flush()
    except OSError as error:
        # Point the stream at the null device. Otherwise Python would try to flush it again at
        # exit, and change the status.
        with contextlib.suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return error
    return None


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


_HANDLER = _StderrHandler()  # there is one, so that a second `show_log` adds none


def show_log() -> None:
    """Send the library's notices and warnings to stderr."""
    logger = logging.getLogger("tokmill")
    logger.setLevel(logging.INFO)
    logger.addHandler(_HANDLER)
