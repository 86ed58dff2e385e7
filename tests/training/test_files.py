"""These tests tokenize plain text: special tokens, lengths, splits, the shuffle and shards."""

import hashlib
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokmill
from tests import texts
from tests.files import write_jsonl, write_parquet
from tests.oracles import tiktoken_encoding
from tests.tasks.test_tokenize import read_megatron
from tests.training.models import write_model
from tokmill.training import shuffle, sorting, splits

DOCUMENTS = [f"Document {n}. " + "word " * (n % 17) for n in range(600)]
START_OF_TEXT = 199998  # in o200k_harmony
END_OF_TEXT = 199999  # in o200k_base too


def table(*documents):
    return pa.table({"text": documents})


def ids_of(*documents, **options):
    return tokmill.tokenize(table(*documents), **options).rows["ids"].to_pylist()


def written(out):
    """Return the content of each token file, by name."""
    suffixes = (".bin", ".idx", ".parquet")
    return {path.name: path.read_bytes() for path in out.iterdir() if path.suffix in suffixes}


def documents_in(*paths):
    """Decode the documents of these Parquet token files, in the order of the files' names."""
    oracle = tiktoken_encoding("o200k_base")
    documents = []
    for path in sorted(paths):
        documents += map(oracle.decode, pq.read_table(path)["ids"].to_pylist())
    return documents


def test_real_special_tokens(open_tokenizers):
    qwen = open_tokenizers / "qwen3"
    rendered = "<|im_start|>user\nhi<|im_end|>\n"
    parsed = ids_of(rendered, tokenizer=qwen, special_tokens="parse")
    assert parsed == [[151644, 872, 198, 6023, 151645, 198]]
    ids_by_model = {"llama3_1": [128000, 1171, 39935], "gemma3": [2, 1192, 37423]}
    for name, ids in ids_by_model.items():
        assert ids_of("red fox", tokenizer=open_tokenizers / name, bos=True) == [ids]
    with pytest.raises(tokmill.UsageError, match="does not name its start token"):
        ids_of("red fox", tokenizer=qwen, bos=True)


