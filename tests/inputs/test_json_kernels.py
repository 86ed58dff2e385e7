"""Each kernel that reads JSON values agrees with its naive twin, and with Python's `json`."""

import itertools
import json
import random

import numpy as np
import pytest

from tests.inputs.json_samples import random_json, random_string, with_one_edit
from tests.naive import json_text as naive
from tokmill.inputs.cells.json_kernels.counts import read_count_lists, read_counts
from tokmill.inputs.cells.json_kernels.keys import find_key, new_keys, place_values
from tokmill.inputs.cells.json_kernels.members import (
    EXTREME,
    INVALID,
    MAX_DEPTH,
    MEMBER_WORDS,
    VALID,
    index_members,
)
from tokmill.inputs.cells.json_kernels.objects import write_objects
from tokmill.inputs.cells.json_kernels.strings import unescape
from tokmill.jit.intrinsics import BLOCK_BYTES

pytestmark = pytest.mark.parametrize("seed", range(3))


class Texts:
    """These texts lie side by side, so a kernel that overruns one would read the next."""

    def __init__(self, texts):
        self.data = b"".join(texts)
        offsets = np.cumsum([0, *map(len, texts)])
        self.starts = offsets[:-1].copy()
        self.ends = offsets[1:].copy()

    def index(self):
        """Return each text's validity, the offsets of its members, and the members."""
        count = len(self.starts)
        stack = np.empty(MAX_DEPTH, np.uint8)
        validity = np.empty(count, np.uint8)
        offsets = np.empty(count + 1, np.int64)
        members = np.empty((len(self.data), MEMBER_WORDS), np.int64)
        index_members(self.data, self.starts, self.ends, stack, validity, offsets, members)
        return validity.tolist(), offsets, members[: offsets[-1]]

    def cut(self, starts, ends):
        return [self.data[start:end] for start, end in zip(starts, ends, strict=True)]


def is_json_to_python(text):
    try:
        # Latin-1 lets every byte over 127 pass, as the kernels do.
        json.loads(text.removeprefix(naive.BOM).decode("latin-1"))
    except ValueError:
        return False
    return True


def without_lone_surrogates(text):
    return "".join("\ufffd" if "\ud800" <= letter <= "\udfff" else letter for letter in text)


def random_documents(rng):
    return [random_json(rng) for _ in range(300)]


def test_index_members(seed):
    rng = random.Random(seed)
    texts = random_documents(rng)
    texts += [with_one_edit(rng, text) for text in texts for _ in range(4)]
    texts += [b"", b" ", naive.BOM, naive.BOM + b" [1] ", b"-NaN", b"-Infinity", b"nul", b"l"]
    texts += [b"[" * depth + b"0" + b"]" * depth for depth in (200, 201)]
    texts += [b"[%s]" % (b"1" * digits) for digits in (1000, 1001)]
    joined = Texts(texts)
    bases = joined.starts.copy()
    validity, offsets, members = joined.index()
    assert set(validity) == {VALID, EXTREME, INVALID}

    for index, text in enumerate(texts):
        expected = naive.checked(text)
        assert (expected is not None) == is_json_to_python(text), text
        found = []
        for key_start, key_end, start, end in members[offsets[index] : offsets[index + 1]]:
            key = (key_start - bases[index], key_end - bases[index]) if key_start else None
            found.append((key, (start - bases[index], end - bases[index])))
        if expected is None:
            assert (validity[index], found) == (INVALID, []), text
        else:
            assert validity[index] == (EXTREME if expected.is_extreme else VALID)
            assert joined.starts[index] - bases[index] == expected.start, text
            assert found == expected.members, text


def test_escapes_at_every_place_in_a_block(seed):
    rng = random.Random(seed)
    pieces = [b"a" * 7, b"n", rb"\n", rb"\"", rb"\\", rb"\t", rb"\u00e9"]
    strings = [b'"%s"' % b"".join(rng.choices(pieces, k=rng.randrange(60))) for _ in range(1000)]
    texts = [*strings, *(with_one_edit(rng, string) for string in strings)]
    texts += [string[: rng.randrange(len(string))] for string in strings]
    validity, _, _ = Texts(texts).index()
    assert [code == VALID for code in validity] == list(map(is_json_to_python, texts))


def test_unescape(seed):
    rng = random.Random(seed)
    strings = [random_string(rng) for _ in range(1000)]
    joined = Texts(strings)
    out = np.empty(len(joined.data) + BLOCK_BYTES, np.uint8)
    offsets = np.empty(len(strings) + 1, np.int64)
    unescape(joined.data, joined.starts + 1, joined.ends - 1, out, offsets)
    found = [out[start:end].tobytes().decode() for start, end in itertools.pairwise(offsets)]
    assert found == [naive.unescape(string[1:-1]) for string in strings]
    assert found == [without_lone_surrogates(json.loads(string)) for string in strings]


