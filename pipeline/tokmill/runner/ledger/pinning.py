"""This module makes sure that a listing of live logs is true of one moment."""

import dataclasses
from collections.abc import Callable, Sequence

from tokmill.inputs.files import InputFile
from tokmill.inputs.open_file import open_file


def pinned(
    files: Sequence[InputFile], list_again: Callable[[], list[InputFile]]
) -> list[InputFile]:
    """Return each log with its first bytes, which every later reading checks.

    Listing a folder takes time, and lines can move meanwhile. They have not if a second listing
    has all that the first had, and still holds after it. Otherwise this raises `InputChanged`.
    """
    if not all(file.is_local for file in files):
        return list(files)
    first_listing = [_with_head(file) for file in files]
    second_listing = {file.location: _with_head(file) for file in list_again()}
    for before in first_listing:
        after = second_listing.get(before.location)
        if not (after and _is_same_log(before, after)):
            raise before.changed()
    return [_with_head(file) for file in second_listing.values()]


def _with_head(file: InputFile) -> InputFile:
    """Read a file's first bytes. This raises if it is no longer what was listed."""
    with open_file(file) as opened:
        return dataclasses.replace(file, head=opened.head)


def _is_same_log(before: InputFile, after: InputFile) -> bool:
    return after.inode == before.inode and (after.head or b"").startswith(before.head or b"")
