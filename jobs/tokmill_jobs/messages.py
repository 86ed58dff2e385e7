"""Lines on stderr."""

import logging
import re

import click

# Control characters, the marks that reorder the text around them, and what XML cannot hold.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(value: object) -> str:
    """Text from the data, spelt so that a terminal shows it and does not obey it."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], str(value))


def say(message: str) -> None:
    click.echo(printable(message), err=True)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


_HANDLER = _Handler()


def show_log() -> None:
    logger = logging.getLogger("tokmill")
    logger.setLevel(logging.INFO)
    logger.addHandler(_HANDLER)
