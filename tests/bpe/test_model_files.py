"""These tests compare tokenizer.model, tekken.json and GGUF files with their makers' libraries."""

import base64
import functools
import io
import json
import pickle

import gguf
import pytest
import sentencepiece

import tokmill
from tests import oracles, texts
from tests.bpe.test_tokenizer_files import make_config, split
from tokmill.bpe.byte_level.patterns import PATTERNS
from tokmill.prompts.templates import ChatTemplate

DOCUMENTS = [
    *texts.random_texts(1, 1500, longest=25),
    *texts.real_documents(2),
    *["", " ", "▁a ▁▁b", "<s>[INST] a", "[REFERENCE_DOC_1]", " a[REFERENCE_DOC_12] b", " " * 99],
]
TEMPLATE = "{{ bos_token }}{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"


def assert_encodes_as(encoding, encode, documents=DOCUMENTS):
    expected = list(map(encode, documents))
    assert encoding.engine.name == "kernels"
    assert encoding.encode_arrow(documents).to_pylist() == expected
    assert list(map(encoding.encode_ordinary, documents)) == expected


@functools.cache
def trained(**options):
    """Train a small SentencePiece model, and return the content of its file."""
    model = io.BytesIO()
    usual = {
        "model_type": "bpe",
        "byte_fallback": True,
        "remove_extra_whitespaces": False,
        "normalization_rule_name": "identity",
    }
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*texts.real_documents(1)[0].splitlines(), *DOCUMENTS[:300]]),
        model_writer=model,
        vocab_size=600,
        minloglevel=2,
        **(usual | options),
    )
    return model.getvalue()


def trained_oracle(**options):
    return sentencepiece.SentencePieceProcessor(model_proto=trained(**options))


@pytest.mark.parametrize(
    "name", ["tokenizer.model.v1", "mistral_instruct_tokenizer_240323.model.v3"]
)
def test_mistrals_sentencepiece_models(open_tokenizers, name):
    path = open_tokenizers / "mistral/mistral_common/data" / name
    ours = tokmill.load_encoding(path)
    theirs = sentencepiece.SentencePieceProcessor(str(path))
    assert_encodes_as(ours, theirs.encode)
    assert (ours.bos_token, ours.eot_token, ours.n_vocab) == (1, 2, theirs.vocab_size())
    assert ours.decode(ours.encode("  Two  words 🧭")) == "  Two  words 🧭"


@pytest.mark.parametrize(
    "options",
    [
        {"add_dummy_prefix": False, "user_defined_symbols": "\n,\n\n,▁▁,▁▁▁,<b>"},  # as Gemma's
        {"user_defined_symbols": "▁▁,the,'s"},
        {"split_by_whitespace": False, "allow_whitespace_only_pieces": True},
    ],
)
def test_other_kinds_of_sentencepiece_model(tmp_path, options):
    (tmp_path / "tokenizer.model").write_bytes(trained(**options))
    assert_encodes_as(tokmill.load_encoding(tmp_path), trained_oracle(**options).encode)


@pytest.mark.parametrize(("legacy", "word"), [(True, "▁a"), (False, "a")])
def test_tokens_that_only_the_config_lists(tmp_path, legacy, word):
    (tmp_path / "tokenizer.model").write_bytes(trained())
    listed = {"600": {"content": "<|im_end|>", "special": True}}
    config = {"added_tokens_decoder": listed, "eos_token": "<|im_end|>", "legacy": legacy}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    encoding = tokmill.load_encoding(tmp_path)
    first, last = trained_oracle().piece_to_id(["▁a", word])
    assert encoding.encode("a<|im_end|>a", allowed_special="all") == [first, 600, last]
    assert encoding.eot_token == 600


def write_tekken(folder, vocab_size):
    tokens = [*(bytes([byte]) for byte in range(256)), b"ab", b"past the size"]
    vocab = [
        {"rank": rank, "token_bytes": base64.b64encode(token).decode()}
        for rank, token in enumerate(tokens)
    ]
    config = {
        "pattern": PATTERNS["tekken"].regex,
        "version": "v13",
        "default_vocab_size": vocab_size,
        "default_num_special_tokens": 3,
    }
    file = {"config": config, "vocab": vocab, "special_tokens": [{"rank": 0, "token_str": "[A]"}]}
    (folder / "tekken.json").write_text(json.dumps(file), "utf-8-sig")


