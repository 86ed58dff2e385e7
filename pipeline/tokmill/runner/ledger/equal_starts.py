"""This module finds the files with identified rows whose whole contents another file starts with.

Nearly all files differ in their size or their first bytes, so very few are read further.
"""

import collections
import functools
import itertools
import os
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from tokmill.base.errors import DataError
from tokmill.base.threads import map_in_threads
from tokmill.inputs import contents
from tokmill.inputs.files import InputChanged, InputFile, partitions_of
from tokmill.runner.ledger.identity import Identities
from tokmill.runner.ledger.log_names import LogName

# Files that are alike in so many bytes are compared in the next number, and at last as wholes.
_HEAD_SIZES = (512, 8 << 10, 128 << 10)
_GZIP_OVERHEAD = 1024  # bytes that may stand before the first of the text
_ALL_LOGS = -1  # stands for a size, among files that are compared whatever theirs is

_Pair = tuple[InputFile, InputFile]
_Partitions = frozenset[tuple[str, str | None]]


class EqualStarts:
    """A file's *signature* is some bytes that start as another's do if its contents do.

    So once the signatures are sorted, a copy stands just before a file that has all its rows.
    """

    def __init__(
        self, identities: Identities, counted: Collection[str], threads: int | None
    ) -> None:
        """Of equal files, one whose location is in `counted` stays the original."""
        self._identities = identities
        self._counted = counted
        self._threads = threads

    def copies_among(self, files: Sequence[InputFile], *, reads_all_heads: bool) -> Iterator[_Pair]:
        """Yield each copy with its original.

        The head of a remote file costs a request. Without `reads_all_heads`, it is read only if
        another file has the same size.
        """
        by_size = collections.defaultdict(list)
        for file in files:
            if file.size and not file.format.holds_arrays:
                is_any_size = file.format.can_grow and (file.is_local or reads_all_heads)
                by_size[_ALL_LOGS if is_any_size else file.size].append(file)
        for alike in by_size.values():
            if len(alike) > 1:
                yield from self._by_heads(alike, _HEAD_SIZES)

    def _by_heads(self, files: Sequence[InputFile], sizes: Sequence[int]) -> Iterator[_Pair]:
        size, *larger_sizes = sizes
        is_quick = all(file.is_local and file.compression in (None, "gzip") for file in files)
        threads = 1 if is_quick else self._threads
        heads = map_in_threads(functools.partial(_head_of, size=size), files, threads)
        signed = [(head, file) for head, file in zip(heads, files, strict=True) if head]
        yield from self._by_signatures(signed, whole_below=size)

        by_head = collections.defaultdict(list)
        for head, file in signed:
            if len(head) == size:
                by_head[head].append(file)
        for alike in by_head.values():
            if len(alike) > 1 and larger_sizes:
                yield from self._by_heads(alike, larger_sizes)
            elif len(alike) > 1 and self._identities.in_first_rows(alike[0]):
                yield from self._by_hashes(alike)

    def _by_hashes(self, files: Sequence[InputFile]) -> Iterator[_Pair]:
        """Sign each file with its hashes at the sizes of all."""
        found = map_in_threads(contents.prefixes, files, self._threads)
        wholes = {file.location: whole for file, (whole,) in zip(files, found, strict=True)}
        sizes = np.unique([whole.size for whole in wholes.values()])

        def signature_of(file: InputFile) -> bytes:
            whole = wholes[file.location]
            smaller = sizes[sizes < whole.size]
            at_sizes = contents.prefixes(file, smaller) if len(smaller) else [whole]
            return "".join(prefix.hash for prefix in at_sizes).encode()

        signatures = map_in_threads(signature_of, files, self._threads)
        yield from self._by_signatures(list(zip(signatures, files, strict=True)), whole_below=None)

    def _by_signatures(
        self, signed: Sequence[tuple[bytes, InputFile]], whole_below: int | None
    ) -> Iterator[_Pair]:
        """Only a signature that is shorter than `whole_below` stands for all of its file."""
        by_signature = collections.defaultdict(list)
        for signature, file in signed:
            by_signature[signature].append(file)
        signatures = sorted(by_signature)
        for index, signature in enumerate(signatures):
            if whole_below and len(signature) >= whole_below:
                continue
            equal = by_signature[signature]
            longer = _files_that_extend(signatures, index, by_signature)
            if len(equal) + len(longer) > 1 and self._identities.in_first_rows(equal[0]):
                yield from _pairs(sorted(equal, key=self._rank), longer)

    def _rank(self, file: InputFile) -> tuple[object, ...]:
        """Of equal files, the one that sorts first is the original."""
        return (
            -len(partitions_of(file.location)),
            file.location not in self._counted,
            bool(file.compression),
            LogName.of(file.location).age,
            file.location.count("/"),
            len(file.location),
            file.location,
        )


def _files_that_extend(
    signatures: Sequence[bytes], index: int, by_signature: Mapping[bytes, list[InputFile]]
) -> list[InputFile]:
    """Return the files whose signatures start with the one at this index, and are longer."""
    following = (signatures[later] for later in range(index + 1, len(signatures)))
    longer = itertools.takewhile(lambda other: other.startswith(signatures[index]), following)
    return [file for signature in longer for file in by_signature[signature]]


def _pairs(equal: Sequence[InputFile], longer: Sequence[InputFile]) -> Iterator[_Pair]:
    """Pair each of the equal files with a longer or an earlier one that has its partitions.

    A partition is a column of its rows, so equal files under `model=a` and `model=b` both count.
    """
    originals: dict[_Partitions, InputFile] = {}
    for file in longer:
        for partitions in _leading_partitions(file):
            originals[partitions] = file
    for file in equal:
        all_partitions = _leading_partitions(file)
        if original := originals.get(all_partitions[-1]):
            yield file, original
            continue
        for partitions in all_partitions:
            originals.setdefault(partitions, file)


def _leading_partitions(file: InputFile) -> list[_Partitions]:
    """Return the partitions of each folder down to the file's own. A copy may lie in any."""
    items = list(partitions_of(file.location).items())
    return [frozenset(items[:count]) for count in range(len(items) + 1)]


def _head_of(file: InputFile, size: int) -> bytes:
    """Return a file's first bytes, or none if it cannot be read, which computing it reports."""
    try:
        head = _quick_head(file, size)
        may_have_hole = head and file.format.can_grow and b"\0" in head
        return head if head and not may_have_hole else contents.read_head(file, size)
    except InputChanged:
        raise
    except DataError:
        return b""


def _quick_head(file: InputFile, size: int) -> bytes | None:
    """Read the head of a usual file in a few microseconds, or return None."""
    if file.head is not None:  # A ledger has pinned it, so any more must be read with that check.
        return file.head[:size] if len(file.head) >= min(size, file.size) else None
    if not file.is_local or file.compression not in (None, "gzip"):
        return None
    wanted = min(size + _GZIP_OVERHEAD if file.compression else size, file.size)
    try:
        descriptor = os.open(file.path, os.O_RDONLY)
        try:
            data = os.read(descriptor, wanted)
        finally:
            os.close(descriptor)
        if not file.compression:
            return data if len(data) == wanted else None
        decompressor = zlib.decompressobj(wbits=zlib.MAX_WBITS | 16)
        head = decompressor.decompress(data, size)
    except (OSError, zlib.error):
        return None
    has_ended = decompressor.eof and not decompressor.unused_data and wanted == file.size
    return head if len(head) == size or has_ended else None
