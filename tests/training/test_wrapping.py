"""These tests hold the tokens that a tokenizer puts around a text to the `tokenizers` library."""

import json
import pickle

import pyarrow as pa
import pytest

import tokmill
from tests import files, texts
from tests.bpe.test_model_files import scored_gguf, trained
from tests.oracles import LibraryTokenizer

SPECIALS = ["[UNK]", "[CLS]", "[SEP]", "[LANG]", "x"]  # the last is longer parsed than as text
DOCUMENTS = ["a b ab " * 30, "a b", "", "a [SEP] b " * 12, "axa " * 8, "axa " * 40, "a " * 30]


def template(*names):
    single = [
        {"Sequence" if name == "A" else "SpecialToken": {"id": name, "type_id": 0}}
        for name in names
    ]
    tokens = {
        name: {"id": name, "ids": [id_], "tokens": [name]} for id_, name in enumerate(SPECIALS)
    }
    tokens["two"] = {"id": "two", "ids": [2, 3], "tokens": ["[SEP]", "[LANG]"]}
    pair = [{"Sequence": {"id": name, "type_id": 0}} for name in "AB"]
    return {"type": "TemplateProcessing", "single": single, "pair": pair, "special_tokens": tokens}


ENDS = {"cls": ["[CLS]", 1], "sep": ["[SEP]", 2]}
OFFSETS = {"trim_offsets": False, "add_prefix_space": False}
POST_PROCESSORS = {
    "bert": {"type": "BertProcessing", **ENDS},
    "roberta": {"type": "RobertaProcessing", **ENDS, **OFFSETS},
    "both": template("[CLS]", "A", "[SEP]"),
    "start": template("[CLS]", "A"),
    "end": template("A", "[SEP]"),
    "several": template("[CLS]", "[LANG]", "A", "two", "[CLS]"),
    "sequence": {
        "type": "Sequence",
        "processors": [{"type": "ByteLevel", **OFFSETS}, template("[CLS]", "A", "[SEP]")],
    },
}


def write_model(folder, post_processor, **config):
    """Write a tiny WordPiece model that truncates and pads. Return its oracle, which does not."""
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    vocab = [*SPECIALS, "a", "b", "##b", "axa"]
    content = {
        "version": "1.0",
        "added_tokens": [
            {"id": id_, "content": text, "special": True, **flags}
            for id_, text in enumerate(SPECIALS)
        ],
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": post_processor,
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {text: id_ for id_, text in enumerate(vocab)},
        },
    }
    truncation = {"direction": "Right", "max_length": 6, "strategy": "LongestFirst", "stride": 0}
    padding = {"strategy": {"Fixed": 6}, "direction": "Right", "pad_to_multiple_of": None}
    padding |= {"pad_id": 0, "pad_type_id": 0, "pad_token": "[UNK]"}
    stored = content | {"truncation": truncation, "padding": padding}
    (folder / "tokenizer.json").write_text(json.dumps(stored))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return LibraryTokenizer(json.dumps(content))


def rows_of(folder, documents, **options):
    table = pa.table({"text": documents})
    return tokmill.tokenize(table, tokenizer=str(folder), keep="text", **options).rows.to_pylist()


@pytest.mark.parametrize("kind", POST_PROCESSORS)
@pytest.mark.parametrize("overlap", [0, 3])
def test_pieces_fit_with_what_the_tokenizer_adds(kind, overlap, tmp_path):
    oracle = write_model(tmp_path, POST_PROCESSORS[kind])
    rows = rows_of(tmp_path, DOCUMENTS, max_tokens=12, overflow="split", overlap=overlap)
    assert max(len(oracle.as_its_model_reads(row["text"])) for row in rows) == 12
    assert all(row["ids"] == oracle.ordinary(row["text"]) for row in rows)

    encoding = pickle.loads(pickle.dumps(tokmill.load_encoding(tmp_path)))
    bounds = [bound for text in DOCUMENTS for bound in encoding.chunks(text, 12, overlap=overlap)]
    assert bounds == [(row["start"], row["end"]) for row in rows if row["text"]]


