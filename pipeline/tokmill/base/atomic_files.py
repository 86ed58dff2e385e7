"""A file is written under another name first, so that a reader never sees half of it."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replacing(path: Path, *, draft: Path | None = None, sync: bool = False) -> Iterator[BinaryIO]:
    """Open a draft, which takes the place of `path` if the block ends without an error.

    The draft is a hidden file beside `path`, unless `draft` names another on the same disk.
    With `sync`, its contents reach the disk before it is renamed.
    """
    if draft is None:
        draft = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        with draft.open("wb") as file:
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
