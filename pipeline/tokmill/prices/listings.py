"""This module finds the entry of the published prices for a model's name, as a log writes it.

A model's *maker* is the provider that built it. Its *seller* is the provider that sends the bill.
"""

import functools
import re
from typing import NamedTuple

from tokmill.prices import published, reseller_names

FREE = "free"  # This key stands for any model that costs nothing. The table has no entry for it.
_FREE_SUFFIX = ":free"

# The table's own matching would go wrong for these names and URLs of providers.
_SELLERS_BY_NAME = {
    r"azure.*|az\.ai\..*": "azure",
    r"(aws[._])?bedrock.*|amazon.bedrock": "aws",
    r"gcp\..*|vertex.*|google.*|gemini": "google",
    r"x_?ai": "x-ai",
    r"fireworks.?ai": "fireworks",
    r"together.?ai": "together",
    r"(custom|hosted)_.*|openai.(like|compatible).*": None,
}
_SELLERS_BY_URL = {
    r"https://[a-z]+\.api\.openai\.com": "openai",
    r"https://bedrock-[a-z-]+\.[a-z0-9-]+\.(amazonaws\.com|api\.aws)": "aws",
    r"https://api\.together\.ai": "together",
}
# Each of these names a gateway, or a route within one, which changes no price.
_GATEWAY_ROUTES = (
    "litellm",
    "litellm_proxy",
    "models",
    "chat",
    "responses",
    "eu",
    "us",
    "global",
    "global-standard",
)
_BEDROCK_ID = re.compile(r"arn:aws.*|([a-z-]+\.){1,2}[a-z].*")
_GOOGLE_PATH = re.compile(r"^(projects/.*/)?publishers/[^/]+/models/")
# Clients of these two APIs name them as the provider, whoever serves the model.
_API_NAMES = ("openai", "anthropic")
# These sell other makers' models at about the makers' prices, and the table lists only some.
_RESELLERS = ("cursor", "github-copilot")


class Listing(NamedTuple):
    key: str  # `provider/model` in the table
    seller: str
    is_assumed: bool = False  # the real seller is not in the table, and this is the maker's price
    is_similar: bool = False  # the model is not in the table, and this is one with a similar name


def published_key(model: str) -> str | None:
    """Return the table's key for a model's name, or None if that would be a guess."""
    found = listing(model)
    if found is None or found.is_assumed:
        return None
    return found.key


@functools.lru_cache(maxsize=4096)
def listing(model: str, host: str = "") -> Listing | None:
    """Return the table's entry for a model at a host, which is a URL or a provider's name.

    Without a host, a provider before the model's name serves as one, as in `azure/gpt-4o`.
    """
    name = _GOOGLE_PATH.sub("", model.strip().lower())
    host = host.strip().lower()
    if not host or host in _GATEWAY_ROUTES:
        return _listing_by_name(name)
    if seller := seller_at(host):
        return _listing_at_seller(seller, name)
    return _assumed_listing(name)


def seller_at(host: str) -> str | None:
    """Return the table's id for the provider that has this URL or name."""
    if "://" in host:
        for pattern, seller_of_url in _SELLERS_BY_URL.items():
            if re.match(pattern, host):
                return seller_of_url
        return published.provider_at(host)
    for pattern, seller in _SELLERS_BY_NAME.items():
        if re.fullmatch(pattern, host):
            return seller
    return published.provider_named(host)


def _listing_by_name(name: str) -> Listing | None:
    """Find a model's listing where only its name can tell who sells it."""
    if name.endswith(_FREE_SUFFIX):
        return Listing(FREE, "openrouter")
    if _BEDROCK_ID.fullmatch(name):
        at_bedrock = _listing_at_seller("aws", name)
        if at_bedrock:
            return at_bedrock

    prefix, separator, rest = name.partition("/" if "/" in name else ":")
    if separator and prefix in _GATEWAY_ROUTES:
        return _listing_by_name(rest)
    if separator and "." not in prefix:
        seller = seller_at(prefix)
        if seller:
            return _listing_at_seller(seller, rest)

    key = published.makers_key(name)
    # The table finds some makers' models anywhere in a name, even after an unknown reseller's
    # prefix. If the name has the same key without its prefix, the prefix was not understood.
    if "/" in name and (not key or key == published.makers_key(_without_prefixes(name))):
        return _assumed_listing(name)
    if not key:
        return None
    maker = key.partition("/")[0]
    return Listing(key, maker, is_similar=published.is_only_similar(name, key))


def _listing_at_seller(seller: str, name: str) -> Listing | None:
    if name.endswith(_FREE_SUFFIX):
        return Listing(FREE, seller)
    if seller == "cursor":
        name = reseller_names.own_name(name)
    # A gateway may have put its own prefixes before the seller's name for the model.
    segments = name.split("/")
    for first in range(len(segments)):
        if key := published.key_at(seller, "/".join(segments[first:])):
            return Listing(key, seller, is_similar=published.is_only_similar(name, key))
    if seller in _RESELLERS:
        return _assumed_listing(reseller_names.makers_name(_without_prefixes(name)))
    return _assumed_listing(name) if seller in _API_NAMES else None


def _assumed_listing(name: str) -> Listing | None:
    """Return the maker's listing, to stand in for that of a seller which the table lacks."""
    model = _without_prefixes(name)
    if ":" in model and not _BEDROCK_ID.fullmatch(model):
        return None
    found = _listing_by_name(model)
    return found._replace(is_assumed=True) if found else None


def _without_prefixes(name: str) -> str:
    return name.rpartition("/")[2]
