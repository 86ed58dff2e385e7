import struct

import numpy as np
import pyarrow as pa
import pytest

from tests import files, texts
from tests.files import write_jsonl, write_parquet
from tests.oracles import tiktoken_encoding


@pytest.fixture
def tokenize(tokmill_cli, tmp_path):
    return lambda *more: tokmill_cli(
        "tokenize", tmp_path / "in", "-o", tmp_path / "out", "--json", *more
    )


def read_megatron(out):
    index = (out / "tokens.idx").read_bytes()
    magic, version, code, sequences, boundaries = struct.unpack_from("<9sQBQQ", index)
    assert (magic, version) == (b"MMIDIDX\0\0", 1)
    rest = struct.unpack(f"<{sequences}i{sequences}q{boundaries}q", index[34:])
    ids = np.fromfile(out / "tokens.bin", {8: "<u2", 4: "<i4"}[code])
    return code, ids.tolist(), rest[:sequences], rest[sequences:-boundaries], rest[-boundaries:]


def test_megatron_with_an_empty_document(tokenize, tmp_path):
    write_jsonl(tmp_path / "in/a.jsonl", ["", "red fox", None, "owl"])
    summary = tokenize("-t", "r50k_base", "--format", "megatron", "--eos").summary
    ids = [445, 21831, 50256, 4883, 50256]
    assert read_megatron(tmp_path / "out") == (8, ids, (3, 2), (0, 6), (0, 0, 1, 2))
    assert summary["totals"] == {"tokens": 5}
    assert files.stored_rows(tmp_path / "out").column_names == [
        "_file",
        "_row",
        "_status",
        "tokens",
    ]


def test_the_width_follows_the_vocabulary(tokenize, tmp_path):
    write_jsonl(tmp_path / "in/a.jsonl", ["Parquet tokenizer", ""])
    ids, out = [1586, 18133, 99665], tmp_path / "out"
    assert tokenize("--format", "megatron").summary["dtype"] == "int32"
    assert read_megatron(out)[:2] == (4, ids)
    assert tokenize("--format", "bin", "--eos", "--overwrite").summary["dtype"] == "uint32"
    assert np.fromfile(out / "tokens.bin", "<u4").tolist() == [*ids, 199999, 199999]
    assert not (out / "tokens.idx").exists()
    assert tokenize("--eos-token", "\n", "--overwrite").summary["totals"] == {"tokens": 5}
    assert files.stored_rows(out)["ids"].to_pylist() == [[*ids, 198], [198]]
    assert not (out / "tokens.bin").exists()
    assert tokenize("-t", "gpt2", "--overwrite").status == 0
    assert files.stored_rows(out)["ids"].type.value_type == pa.uint16()


def test_a_resumed_run_assembles_in_input_order(tokenize, tmp_path, small_shards, monkeypatch):
    monkeypatch.setattr("tokmill.training.token_files._LENGTHS_AT_ONCE", 50)
    documents, out = texts.random_texts(1, 500), tmp_path / "out"
    write_parquet(tmp_path / "in/b.parquet", {"text": documents[100:]}, row_group_size=100)
    assert tokenize("--format", "megatron").summary["shards"] == {"computed": 4, "reused": 0}
    write_jsonl(tmp_path / "in/a.jsonl", documents[:100])
    assert tokenize("--format", "megatron").summary["shards"] == {"computed": 1, "reused": 4}

    _, ids, lengths, starts, boundaries = read_megatron(out)
    sequences = [ids[start // 4 :][:length] for start, length in zip(starts, lengths, strict=True)]
    read = [sum(sequences[a:b], []) for a, b in zip(boundaries, boundaries[1:])]  # noqa: B905, RUF007, RUF017
    assert read == tiktoken_encoding("o200k_base").encode_ordinary_batch(documents)

    written = (out / "tokens.bin").stat().st_mtime_ns
    assert tokenize("--format", "megatron").status == 0
    assert (out / "tokens.bin").stat().st_mtime_ns == written
    (out / "tokens.idx").unlink()
    assert tokenize("--format", "megatron").summary["shards"]["computed"] == 0
    assert read_megatron(out)[1] == ids


def test_refusals(tokenize, tokmill_cli, tmp_path):
    path = write_jsonl(tmp_path / "in/a.jsonl", ["text"])
    tokmill_cli("tokenize", path).refused(2, "--out")
    tokenize("--eos-token", "two tokens").refused(2, "has no token 'two tokens'")
