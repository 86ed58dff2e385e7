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
