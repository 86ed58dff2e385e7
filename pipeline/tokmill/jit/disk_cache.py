"""Files that are slow to make and safe to lose: compiled kernels and vocabulary tables.

A file's name holds a hash of all that went into it, so no entry is ever stale, and writers that
race write the same thing. A checksum makes a damaged file a missing one.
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
from tokmill.jit.arrays import line_aligned_zeros

_VARIABLE = "TOKMILL_CACHE_DIR"
_SUFFIX = ".tokmill-cache"
_CHECKSUM_BYTES = 4
_LISTING_BYTES = 1024
_KEEP_SECONDS = 90 * 24 * 3600

_must_write = ContextVar("must_write", default=False)


def source_hash(package: Path) -> str:
    """Changes with any Python file in `package`. It reads them anew."""
    files = sorted(package.rglob("*.py"))
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).hexdigest()


def _generation_on_disk() -> str:
    return source_hash(Path(__file__).parent)[:16]


# This package decides how every entry is made and read, so its source is in every name.
GENERATION = _generation_on_disk()


def folder() -> Path:
    return Path(os.environ.get(_VARIABLE) or platformdirs.user_cache_dir("tokmill"))


def entry(label: str, *ingredients: object) -> Path:
    digest = hashlib.sha256(repr(ingredients).encode()).hexdigest()
    return folder() / f"{label}-{digest[:32]}-{GENERATION}{_SUFFIX}"


def why_unwritable() -> str | None:
    try:
        _make(folder())
        tempfile.TemporaryFile(dir=folder()).close()
    except OSError as error:
        return error.strerror
    return None


def read(path: Path) -> memoryview | None:
    try:
        with path.open("rb") as file:
            stored = line_aligned_zeros(os.fstat(file.fileno()).st_size, np.uint8).data
            file.readinto(stored)
    except OSError:
        return None
    content, checksum = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
    return content if content and checksum == _checksum(content) else None


def write(path: Path, content: bytes) -> None:
    """Store `content` if that is possible: with no cache, tokmill only starts more slowly."""
    try:
        _write(path, content)
    except OSError as error:
        if _must_write.get():
            raise DataError(f"cannot write to {path.parent}: {error.strerror}.") from None


@contextlib.contextmanager
def failing_loudly() -> Iterator[None]:
    """For a caller whose purpose is to fill the cache: a failed write is a DataError."""
    token = _must_write.set(True)
    try:
        yield
    finally:
        _must_write.reset(token)


def write_arrays(path: Path, arrays: dict[str, np.ndarray]) -> None:
    """A line of JSON that lists the flat arrays, then each of them at the start of a cache line."""
    listing = json.dumps([(name, array.dtype.str, array.size) for name, array in arrays.items()])
    sections = [listing.encode().ljust(_LISTING_BYTES), *(a.tobytes() for a in arrays.values())]
    write(path, b"".join(section + bytes(-len(section) % 64) for section in sections))


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    arrays, offset = {}, _LISTING_BYTES
    if stored := read(path):
        for name, dtype, size in json.loads(bytes(stored[:offset])):
            arrays[name] = np.frombuffer(stored, dtype, size, offset)
            offset += arrays[name].nbytes + -arrays[name].nbytes % 64
    return arrays


def _write(path: Path, content: bytes) -> None:
    if _generation_on_disk() != GENERATION:
        return  # after an upgrade in place, `content` may come from modules of both versions
    _make(path.parent)
    with replacing(path) as file:
        file.write(content + _checksum(content))
    _prune(path.parent)


def _make(cache: Path) -> None:
    """One that was named may be meant for other users to read, as in a container's image."""
    cache.mkdir(parents=True, exist_ok=True, mode=0o755 if os.environ.get(_VARIABLE) else 0o700)


@functools.cache
def _prune(cache: Path) -> None:
    """Remove what other versions wrote long ago."""
    oldest_kept = time.time() - _KEEP_SECONDS
    for path in cache.glob(f"*{_SUFFIX}"):
        with contextlib.suppress(OSError):  # another process may have been quicker
            if not path.stem.endswith(GENERATION) and path.stat().st_mtime < oldest_kept:
                path.unlink()


def _checksum(content: bytes | memoryview) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)
