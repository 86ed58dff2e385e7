"""Files of arrays are read as rows, and damaged ones are refused."""

import dataclasses
import json
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from pyarrow import fs
from safetensors.numpy import save_file

from tests.naive import kld as naive_kld
from tokmill.base.errors import DataError, TokmillError
from tokmill.inputs.cutting import dumps
from tokmill.inputs.finding.search import FileSearch, find_files
from tokmill.inputs.format import all_formats
from tokmill.inputs.reading import Reading

FORMATS = all_formats("logits")
LOGITS = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def listed(path):
    return find_files([str(path)], FileSearch(FORMATS))[0]


def batches(file, *names):
    for shard in file.format.layout(file, one_shard=False).shards:
        yield from (block.decode() for block in Reading(file, shard, names))


def read(path, name="logits"):
    names = {"logits", name}
    return [row for batch in batches(listed(path), *names) for row in batch.values(name)]


def save_logits(path):
    if path.suffix == ".npy":
        np.save(path, LOGITS)
    else:
        save_file({"logits": LOGITS}, path)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ">f4"])
@pytest.mark.parametrize("shape", [(24,), (6, 4), (2, 3, 4), (24, 1)])
@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_rows_are_all_axes_but_the_last(tmp_path, dtype, shape, version):
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array(file, LOGITS.astype(dtype).reshape(shape), version)
    assert read(tmp_path / "a.npy") == LOGITS.reshape(-1, shape[-1]).tolist()


def test_bfloat16_is_read_as_its_bits(tmp_path):
    values = np.array([[1, -2]], ml_dtypes.bfloat16)
    np.save(tmp_path / "a.npy", values)
    save_file({"logits": values}, tmp_path / "a.safetensors")
    assert read(tmp_path / "a.npy") == read(tmp_path / "a.safetensors") == [[0x3F80, 0xC000]]


@pytest.mark.parametrize("shape", [(2, 3), (6,), (2, 3, 1), (1, 6)])
def test_tensors_that_line_up_are_columns(tmp_path, shape):
    path = tmp_path / "a.safetensors"
    ids = np.arange(6).reshape(shape)
    tensors = {"logits": LOGITS, "ids": ids, "odd": ids % 2 == 1, "unrelated": np.zeros(5)}
    save_file(tensors | {"draft": LOGITS.astype("f2").reshape(6, 4)}, path, {"made": "up"})
    assert read(path, "ids") == [0, 1, 2, 3, 4, 5]
    assert read(path, "odd") == [False, True] * 3
    assert read(path, "draft") == read(path) == LOGITS.reshape(6, 4).tolist()


@pytest.mark.parametrize("shape", [(3, 2), (7,), (2, 4), ()])
def test_tensors_that_do_not_line_up_are_refused(tmp_path, shape):
    save_file({"logits": LOGITS, "ids": np.zeros(shape, int)}, tmp_path / "a.safetensors")
    with pytest.raises(DataError, match=r"ids has shape .* their shape is \(2, 3\)"):
        read(tmp_path / "a.safetensors", "ids")


@pytest.mark.parametrize("is_mapped", [True, False])
def test_shards_and_batches_are_sized_in_bytes(tmp_path, monkeypatch, is_mapped):
    monkeypatch.setattr(dumps, "SHARD_BYTES", 20 << 20)
    logits = np.arange(30, dtype=np.float32)[:, None].repeat(1 << 18, axis=1)
    np.save(tmp_path / "a.npy", logits)
    file = listed(tmp_path / "a.npy")
    if not is_mapped:  # any file system but the local one is read as a remote one is
        file = dataclasses.replace(
            file, filesystem=fs.SubTreeFileSystem("/", file.filesystem), stamp=""
        )
    seen = list(batches(file, "logits"))
    assert [batch.rows[0] for batch in seen] == [0, 8, 16, 19, 27]
    assert [len(batch) for batch in seen] == [8, 8, 3, 8, 3]
    values = np.concatenate([batch.column("logits").flatten() for batch in seen])
    np.testing.assert_array_equal(values, logits.ravel())


@pytest.mark.parametrize("shape", [(0, 4), (0,), (3, 0)])
def test_a_dump_with_no_logits_has_one_empty_batch(tmp_path, shape):
    np.save(tmp_path / "a.npy", np.zeros(shape))
    assert list(map(len, batches(listed(tmp_path / "a.npy"), "logits"))) == [0]


