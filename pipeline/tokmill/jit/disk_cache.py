"""This cache keeps files that are slow to make and safe to lose: machine code and tables.

An entry's name holds a hash of all that went into it. So no entry is ever stale, and writers that
race write the same thing. An entry ends with a checksum, and a damaged one counts as missing.
"""

import contextlib
import functools
import hashlib
import json
import os
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

import numpy as np
import platformdirs

from tokmill.base.atomic_files import replacing
from tokmill.base.errors import DataError
from tokmill.jit.arrays import bytes_to_next_line, line_aligned_zeros

_FOLDER_VARIABLE = "TOKMILL_CACHE_DIR"
_SUFFIX = ".tokmill-cache"
_CHECKSUM_BYTES = 4
_ARRAYS_HEADER_BYTES = 1024
_KEEP_SECONDS = 90 * 24 * 3600  # for the entries of other generations

_must_write = ContextVar("must_write", default=False)


def source_hash(package: Path) -> str:
    """Return a hash of all the Python files in `package`, as they are on disk now."""
    sources = [file.read_bytes() for file in sorted(package.rglob("*.py"))]
    return hashlib.sha256(b"\0".join(sources)).hexdigest()


def _generation_on_disk() -> str:
    return source_hash(Path(__file__).parent)[:16]


# This package decides how every entry is made and read, so a hash of its source is in every name.
GENERATION = _generation_on_disk()


def folder() -> Path:
    return Path(os.environ.get(_FOLDER_VARIABLE) or platformdirs.user_cache_dir("tokmill"))


def entry(label: str, *ingredients: object) -> Path:
    """Return the path of the entry that is made from these ingredients, going by their `repr`."""
    digest = hashlib.sha256(repr(ingredients).encode()).hexdigest()
    return folder() / f"{label}-{digest[:32]}-{GENERATION}{_SUFFIX}"


def why_unwritable() -> str | None:
    """Return the system's reason why the cache cannot be written, or None if it can."""
    try:
        _make_folder(folder())
        tempfile.TemporaryFile(dir=folder()).close()
    except OSError as error:
        return error.strerror
    return None


def read(path: Path) -> memoryview | None:
    """Return an entry's content, which starts on a cache line, or None if it is not intact."""
    try:
        with path.open("rb") as file:
            file_size = os.fstat(file.fileno()).st_size
            stored = line_aligned_zeros(file_size, np.uint8).data
            file.readinto(stored)
    except OSError:
        return None
    content = stored[:-_CHECKSUM_BYTES]
    checksum = stored[-_CHECKSUM_BYTES:]
    if not content or checksum != _checksum(content):
        return None
    return content


def write(path: Path, content: bytes) -> None:
    """Store `content` if that is possible. With no cache, tokmill only starts more slowly."""
    if _generation_on_disk() != GENERATION:
        # tokmill was upgraded under this process, so `content` may come from both versions' code.
        return
    try:
        _make_folder(path.parent)
        with replacing(path) as file:
            file.write(content + _checksum(content))
        _remove_old_entries(path.parent)
    except OSError as error:
        if _must_write.get():
            raise DataError(
                f"cannot write to {path.parent}: {error.strerror}. Set {_FOLDER_VARIABLE} to a "
                "folder that can be written."
            ) from None


@contextlib.contextmanager
def failing_loudly() -> Iterator[None]:
    """Make a failed write raise DataError, for a caller whose purpose is to fill the cache."""
    token = _must_write.set(True)
    try:
        yield
    finally:
        _must_write.reset(token)


def write_arrays(path: Path, arrays: dict[str, np.ndarray]) -> None:
    """Store flat arrays: a JSON header that lists them, then each at the start of a cache line."""
    listing = [(name, array.dtype.str, array.size) for name, array in arrays.items()]
    header = json.dumps(listing).encode().ljust(_ARRAYS_HEADER_BYTES)
    sections = [header]
    for array in arrays.values():
        padding = bytes(bytes_to_next_line(array.nbytes))
        sections += [array.tobytes(), padding]
    write(path, b"".join(sections))


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Return what `write_arrays` stored, or an empty dict if the entry is missing or damaged."""
    content = read(path)
    if content is None:
        return {}
    listing = json.loads(bytes(content[:_ARRAYS_HEADER_BYTES]))
    arrays = {}
    offset = _ARRAYS_HEADER_BYTES
    for name, dtype, size in listing:
        array = np.frombuffer(content, dtype, size, offset)
        arrays[name] = array
        offset += array.nbytes + bytes_to_next_line(array.nbytes)
    return arrays


def _make_folder(cache: Path) -> None:
    # A folder that the user named may be meant for others to read, as in a container's image.
    mode = 0o755 if os.environ.get(_FOLDER_VARIABLE) else 0o700
    cache.mkdir(parents=True, exist_ok=True, mode=mode)


@functools.cache  # so that a process looks through a folder only once
def _remove_old_entries(cache: Path) -> None:
    """Remove what other versions wrote long ago."""
    oldest_kept = time.time() - _KEEP_SECONDS
    for path in cache.glob(f"*{_SUFFIX}"):
        with contextlib.suppress(OSError):  # another process may have been quicker
            if not path.stem.endswith(GENERATION) and path.stat().st_mtime < oldest_kept:
                path.unlink()


def _checksum(content: bytes | memoryview) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)
