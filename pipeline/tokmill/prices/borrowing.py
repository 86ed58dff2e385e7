"""This module says when the table's price may not be the seller's own for the model called."""

import re

from tokmill.prices import published
from tokmill.prices.listings import Listing

OF_A_SIMILAR_NAME = "price of a model with a similar name"
OF_ANOTHER_SELLER = "price of another seller"
OF_ONE_HOST = "price of one of the hosts that OpenRouter chooses from"
OF_ANOTHER_CURRENCY = "price converted from another currency"
DISPUTED = "price on which the published lists disagree"

# These patterns match price keys. Azure sells most of OpenAI's and Anthropic's models at their
# makers' prices, and sets its own for all others.
_SAME_AT_AZURE = re.compile(
    r"(azure|anthropic)/.*|openai/(?!gpt-(oss|5\.6-sol|4-turbo|3\.5-turbo-instruct)).*"
)
# The table has the Gemini API's price for these.
_OTHERWISE_AT_VERTEX = re.compile(r"google/gemini-(1\.5-.*|2\.0-flash)")
VERTEX = re.compile(r"vertex|aiplatform")
# Only their makers serve these models. OpenRouter's hosts of any other each set their own price.
_ONE_PRICE_AT_OPENROUTER = re.compile(
    r"openrouter/((anthropic|openai|google|x-ai|perplexity|amazon|cohere)/(?!gpt-oss|gemma)"
    r"|claude|gpt-[^o]|o\d|gemini|grok|sonar).*"
)
_BILLING_IN_ANOTHER_CURRENCY = ("ovhcloud", "zhipuai")
# For these names, LiteLLM's list has another price at the same seller, and no date or hour of the
# table explains that. Most are aliases that have moved to a newer model, or prices that changed.
_DISPUTED_BY_SELLER = {
    "azure": r"ada|text-embedding-.*",
    "cloudflare": r"llama-2-7b-chat-fp16|mistral-7b-instruct-v0\.1",
    "deepseek": r"deepseek-v3\.2",
    "fireworks": r"llama-v3p1-8b-instruct|gemma-3-27b-it|deepseek-v4-(pro|flash-0731)",
    "github-copilot": r"gemini-4-argon",
    "google": r"claude-3-5-haiku.*",
    "mistral": r"(magistral-(medium|small)|mistral-large)-latest|mistral-medium|open-mistral-nemo",
    "novita": r"mistral-nemo",
    "together": r"llama-3\.3-70b-instruct-turbo|mixtral-8x7b-instruct-v0\.1|qwen4-max",
    "x-ai": r"grok-code-fast.*",
}


def doubts_of(listed: Listing, name: str, host: str) -> list[str]:
    """Say why a listing may not be the price of a name at a host. Both are in lower case."""
    doubts = []
    if listed.is_similar:
        doubts.append(OF_A_SIMILAR_NAME)
    if listed.is_assumed:  # It is marked for that, and its seller is not the real one.
        return doubts
    if _is_of_another_seller(listed, host or name):
        doubts.append(OF_ANOTHER_SELLER)
    if listed.key.startswith("openrouter/") and not _ONE_PRICE_AT_OPENROUTER.fullmatch(listed.key):
        doubts.append(OF_ONE_HOST)
    if listed.seller in _BILLING_IN_ANOTHER_CURRENCY:
        doubts.append(OF_ANOTHER_CURRENCY)
    disputed = _DISPUTED_BY_SELLER.get(listed.seller)
    if disputed and re.fullmatch(disputed, name.rpartition("/")[2]):
        doubts.append(DISPUTED)
    return doubts


def _is_of_another_seller(listed: Listing, place: str) -> bool:
    if published.is_copied(listed.key):
        return True
    if listed.seller == "azure":
        return not _SAME_AT_AZURE.fullmatch(listed.key)
    if listed.seller == "google":  # Vertex sells Claude at Anthropic's prices.
        return bool(VERTEX.search(place) and _OTHERWISE_AT_VERTEX.fullmatch(listed.key))
    return "/" in listed.key and not listed.key.startswith(f"{listed.seller}/")