@pytest.mark.parametrize("kind", POST_PROCESSORS)
def test_the_flags_give_the_tokenizer_s_own_ids(kind, tmp_path):
    oracle = write_model(tmp_path, POST_PROCESSORS[kind], eos_token="[UNK]")
    flags = {"bos": kind != "end", "eos": kind != "start", "special_tokens": "parse"}
    expected = list(map(oracle.as_its_model_reads, DOCUMENTS))
    assert [row["ids"] for row in rows_of(tmp_path, DOCUMENTS, **flags)] == expected
    counted = tokmill.count(pa.table({"text": DOCUMENTS}), tokenizer=str(tmp_path), **flags)
    assert counted.rows["tokens"].to_pylist() == list(map(len, expected))

    pieces = rows_of(tmp_path, DOCUMENTS, max_tokens=12, overflow="split", **flags)
    assert all(row["ids"] == oracle.as_its_model_reads(row["text"]) for row in pieces)
    assert max(row["tokens"] for row in pieces) == 12


def test_a_token_that_is_named_wins(tmp_path):
    write_model(tmp_path, POST_PROCESSORS["several"], eos_token="[UNK]", add_eos_token=False)
    assert rows_of(tmp_path, ["a"], bos_token="[LANG]", eos=True)[0]["ids"] == [3, 5, 0]


@pytest.mark.parametrize("overflow", ["drop", "truncate"])
def test_drop_and_truncate_count_only_the_ids_that_are_written(overflow, tmp_path):
    write_model(tmp_path, POST_PROCESSORS["bert"])
    limits = {"max_tokens": 3, "overflow": overflow}
    assert rows_of(tmp_path, ["a b a"], **limits)[0]["ids"] == [5, 6, 5]
    (wrapped,) = rows_of(tmp_path, ["a b a"], bos=True, eos=True, **limits)
    assert wrapped["ids"] == (None if overflow == "drop" else [1, 5, 2])


def test_a_limit_that_the_wrapping_fills_is_refused(tmp_path):
    write_model(tmp_path, POST_PROCESSORS["bert"])
    with pytest.raises(tokmill.UsageError, match="Give at least 3"):
        rows_of(tmp_path, ["a"], max_tokens=2, overflow="split")
    with pytest.raises(tokmill.UsageError, match="below 8"):
        rows_of(tmp_path, ["a"], max_tokens=10, overflow="split", overlap=8)
    with pytest.raises(ValueError, match="less the 2"):
        tokmill.load_encoding(tmp_path).chunks("a", 10, overlap=8)


def test_pieces_are_cut_again_when_the_wrapping_changes(tmp_path):
    source = files.write_jsonl(tmp_path / "in.jsonl", ["a " * 12])
    options = {"tokenizer": str(tmp_path), "max_tokens": 6, "overflow": "split"}
    for post_processor, pieces in [(None, 2), (POST_PROCESSORS["bert"], 3)]:
        write_model(tmp_path, post_processor)
        result = tokmill.tokenize(source, out=tmp_path / "out", **options)
        assert result.summary["totals"]["pieces"] == pieces


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({}, ((), ())),
        ({"add_bos_token": True, "add_eos_token": False}, ((1,), ())),
        ({"add_bos_token": True, "add_eos_token": True}, ((1,), (2,))),
    ],
)
def test_a_config_states_the_wrapping_of_a_sentencepiece_model(stated, expected, tmp_path):
    (tmp_path / "tokenizer.model").write_bytes(trained())
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(stated))
    assert tokmill.load_encoding(tmp_path).wrapping == expected


@pytest.mark.parametrize(
    ("stated", "expected"),
    [({}, ((1,), ())), ({"add_bos_token": False, "add_eos_token": True}, ((), (2,)))],
)
def test_a_gguf_file_states_its_wrapping_or_has_the_default(stated, expected, tmp_path):
    scored_gguf(tmp_path / "model.gguf", **stated)
    assert tokmill.load_encoding(tmp_path).wrapping == expected


@pytest.mark.parametrize("name", ["bert", "roberta", "t5", "llama3_1", "gemma3"])
def test_real_models_read_each_piece_whole(name, open_tokenizers):
    oracle = LibraryTokenizer((open_tokenizers / name / "tokenizer.json").read_text("utf-8"))
    documents = [
        texts.real_documents(1)[0][:6000],
        "春眠不觉晓，处处闻啼鸟。吾輩は猫である。" * 40,
        "a<s>b</s>c[SEP]d<bos>e <mask> " * 40,
    ]
    rows = rows_of(open_tokenizers / name, documents, max_tokens=48, overflow="split", overlap=8)
    assert max(len(oracle.as_its_model_reads(row["text"])) for row in rows) == 48
