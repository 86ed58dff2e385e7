"""A tokenizer's own limit decides which prompts fit, so stored rows follow a change to it."""

import json

import pytest

from tests.bpe.test_tokenizer_files import make_config
from tests.files import write_jsonl


@pytest.mark.parametrize("options", [("-t", "model"), ("--models", "models.toml")])
def test_a_rerun_follows_the_tokenizers_length(tokmill_cli, tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model").mkdir()
    (tmp_path / "model/tokenizer.json").write_text(json.dumps(make_config()))
    (tmp_path / "models.toml").write_text('[models.mine]\ntokenizer = "model"')
    messages = [{"role": "user", "content": "some words " * 9}]
    write_jsonl(tmp_path / "a.jsonl", [{"model": "mine", "messages": messages}])
    for length, over, computed in ((1000, 0, 1), (5, 1, 1), (5, 1, 0)):
        config = {"chat_template": "{{ messages[0].content }}", "model_max_length": length}
        (tmp_path / "model/tokenizer_config.json").write_text(json.dumps(config))
        got = tokmill_cli("chat", "a.jsonl", *options, "-o", "out", "--json").summary
        assert (got["totals"]["over_context"], got["shards"]["computed"]) == (over, computed)
