"""Files that are slow to make and safe to lose: compiled kernels and vocabulary tables.

A file's name holds a hash of all that went into it, so no entry is ever stale, and writers that
race write the same thing. A checksum makes a damaged file a missing one.
"""

import contextlib
import hashlib
import json
import os
import time
import uuid
import zlib
from pathlib import Path

import numpy as np
import platformdirs

from tokmill.jit.arrays import line_aligned_zeros

_SUFFIX = ".tokmill-cache"
_CHECKSUM_BYTES = 4
_LISTING_BYTES = 1024
_KEEP_SECONDS = 90 * 24 * 3600


def entry(label: str, *ingredients: object) -> Path:
    folder = os.environ.get("TOKMILL_CACHE_DIR") or platformdirs.user_cache_dir("tokmill")
    digest = hashlib.sha256(repr(ingredients).encode()).hexdigest()
    return Path(folder, f"{label}-{digest[:32]}{_SUFFIX}")


def source_hash(folder: Path) -> str:
    """Changes with any Python file in `folder`, and with this package. It reads them anew."""
    files = sorted({*folder.rglob("*.py"), *Path(__file__).parent.glob("*.py")})
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).hexdigest()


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
    temporary = path.with_name(f"{uuid.uuid4().hex}{_SUFFIX}")
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        try:
            temporary.write_bytes(content + _checksum(content))
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
        for other in path.parent.glob(f"*{_SUFFIX}"):
            if other.stat().st_mtime < time.time() - _KEEP_SECONDS:
                other.unlink()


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


def _checksum(content: bytes | memoryview) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)