@pytest.mark.parametrize("job", ["count", "tokenize"])
def test_warnings_come_again_on_a_rerun(job, tokmill_cli, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", ["<s>Nile", "a</s>", "Nile", None, "<s"])
    model = write_model(tmp_path / "model")
    arguments = [job, path, "-t", model, "-o", tmp_path / "out", "--json"]
    for _ in range(2):
        ran = tokmill_cli(*arguments)
        assert ran.summary["notes"] == {"special_tokens_as_text": 2}
        assert "--special-tokens parse" in ran.stderr
    tokmill_cli(*arguments, "--bos").refused(2, "--overwrite")
    ran = tokmill_cli(*arguments, "--bos", "--special-tokens=parse", "--overwrite")
    assert ran.summary["notes"] == {"doubled_bos": 1}
    assert "Leave --bos out" in ran.stderr


@pytest.mark.parametrize("parses", [False, True])
@pytest.mark.parametrize(("bos", "eos"), [(False, False), (True, False), (True, True)])
def test_count_gives_what_tokenize_writes(parses, bos, eos):
    documents = ["a<|end|>b", "", None, "red fox"]
    oracle = tiktoken_encoding("o200k_harmony")
    options = {"tokenizer": "o200k_harmony", "bos": bos, "eos": eos}
    options["special_tokens"] = "parse" if parses else "text"
    rules = {"allowed_special": "all"} if parses else {"disallowed_special": ()}
    before = [START_OF_TEXT] if bos else []
    after = [END_OF_TEXT] if eos else []
    expected = [
        None if text is None else before + oracle.encode(text, **rules) + after
        for text in documents
    ]
    assert ids_of(*documents, **options) == expected
    counted = tokmill.count(table(*documents), **options).rows["tokens"].to_pylist()
    assert counted == [None if ids is None else len(ids) for ids in expected]


def test_a_row_of_several_columns_gets_one_end_token():
    both = pa.table({"a": ["red"], "b": ["fox"]})
    assert tokmill.count(both, column=["a", "b"], eos=True).summary["totals"]["tokens"] == 3


def test_the_end_token_is_read_or_refused(tmp_path):
    folder = write_model(tmp_path / "model")
    (folder / "tokenizer_config.json").unlink()
    with pytest.raises(tokmill.UsageError, match="Name one with --eos-token"):
        ids_of("", tokenizer=folder, eos=True)
    (folder / "special_tokens_map.json").write_text(json.dumps({"eos_token": {"content": "<pad>"}}))
    assert ids_of("", tokenizer=folder, eos=True) == [[4]]


def test_megatron_gives_an_empty_document_its_start_token(tmp_path):
    model = write_model(tmp_path / "model")
    out = tmp_path / "out"
    tokmill.tokenize(table(""), tokenizer=model, format="megatron", bos=True, eos=True, out=out)
    dataset = read_megatron(out)
    assert dataset.ids == [0, 1]
    assert dataset.lengths == (2,)


def test_dropping_and_truncating(tmp_path):
    documents = ["red", "red fox", "red fox ran"]
    whole = ids_of(*documents)
    options = {"max_tokens": 3, "eos": True}
    cut = ids_of(*documents, overflow="truncate", **options)
    assert cut == [[*ids[:2], END_OF_TEXT] for ids in whole]

    # By default, a document that is too long is dropped.
    result = tokmill.tokenize(table(*documents), format="megatron", out=tmp_path / "o", **options)
    totals = {"tokens": 5, "dropped_rows": 1, "truncated_rows": 0, "dropped_tokens": 4}
    assert result.summary["totals"] == totals
    assert read_megatron(tmp_path / "o").ids == [*cut[0], *cut[1]]
    with pytest.raises(tokmill.UsageError, match=r"no room for text.* Give at least 2"):
        ids_of("red", max_tokens=1, eos=True)


@pytest.mark.parametrize("special_tokens", ["text", "parse"])
def test_pieces_fit_and_make_up_their_document(special_tokens):
    documents = [*texts.random_texts(3, 80), None, "", "ab<|endoftext|>" * 30]
    options = {"max_tokens": 9, "overflow": "split", "eos": True, "special_tokens": special_tokens}
    result = tokmill.tokenize(table(*documents), **options)

    oracle = tiktoken_encoding("o200k_base")
    joined = [""] * len(documents)
    for piece in result.rows.to_pylist():
        ids = piece["ids"]
        row = piece["_row"]
        if not ids:
            continue
        assert len(ids) <= 9
        assert ids[-1] == END_OF_TEXT
        assert piece["start"] == len(joined[row])
        joined[row] += oracle.decode(ids[:-1], errors="strict")
        if special_tokens == "parse" and row == len(documents) - 1:
            # No cut falls inside a special token, which would leave its parts as plain text.
            assert "|" not in oracle.decode([id_ for id_ in ids if id_ != END_OF_TEXT])
    assert joined == [text or "" for text in documents]
    assert result.summary["totals"]["split_rows"] > 10
    assert result.summary["totals"]["dropped_tokens"] == 0


def test_a_document_s_contents_alone_decide_its_side(tmp_path):
    out = tmp_path / "out"
    write_jsonl(tmp_path / "in/b.jsonl", DOCUMENTS[:400])
    write_jsonl(tmp_path / "in/a.jsonl", DOCUMENTS[300:])
    summary = tokmill.tokenize(tmp_path / "in", validation="10%", out=out).summary

    validation = []
    train = []
    for document in DOCUMENTS[300:] + DOCUMENTS[:400]:
        hashed = int(hashlib.sha256(document.encode()).hexdigest(), 16)
        if hashed < 2**256 // 10:
            validation.append(document)
        else:
            train.append(document)
    assert documents_in(out / "val.parquet") == validation
    assert documents_in(out / "train.parquet") == train
    assert 40 < len(validation) == summary["totals"]["validation_rows"] < 100


@pytest.mark.parametrize("layout", ["parquet", "megatron", "bin"])
def test_the_same_bytes_however_the_run_goes(layout, tmp_path, monkeypatch, request):
    options = {"format": layout, "shuffle": True, "validation": 0.2, "shard_tokens": 2000}
    write_parquet(tmp_path / "in/b.parquet", {"text": DOCUMENTS[200:]}, row_group_size=100)
    tokmill.tokenize(tmp_path / "in", out=tmp_path / "grown", workers=1, **options)
    write_jsonl(tmp_path / "in/a.jsonl", DOCUMENTS[:200])
    with monkeypatch.context() as patch:  # This run fails after its first token file.
        patch.setattr("tokmill.tasks.tokenize.files.VALIDATION", None)
        with pytest.raises(TypeError):
            tokmill.tokenize(tmp_path / "in", out=tmp_path / "grown", **options)
    again = tokmill.tokenize(tmp_path / "in", out=tmp_path / "grown", **options).summary
    assert again["shards"]["computed"] == 0

    request.getfixturevalue("small_shards")
    monkeypatch.setattr(sorting, "_SORTED_BYTES", 2000)
    tokmill.tokenize(tmp_path / "in", out=tmp_path / "clean", workers=3, **options)
    assert written(tmp_path / "grown") == written(tmp_path / "clean")
    assert len(again["token_files"]) > 3
    assert all(1900 < file["tokens"] <= 2000 for file in again["token_files"][:3])


def test_another_order_or_size_needs_no_tokenizing(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", DOCUMENTS)
    out = tmp_path / "out"

    def documents_after_a_run(shards_computed, **options):
        summary = tokmill.tokenize(path, out=out, **options).summary
        assert summary["shards"]["computed"] == shards_computed
        return documents_in(*out.glob("*.parquet"))

    # Every document is longer than this limit, so each has a file to itself.
    assert documents_after_a_run(shards_computed=1, shard_tokens=1) == DOCUMENTS
    first = documents_after_a_run(shards_computed=0, shuffle=True)
    second = documents_after_a_run(shards_computed=0, shuffle=True, seed=1)
    assert list(written(out)) == ["train.parquet"]
    assert first != DOCUMENTS
    assert first != second
    assert sorted(first) == sorted(second) == sorted(DOCUMENTS)
    assert documents_after_a_run(shards_computed=0) == []  # this run asks for no token files


def test_the_shuffle_is_even_and_takes_little_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(sorting, "_SORTED_BYTES", 20_000)
    numbers = pa.table({"n": np.arange(50_000)}).to_batches(500)
    batches = list(shuffle.shuffled(numbers, 7, tmp_path))
    order = np.concatenate([batch["n"] for batch in batches])
    assert max(map(len, batches)) < 2000
    assert sorted(order) == list(range(50_000))
    assert abs(np.corrcoef(order, np.arange(50_000))[0, 1]) < 0.02
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.02
    assert not list(tmp_path.iterdir())


def test_a_lopsided_split_gets_a_warning(tmp_path, caplog):
    tokmill.tokenize(table(*DOCUMENTS), validation=0.1, out=tmp_path / "even")
    assert not caplog.messages
    tokmill.tokenize(table(*["the same"] * 200), validation=0.1, out=tmp_path / "lopsided")
    assert "of the 200 sequences, which is far from 10%" in caplog.text
    assert not splits.is_lopsided(held_out=5, sequences=100, share=0.01)  # as chance may have it
