"""These tests run the command `tokenize` on text, and read the token files that it writes."""

import itertools
import struct
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pytest

from tests import files, texts
from tests.files import write_jsonl, write_parquet
from tests.oracles import tiktoken_encoding

MEGATRON_HEADER = struct.Struct("<9sQBQQ")
UINT16_CODE = 8
INT32_CODE = 4
DTYPE_BY_CODE = {UINT16_CODE: "<u2", INT32_CODE: "<i4"}

END_OF_TEXT = 199999  # in o200k_base
NEWLINE = 198


@pytest.fixture
def tokenize(tokmill_cli, tmp_path):
    def tokenize(*more):
        return tokmill_cli("tokenize", tmp_path / "in", "-o", tmp_path / "out", "--json", *more)

    return tokenize


class MegatronDataset(NamedTuple):
    type_code: int
    ids: list[int]
    lengths: tuple[int, ...]  # of each sequence, in ids
    starts: tuple[int, ...]  # of each sequence, in bytes
    boundaries: tuple[int, ...]  # 0, and then the sequences up to the end of each document


def read_megatron(out):
    index = (out / "tokens.idx").read_bytes()
    magic, version, type_code, sequences, boundaries = MEGATRON_HEADER.unpack_from(index)
    assert (magic, version) == (b"MMIDIDX\0\0", 1)
    numbers = struct.unpack(
        f"<{sequences}i{sequences}q{boundaries}q", index[MEGATRON_HEADER.size :]
    )
    return MegatronDataset(
        type_code=type_code,
        ids=np.fromfile(out / "tokens.bin", DTYPE_BY_CODE[type_code]).tolist(),
        lengths=numbers[:sequences],
        starts=numbers[sequences:-boundaries],
        boundaries=numbers[-boundaries:],
    )


def documents_of(dataset):
    """Return the ids of each document, as the index locates them."""
    id_bytes = np.dtype(DTYPE_BY_CODE[dataset.type_code]).itemsize
    sequences = []
    for start, length in zip(dataset.starts, dataset.lengths, strict=True):
        first_id = start // id_bytes
        sequences.append(dataset.ids[first_id : first_id + length])
    return [
        list(itertools.chain.from_iterable(sequences[first:stop]))
        for first, stop in itertools.pairwise(dataset.boundaries)
    ]


def test_megatron_with_an_empty_document(tokenize, tmp_path):
    out = tmp_path / "out"
    write_jsonl(tmp_path / "in/a.jsonl", ["", "red fox", None, "owl"])
    summary = tokenize("-t", "r50k_base", "--format", "megatron", "--eos").summary
    assert read_megatron(out) == MegatronDataset(
        type_code=UINT16_CODE,
        ids=[445, 21831, 50256, 4883, 50256],
        lengths=(3, 2),
        starts=(0, 6),
        boundaries=(0, 0, 1, 2),
    )
    assert summary["totals"] == {"tokens": 5}
    assert files.stored_rows(out).column_names == ["_file", "_row", "_status", "tokens"]


def test_the_type_of_an_id_follows_the_vocabulary_and_the_format(tokenize, tmp_path):
    out = tmp_path / "out"
    write_jsonl(tmp_path / "in/a.jsonl", ["Parquet tokenizer", ""])
    ids = [1586, 18133, 99665]

    assert tokenize("--format", "megatron").summary["dtype"] == "int32"
    dataset = read_megatron(out)
    assert dataset.type_code == INT32_CODE
    assert dataset.ids == ids

    # Each run with --overwrite also removes the token files of the run before.
    assert tokenize("--format", "bin", "--eos", "--overwrite").summary["dtype"] == "uint32"
    assert np.fromfile(out / "tokens.bin", "<u4").tolist() == [*ids, END_OF_TEXT, END_OF_TEXT]
    assert not (out / "tokens.idx").exists()

    assert tokenize("--eos-token", "\n", "--overwrite").summary["totals"] == {"tokens": 5}
    assert files.stored_rows(out)["ids"].to_pylist() == [[*ids, NEWLINE], [NEWLINE]]
    assert not (out / "tokens.bin").exists()

    assert tokenize("-t", "gpt2", "--overwrite").status == 0
    assert files.stored_rows(out)["ids"].type.value_type == pa.uint16()


def test_a_resumed_run_assembles_in_input_order(tokenize, tmp_path, small_shards, monkeypatch):
    monkeypatch.setattr("tokmill.training.token_files._LENGTHS_AT_ONCE", 50)
    out = tmp_path / "out"
    documents = texts.random_texts(1, 500)
    write_parquet(tmp_path / "in/b.parquet", {"text": documents[100:]}, row_group_size=100)
    assert tokenize("--format", "megatron").summary["shards"] == {"computed": 4, "reused": 0}
    write_jsonl(tmp_path / "in/a.jsonl", documents[:100])
    assert tokenize("--format", "megatron").summary["shards"] == {"computed": 1, "reused": 4}
    dataset = read_megatron(out)
    assert documents_of(dataset) == tiktoken_encoding("o200k_base").encode_ordinary_batch(documents)

    # A rerun with nothing new leaves the token files alone.
    written_at = (out / "tokens.bin").stat().st_mtime_ns
    assert tokenize("--format", "megatron").status == 0
    assert (out / "tokens.bin").stat().st_mtime_ns == written_at

    # A missing one is written again, without tokenizing.
    (out / "tokens.idx").unlink()
    assert tokenize("--format", "megatron").summary["shards"]["computed"] == 0
    assert read_megatron(out).ids == dataset.ids


def test_refusals(tokenize, tokmill_cli, tmp_path):
    path = write_jsonl(tmp_path / "in/a.jsonl", ["text"])
    tokmill_cli("tokenize", path).refused(2, "--out")
    tokenize("--eos-token", "two tokens").refused(2, "has no token 'two tokens'")
