"""What is kept of a URL has its prices, and none of its secrets."""

import pytest

from tokmill.prices.hosts import priced_host
from tokmill.prices.models_file import ModelsFile
from tokmill.prices.price_book import PriceBook

VERTEX = "https://aiplatform.googleapis.com/v1/projects/secret/locations"
BEDROCK = "https://bedrock-runtime.eu-west-1.amazonaws.com"
CLAUDE_AT_BEDROCK = "anthropic.claude-sonnet-4-5-20250929-v1:0"


@pytest.mark.parametrize(
    ("model", "host"),
    [
        ("gpt-4o", "https://api.openai.com/v1/chat/completions?key=secret"),
        ("gpt-5.4", "https://eu.api.openai.com/secret/v1"),
        ("gpt-4o", "https://gateway.example.com/secret/v1#secret"),
        ("gpt-4o", "gateway.example.com/secret"),
        ("gpt-4o", "https://team.openai.azure.com/openai/deployments/secret/chat/completions"),
        ("gpt-4o", "Azure"),
        ("claude-sonnet-4-5", f"{VERTEX}/europe-west1/publishers/anthropic/models/secret"),
        ("claude-sonnet-4-5", f"{VERTEX}/global/publishers/anthropic/models/secret"),
        ("gemini-2.0-flash", f"{VERTEX}/us-central1/publishers/google"),
        (CLAUDE_AT_BEDROCK, f"{BEDROCK}/model/secret/invoke"),
        (CLAUDE_AT_BEDROCK, "https://bedrock-runtime.us-east-1.amazonaws.com/model/secret/invoke"),
        (CLAUDE_AT_BEDROCK, "https://bedrock-runtime.us-east-1.amazonaws.com/secret"),
        ("openai/gpt-oss-120b", "https://router.huggingface.co/together/secret/v1"),
    ],
)
def test_the_price_is_the_same(model, host):
    book = PriceBook(ModelsFile())
    kept = priced_host(host)
    assert "secret" not in kept
    assert priced_host(kept) == kept
    price = book.price(model, host, "", book.midnight())
    assert price
    assert book.price(model, kept, "", book.midnight()) == price


def test_credentials_do_not_hide_the_seller():
    assert priced_host("https://user:secret@api.openai.com/v1") == "https://api.openai.com/"