@pytest.mark.parametrize("vocab_size", [-1, 200, 262, 10**18])
def test_a_tekken_file_whose_size_does_not_fit_its_tokens_is_refused(tmp_path, vocab_size):
    write_tekken(tmp_path, vocab_size)
    with pytest.raises(ValueError, match="default_vocab_size"):
        tokmill.load_encoding(tmp_path)


def test_a_tekken_file_that_lists_its_special_tokens(tmp_path):
    write_tekken(tmp_path, vocab_size=260)
    encoding = tokmill.load_encoding(tmp_path)
    assert encoding.encode("[A]abc<SPECIAL_2>", allowed_special="all") == [0, 259, 102, 2]
    assert encoding.n_vocab == 260


def test_mistrals_tekken(open_tokenizers, monkeypatch):
    monkeypatch.syspath_prepend(open_tokenizers / "mistral")
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    path = open_tokenizers / "mistral/mistral_common/data/tekken_240911.json"
    ours = tokmill.load_encoding(path)
    theirs = Tekkenizer.from_file(path)
    assert_encodes_as(ours, lambda text: theirs.encode(text, bos=False, eos=False))
    assert (ours.n_vocab, ours.bos_token, ours.eot_token) == (theirs.n_words, 1, 2)
    specials = "".join(map(theirs.id_to_piece, range(1000)))
    assert ours.encode(specials, allowed_special="all") == list(range(1000))


