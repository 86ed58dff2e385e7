"""These tests read models files as people mistype them."""

import pytest

from tokmill.base.errors import UsageError
from tokmill.prices.models_file import read_models


@pytest.fixture
def read(tmp_path):
    def read_text(text):
        path = tmp_path / "models.toml"
        path.write_text(text)
        return read_models(path)

    return read_text


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[providers.opnai]\ndiscount = 0.1", "no such provider. Did you mean openai?"),
        ("[providers.zzz]\ndiscount = 0.1", "Its providers are: anthropic, "),
        ("[providers.openai]", "provider openai: its table is empty. Give it a discount"),
        ("[models.mine]\ndiscount = 0.1", "Give it an alias, or input-price and output-price."),
        ('[models]\ngpt-4.1 = "gpt-4o"', "Put a name that has a dot in quotes"),
        ('[models]\na = "b"\nb = "a"', "circle: a -> b -> a."),
    ],
)
def test_a_refusal_says_what_to_mend(read, text, words):
    with pytest.raises(UsageError) as refusal:
        read(text)
    assert "models.toml: " in str(refusal.value)
    assert words in str(refusal.value)


def test_a_provider_has_one_discount_under_all_its_names(read):
    google = '[providers.google]\ndiscount = "10%"\n'
    assert read(google + "[providers.vertex]\ndiscount = 0.1").provider_discounts == {
        "google": "0.1"
    }
    with pytest.raises(UsageError, match="an earlier table gives google another discount"):
        read(google + "[providers.vertex]\ndiscount = 0.2")


@pytest.mark.parametrize("discount", ["100%", "100 %", "100.0%"])
def test_a_discount_may_be_the_whole_price(read, discount):
    models_file = read(f'[providers.openai]\ndiscount = "{discount}"')
    assert models_file.provider_discounts == {"openai": "1"}


@pytest.mark.parametrize("tokenizer", ["~no-such-user/model", "x" * 300], ids=["home", "long"])
def test_a_tokenizer_that_can_be_no_path_is_refused(tokmill_cli, tmp_path, tokenizer):
    models = tmp_path / "models.toml"
    models.write_text(f'[models.mine]\ntokenizer = "{tokenizer}"')
    log = tmp_path / "log.jsonl"
    log.write_text('{"model": "mine", "usage": {"prompt_tokens": 1, "completion_tokens": 1}}\n')
    tokmill_cli("chat", log, "--models", models).refused(2, "model mine: tokenizer")
