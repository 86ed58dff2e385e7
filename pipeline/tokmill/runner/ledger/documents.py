"""A JSON document gains rows by being written anew, and has no lines by which to know them."""

import hashlib
import itertools

from tokmill.inputs import contents
from tokmill.inputs.files import InputFile
from tokmill.inputs.formats import jsonl
from tokmill.inputs.formats.json import Json
from tokmill.runner.store.manifest import StoredFile

_SPACES = (b"", b" ", b"\n", b"\r\n")
_ENDS_OF_LISTS = [before + b"]" + after for before, after in itertools.product(_SPACES, repeat=2)]
_LONGEST_END = max(map(len, _ENDS_OF_LISTS))


def is_document(file: InputFile) -> bool:
    if not isinstance(file.format, Json):
        return False
    return jsonl.is_document(contents.read_head(file, jsonl.SNIFFED_BYTES))


def has_all_items_of(file: InputFile, old: StoredFile) -> bool:
    """Say whether the stored contents are the start of this list, with a closing bracket."""
    assert old.contents
    shared_size = max(0, old.contents.size - _LONGEST_END)
    shared = hashlib.sha256()
    rest = b""
    left = shared_size
    for chunk in contents.chunks_of(file):
        shared.update(chunk[:left])
        rest += chunk[left : left + _LONGEST_END]
        left = max(0, left - len(chunk))
        if len(rest) >= _LONGEST_END:
            break
    for end in _ENDS_OF_LISTS:
        whole = shared.copy()
        whole.update(rest[: old.contents.size - shared_size - len(end)] + end)
        if whole.hexdigest() == old.contents.hash:
            return True
    return False
