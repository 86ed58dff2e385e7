"""What goes to stdout and stderr. Either may be closed, and then the jobs still run."""

import contextlib
import logging
import os
import re
import sys
from collections.abc import Iterable
from typing import TextIO

# Control characters, the marks that reorder the text around them, and what XML cannot hold.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(value: object) -> str:
    """Text from the data, spelt so that a terminal shows it and does not obey it."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], str(value))


def say(message: str) -> None:
    _write(sys.stderr, [printable(message) + "\n"])


def print_out(chunks: Iterable[str | bytes]) -> bool:
    """False if stdout failed. That its reader has left, as `head` does, is no failure."""
    error = _write(sys.stdout, chunks)
    if is_lost := error is not None and not isinstance(error, BrokenPipeError):
        say(f"Error: cannot write the summary to stdout: {error and error.strerror}.")
    return not is_lost


def _write(stream: TextIO | None, chunks: Iterable[str | bytes]) -> OSError | None:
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
        # Else Python would try to flush it again at exit, and change the status.
        with contextlib.suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return error
    return None


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


_HANDLER = _Handler()


def show_log() -> None:
    logger = logging.getLogger("tokmill")
    logger.setLevel(logging.INFO)
    logger.addHandler(_HANDLER)