@pytest.mark.parametrize("slots", [1, 4, 4096])
def test_new_keys_lists_every_key_in_the_order_of_first_use(seed, slots):
    texts = random_documents(random.Random(seed))
    joined = Texts(texts)
    _, _, members = joined.index()
    starts, ends, numbers = np.empty((3, len(members)), np.int64)
    recent = np.zeros(slots, np.int64)
    count = new_keys(joined.data, members, recent, starts, ends, numbers)
    found = [naive.unescape(key) for key in joined.cut(starts[:count], ends[:count])]

    by_twin = [key for text in texts for key, _ in naive.entries(text)]
    objects = [value for value in map(json.loads, texts) if isinstance(value, dict)]
    by_python = [without_lone_surrogates(key) for value in objects for key in value]
    assert list(dict.fromkeys(found)) == list(dict.fromkeys(by_twin))
    assert list(dict.fromkeys(found)) == list(dict.fromkeys(by_python))
    assert len(found) < len(by_twin)
    assert [found[number] for number in numbers if number >= 0] == by_twin


@pytest.mark.parametrize("key", ["", "a", "é", "absent"])
def test_place_values(seed, key):
    texts = random_documents(random.Random(seed))
    joined = Texts(texts)
    _, offsets, members = joined.index()
    has_key = [
        start and naive.unescape(joined.data[start:end]) == key for start, end, _, _ in members
    ]
    starts, ends = np.zeros((2, len(texts)), np.int64)
    place_values(offsets, members, np.flatnonzero(has_key), starts, ends)
    found = [value or None for value in joined.cut(starts, ends)]
    assert found == [naive.find_key(text, key) for text in texts]


@pytest.mark.parametrize("key", ["", "a", "ab", "é", "😀", "a/b", "absent"])
def test_find_key(seed, key):
    texts = random_documents(random.Random(seed))
    joined = Texts(texts)
    _, offsets, members = joined.index()
    starts, ends = np.zeros((2, len(texts)), np.int64)
    scratch = np.empty(6 * len(key.encode()) + BLOCK_BYTES, np.uint8)
    find_key(joined.data, offsets, members, key.encode(), scratch, starts, ends)
    found = [value or None for value in joined.cut(starts, ends)]
    assert found == [naive.find_key(text, key) for text in texts]
    assert any(found) == (key != "absent")

    for text, value in zip(texts, found, strict=True):
        built = json.loads(text)
        if isinstance(built, dict) and key in built:
            assert repr(json.loads(value)) == repr(built[key])  # NaN is not equal to itself
        else:
            assert value is None


def test_write_objects(seed):
    rng = random.Random(seed)
    keys = [b'"a":', b'"":', b'"%s":' % (b"long" * 20)]
    rows = [[rng.choice([b"", random_json(rng)]) for _ in keys] for _ in range(300)]
    values = Texts(list(itertools.chain.from_iterable(rows)))
    key_offsets = np.cumsum([0, *map(len, keys)])
    expected = naive.write_objects(keys, rows)
    out = np.empty(len(expected) + BLOCK_BYTES, np.uint8)
    size = write_objects(values.data, values.starts, values.ends, b"".join(keys), key_offsets, out)
    assert out[:size].tobytes() == expected


def random_count(rng):
    return b"%d" % rng.randrange(10 ** rng.randint(1, 18))


NOT_COUNTS = [b"-1", b"1.5", b"1e3", b"1" * 19, b"null", b"true", b'"1"', b"[1]", b"[]", b"{}"]


def test_read_counts(seed):
    rng = random.Random(seed)
    texts = [random_count(rng) + rng.choice([b"", b".0", b".00"]) for _ in range(300)]
    texts += [with_one_edit(rng, text) for text in texts]
    texts += [*NOT_COUNTS, b"", b".0", b"007"]
    joined = Texts(texts)
    counts = np.full(len(texts), -1)
    read_counts(joined.data, joined.starts, joined.ends, counts)
    found = [None if count == -1 else count for count in counts.tolist()]
    assert found == [naive.read_count(text) for text in texts]
    for text, count in zip(texts, found, strict=True):
        if count is not None and is_json_to_python(text):
            assert count == json.loads(text, parse_float=lambda text: int(text[:-2]))


def random_list(rng):
    items = [random_count(rng) for _ in range(rng.randrange(5))]
    if rng.random() < 0.2:
        items.insert(rng.randint(0, len(items)), rng.choice(NOT_COUNTS))
    space = rng.choice([b"", b" ", b"\n\t"])
    return b"[" + space + (space + b"," + space).join(items) + space + b"]" + space


def test_read_count_lists(seed):
    rng = random.Random(seed)
    for _ in range(200):
        texts = [random_list(rng), b"", random_list(rng)]  # the empty span is an absent cell
        joined = Texts(texts)
        counts = np.empty(len(joined.data) // 2, np.int64)
        offsets = np.zeros(len(texts) + 1, np.int64)
        are_counts = read_count_lists(joined.data, joined.starts, joined.ends, counts, offsets)
        expected = [naive.read_count_list(text or b"[]") for text in texts]
        assert are_counts == (None not in expected), texts
        if are_counts:
            found = [counts[start:end].tolist() for start, end in itertools.pairwise(offsets)]
            assert found == expected
            assert found == [json.loads(text or b"[]") for text in texts]