def write_gguf(path, model, tokens, *, name="test", **values):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name(name)
    writer.add_context_length(4096)
    writer.add_tokenizer_model(model)
    writer.add_token_list(tokens)
    for key, value in values.items():
        getattr(writer, f"add_{key}")(value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def scored_gguf(path, **values):
    model = trained_oracle()
    ids = list(range(model.vocab_size()))
    types = [gguf.TokenType.UNKNOWN, gguf.TokenType.CONTROL, gguf.TokenType.CONTROL]
    types += [gguf.TokenType.BYTE] * 256
    types += [gguf.TokenType.NORMAL] * (len(ids) - len(types))
    scores = list(map(model.get_score, ids))
    tokens = model.id_to_piece(ids)
    return write_gguf(path, "llama", tokens, token_types=types, token_scores=scores, **values)


def byte_level_gguf(path, config, pre):
    """Write a tokenizer.json's model as GGUF, and remove its repeated merges from `config` too.

    Of a merge that is listed twice, llama.cpp takes the first and `tokenizers` the last.
    """
    merges = list(dict.fromkeys(map(" ".join, config["model"]["merges"])))
    config["model"]["merges"] = merges
    vocab = config["model"]["vocab"]
    tokens = sorted(vocab, key=vocab.get)
    return write_gguf(path, "gpt2", tokens, token_merges=merges, tokenizer_pre=pre)


def test_a_gguf_file_with_its_template_and_without_its_weights(tmp_path):
    templates = [{"name": "default", "template": TEMPLATE}, {"name": "tool_use", "template": "T"}]
    path = scored_gguf(tmp_path / "m-00001-of-00002.gguf", chat_template=templates)
    with path.open("ab") as file:
        file.truncate(1 << 36)  # a hole, which would take minutes to read
    for other in ("m-00002-of-00002.gguf", "mmproj-m.gguf", "chat_template.jinja"):
        (tmp_path / other).write_text("not this one")
    encoding = tokmill.load_encoding(tmp_path)
    path.unlink()
    assert_encodes_as(encoding, trained_oracle().encode)
    encoding = pickle.loads(pickle.dumps(encoding))
    template = ChatTemplate(encoding.folder, encoding.embedded_config)
    render = functools.partial(template.render, [{"content": "a"}], add_generation_prompt=False)
    assert render() == "<s>a</s>"
    assert render(tools=[]) == "T"
    assert template.max_length == 4096


def test_chat_counts_through_a_gguf_files_template(tmp_path, tokmill_cli):
    blob = scored_gguf(tmp_path / "sha256-0a1b", chat_template=TEMPLATE)  # as Ollama names it
    (tmp_path / "in.jsonl").write_text('{"messages": [{"role": "user", "content": "a a"}]}\n')
    ran = tokmill_cli("chat", tmp_path / "in.jsonl", "-t", blob, "--json")
    assert ran.summary["totals"]["prompt_tokens"] == 4


@pytest.mark.parametrize(("pre", "pattern"), [("llama-bpe", "llama3"), ("qwen2", "qwen2")])
def test_byte_level_gguf(tmp_path, pre, pattern):
    config = make_config(split(PATTERNS[pattern].regex), model={"ignore_merges": pre != "qwen2"})
    encoding = tokmill.load_encoding(byte_level_gguf(tmp_path / "m.gguf", config, pre))
    assert_encodes_as(encoding, oracles.LibraryTokenizer(json.dumps(config)).ordinary)


def test_no_token_spans_a_dropped_byte_as_in_llama_cpp(tmp_path):
    values = {"token_merges": ["a b"], "tokenizer_pre": "gpt-2"}
    encoding = tokmill.load_encoding(write_gguf(tmp_path / "a", "gpt2", ["a", "b", "ab"], **values))
    assert encoding.encode_arrow(["ab", "", "azb", "z"]).to_pylist() == [[2], [], [0, 1], []]


def test_phi3s_tokens_take_only_ascii_whitespace_as_in_llama_cpp(tmp_path):
    phi = tokmill.load_encoding(scored_gguf(tmp_path / "b", name="Phi3"))
    ids = phi.encode("</s> \n\u3000", allowed_special="all")
    assert ids == [2, *phi.encode("\u3000")]


@pytest.mark.parametrize(
    ("name", "make_content", "cause"),
    [
        ("tokenizer.model", lambda _: trained(model_type="unigram"), "a Unigram model"),
        ("tokenizer.model", lambda _: trained(normalization_rule_name="nfkc"), "normalizer nfkc"),
        ("tokenizer.model", lambda _: trained()[:999], "cut short or damaged"),
        ("tokenizer.model", lambda _: b"IQ== 0\nIg== 1\n", "tokenizer.model:llama3"),
        ("tokenizer.model", lambda _: b"version https://git-lfs.github.com/spec/v1\n", "lfs pull"),
        ("tekken.json", lambda _: b'{"default_num_special_tokens": 1}', "not a valid tekken"),
        ("m.gguf", lambda p: scored_gguf(p).read_bytes()[:999], "cut short"),
        ("m.gguf", lambda _: b"GGUF\3\0\0\0" + b"\xff" * 99, "damaged, or over the limit"),
        ("m.gguf", lambda _: b"GGUF\3\0\0\0" + bytes(16), "holds no tokenizer"),
        ("m.gguf", lambda _: b"<html>" * 9, "starts with b'<htm'"),
        ("m.gguf", lambda p: byte_level_gguf(p, make_config(), "new").read_bytes(), "'new'"),
        ("m.gguf", lambda p: write_gguf(p, "bert", ["a"]).read_bytes(), "model 'bert'"),
        ("m.gguf", lambda p: write_gguf(p, "gpt2", ["a", "a"]).read_bytes(), "'a' is listed more"),
        ("m.gguf", lambda p: write_gguf(p, "gpt2", ["a"]).read_bytes(), "needs merges"),
        ("m.gguf", lambda p: write_gguf(p, "llama", ["a"]).read_bytes(), "needs a score"),
        ("weights.bin", lambda _: b"", "has no tokenizer.json"),
    ],
)
def test_what_cannot_be_run_exactly_is_refused_by_name(tmp_path, name, make_content, cause):
    (tmp_path / name).write_bytes(make_content(tmp_path / name))
    with pytest.raises(ValueError, match=cause):
        tokmill.load_encoding(tmp_path)


def test_the_hub_is_asked_once_for_all_that_a_model_has(tmp_path, monkeypatch):
    import huggingface_hub as hub

    remote = {"tokenizer.model": trained(), "additional_chat_templates/tool_use.jinja": b"T"}
    cache = {}  # each name's path, or False for a file that the model does not have
    asked = []

    def download(repository, name, revision):
        asked.append(name)
        cache[name] = str(tmp_path / name) if name in remote else False
        if name not in remote:
            raise hub.errors.EntryNotFoundError(name)
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(remote[name])
        return cache[name]

    def download_matching(repository, revision, allow_patterns):
        for name in remote:
            if name not in cache and any(map((tmp_path / name).match, allow_patterns)):
                download(repository, name, revision)

    monkeypatch.setattr(hub, "try_to_load_from_cache", lambda _, name, revision: cache.get(name))
    monkeypatch.setattr(hub, "hf_hub_download", download)
    monkeypatch.setattr(hub, "snapshot_download", download_matching)
    for _ in range(2):
        assert tokmill.load_encoding("owner/name").encode("a") == trained_oracle().encode("a")
    assert len(asked) == len(set(asked))
    assert (tmp_path / "additional_chat_templates/tool_use.jinja").exists()