@pytest.mark.parametrize("name", ["a.npy", "a.safetensors"])
def test_a_file_of_any_other_length_is_corrupt(tmp_path, name):
    path = tmp_path / name
    save_logits(path)
    whole = path.read_bytes()
    cut_short = [whole[:size] for size in range(len(whole))]
    for damaged in [*cut_short, whole + whole]:
        path.write_bytes(damaged)
        with pytest.raises(DataError, match=f"{name}: cannot be read, or is corrupt"):
            read(path)


@pytest.mark.parametrize("name", ["a.npy", "a.safetensors"])
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_header_is_refused_or_does_no_harm(tmp_path, name):
    path = tmp_path / name
    save_logits(path)
    whole = path.read_bytes()
    refusals = 0
    for at in range(70):
        for byte in b"\0\xff'(9b-":
            path.write_bytes(whole[:at] + bytes([byte]) + whole[at + 1 :])
            try:
                rows = read(path)
            except TokmillError:
                refusals += 1
            else:
                assert rows in ([], LOGITS.reshape(6, 4).tolist())
    assert refusals > 400


def entry(dtype="F32", shape=(1, 2), start=0, stop=8):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, stop]}


@pytest.mark.parametrize(
    ("header", "words"),
    [
        ([], "Expected `object`"),
        ({"logits": entry(shape=(1, 3))}, "does not match its shape"),
        ({"logits": entry(shape=(-1, -2))}, ">= 0"),
        ({"logits": entry(), "same": entry()}, "does not start where"),
        ({"logits": entry("F8_E4M3", (1, 8))}, "logits is F8_E4M3"),
        ({"__metadata__": {"long": " " * (16 << 20)}}, "over the limit of 16 MiB"),
    ],
)
def test_bad_safetensors_headers(tmp_path, header, words):
    text = json.dumps(header).encode()
    (tmp_path / "a.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + bytes(8))
    with pytest.raises(DataError, match=words):
        read(tmp_path / "a.safetensors")


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (np.array([[1.0], [1.0, 2.0]], object), "holds object, not plain numbers"),
        (LOGITS.T, "Fortran order.*ascontiguousarray"),
    ],
)
def test_arrays_that_cannot_be_mapped(tmp_path, array, words):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(DataError, match=words):
        read(tmp_path / "a.npy")


@pytest.mark.parametrize("vocabulary", [1, 2, 7, 64, 101])
def test_the_records_of_a_kld_file_expand_as_its_twin_says(tmp_path, vocabulary):
    rng = np.random.default_rng(vocabulary)
    logits = rng.normal(0, 5, (3, 7, vocabulary))
    naive_kld.write(tmp_path / "a.kld", logits, rng.integers(vocabulary, size=(3, 7)))
    positions = naive_kld.scored_positions(7)
    expected = [naive_kld.stored_logprobs(chunk[at]) for chunk in logits for at in positions]
    np.testing.assert_allclose(read(tmp_path / "a.kld"), expected, rtol=0, atol=1e-5)


def test_a_compressed_dump_is_refused(tmp_path):
    (tmp_path / "a.npy.gz").write_bytes(b"")
    with pytest.raises(TokmillError, match=r"a \.npy file cannot be read while it is compressed"):
        read(tmp_path / "a.npy.gz")


def test_a_row_past_the_limit_is_refused(tmp_path):
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.float32, (33 << 20,))
    with pytest.raises(DataError, match="over the limit of 128 MiB"):
        read(tmp_path / "a.npy")


def test_a_file_that_shrinks_before_a_batch_is_mapped(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((9, 1 << 18), np.float32))
    reading = batches(listed(tmp_path / "a.npy"), "logits")
    next(reading)
    np.save(tmp_path / "a.npy", LOGITS)
    with pytest.raises(DataError, match="cannot be read"):
        next(reading)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_mapped_pages_are_given_back(tmp_path):
    np.lib.format.open_memmap(tmp_path / "big.npy", "w+", np.float32, (400, 1 << 18))
    maps_at_each_batch = [
        Path("/proc/self/maps").read_text().count("big.npy")
        for _ in batches(listed(tmp_path / "big.npy"), "logits")
    ]
    assert maps_at_each_batch == [1] * 50
