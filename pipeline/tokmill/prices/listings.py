"""Which entry of the published prices holds for a model's name, as it is spelt at some host."""

import functools
import re
from typing import NamedTuple

from tokmill.prices import published

FREE = "free"  # the key of what costs nothing, and has no entry

# Names that logs give providers, where the table's own matching would go wrong.
_PROVIDERS = {
    r"azure.*|az\.ai\..*": "azure",
    r"(aws[._])?bedrock.*|amazon.bedrock": "aws",
    r"gcp\..*|vertex.*|google.*|gemini": "google",
    r"x_?ai": "x-ai",
    r"fireworks.?ai": "fireworks",
    r"(custom|hosted)_.*|openai.(like|compatible).*": None,
}
_URLS = {
    r"https://[a-z]+\.api\.openai\.com": "openai",
    r"https://bedrock-[a-z-]+\.[a-z0-9-]+\.(amazonaws\.com|api\.aws)": "aws",
    r"https://api\.together\.ai": "together",
}
# A gateway, or a route within one, which changes no price.
_ROUTES = (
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
_ALSO_AN_API = ("openai", "anthropic")


class Listing(NamedTuple):
    key: str  # `provider/model` in the table
    seller: str  # the provider that sends the bill
    is_assumed: bool = False  # the seller is not in the table, and this is the maker's price


def published_key(model: str) -> str | None:
    """Whose price holds for a name, if that is certain."""
    found = listing(model)
    return found.key if found and not found.is_assumed else None


@functools.lru_cache(maxsize=4096)
def listing(model: str, host: str = "") -> Listing | None:
    """`host` is a URL or a provider's name. A provider before the model's name does as well."""
    name, host = _GOOGLE_PATH.sub("", model.strip().lower()), host.strip().lower()
    if not host or host in _ROUTES:
        return _by_name(name)
    if seller := seller_at(host):
        return _at(seller, name)
    return _assumed(name)


def seller_at(host: str) -> str | None:
    is_url = "://" in host
    for pattern, provider in (_URLS if is_url else _PROVIDERS).items():
        if (re.match if is_url else re.fullmatch)(pattern, host):
            return provider
    return published.provider_at(host) if is_url else published.provider_named(host)


def _by_name(name: str) -> Listing | None:
    if name.endswith(":free"):
        return Listing(FREE, "openrouter")
    if _BEDROCK_ID.fullmatch(name) and (found := _at("aws", name)):
        return found
    prefix, separator, rest = name.partition("/" if "/" in name else ":")
    if separator and prefix in _ROUTES:
        return _by_name(rest)
    if separator and "." not in prefix and (seller := seller_at(prefix)):
        return _at(seller, rest)
    key = published.makers_key(name)
    # The table finds some makers' models anywhere in a name, so after a reseller's too.
    if "/" in name and (not key or key == published.makers_key(name.rpartition("/")[2])):
        return _assumed(name)
    return Listing(key, key.partition("/")[0]) if key else None


def _at(seller: str, name: str) -> Listing | None:
    """A gateway may have put its own names before the seller's."""
    if name.endswith(":free"):
        return Listing(FREE, seller)
    steps = name.split("/")
    for first in range(len(steps)):
        if key := published.key_at(seller, "/".join(steps[first:])):
            return Listing(key, seller)
    return _assumed(name) if seller in _ALSO_AN_API else None


def _assumed(name: str) -> Listing | None:
    last = name.rpartition("/")[2]
    found = _by_name(last) if ":" not in last or _BEDROCK_ID.fullmatch(last) else None
    return found and found._replace(is_assumed=True)
