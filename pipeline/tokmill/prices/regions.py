"""The table has one price for each model at a seller. This module says what a region does to it.

A call shows its region in its URL, in its model's name, or by Anthropic's `inference_geo`.
"""

import re
from fractions import Fraction
from typing import NamedTuple

from tokmill.calls.reasons import AtLeast, AtMost
from tokmill.prices.listings import Listing
from tokmill.prices.published import published_prices

OF_A_CHEAPER_REGION = AtLeast("price of a cheaper region")
MAY_BE_REGIONAL = AtLeast("global price, at an endpoint that may be regional")
MAY_BE_GLOBAL = AtMost("regional price, at an endpoint that may be global")

# Some models cost a tenth more where their traffic is kept in one region.
_SURCHARGE = Fraction(11, 10)
_CLAUDE_FROM_4_5 = r"claude-[a-z]+-(4-[5-9]|[5-9]).*"
_CLAUDE_FROM_4_6 = r"claude-[a-z]+-(4-[6-9]|[5-9]).*"
_GEMINI_WITH_SURCHARGE = r"gemini-(3\.1-flash-(lite|image)|3\.[5-9]|[4-9]).*"
# These patterns match price keys.
_SURCHARGED_BY_ANTHROPIC = re.compile(rf"anthropic/{_CLAUDE_FROM_4_6}")
_SURCHARGED_BY_OPENAI = re.compile(r"openai/gpt-(5\.[4-9]|[6-9]|realtime-2\.1).*")
_SURCHARGED_BY_VERTEX = re.compile(
    rf"(google|anthropic)/({_CLAUDE_FROM_4_5}|{_GEMINI_WITH_SURCHARGE})"
)
_DEARER_IN_AZURES_EU = re.compile(r"openai/gpt-[6-9].*")
_SAME_IN_AWS_REGIONS = re.compile(r"aws/(global|regional)\.(?!amazon\.).*")

_REGIONAL_OPENAI_URL = re.compile(r"https://(eu|us)\.api\.openai\.com")
_REGIONAL_VERTEX_URL = re.compile(
    r"https://[^/]*googleapis\.com(/.*)?/locations/(?!global/)|https://(?!global)[^/]+-aiplatform\."
    r"|https://aiplatform\.[a-z]+\.rep\."
)
_VERTEX_BY_NAME = re.compile(r"(gcp\.|google[-_.]?)?vertex")
# A gateway writes a zone as a step of the name, as in `azure/eu/gpt-5`.
_ZONE = re.compile(r"(?:^|/)(us|eu|apac|us-gov)/")
_AWS_REGION = re.compile(r"\b[a-z]{2}(?:-gov)?-(?:north|south|east|west|central)[a-z]*-\d\b")
_AWS_PROFILE = re.compile(r"(?:^|/)(global|apac|us-gov|[a-z]{2})\.[a-z0-9-]+\.")
_AWS_PLACES_OF_THE_TABLE = {"global", "us", "us-east-1", "us-east-2", "us-west-2"}
# This finds all that the patterns above read in the path of a URL.
TELLING_IN_A_PATH = (
    rf"/locations/[a-z]+(?:-[a-z]+\d+)?(?=/)|/model(?=/)|mantle|{_AWS_REGION.pattern}"
)


class RegionalPrice(NamedTuple):
    surcharge: Fraction = Fraction(1)  # what the rates for tokens are multiplied by
    doubt: str = ""  # why even that may not be the region's price


def regional_price(listed: Listing, name: str, host: str, inference_geo: str) -> RegionalPrice:
    """Say how a call's region changes a listed price. The name and the host are in lower case."""
    if inference_geo == "us" and _SURCHARGED_BY_ANTHROPIC.fullmatch(listed.key):
        return RegionalPrice(_SURCHARGE)
    if listed.seller == "aws":
        return RegionalPrice(doubt=_doubt_at_bedrock(listed.key, name, host))
    if zone := _ZONE.search(name):
        return _in_data_zone(listed, zone[1])
    if _REGIONAL_OPENAI_URL.match(host) and _SURCHARGED_BY_OPENAI.fullmatch(listed.key):
        return RegionalPrice(_SURCHARGE)
    if _SURCHARGED_BY_VERTEX.fullmatch(listed.key):
        if _REGIONAL_VERTEX_URL.match(host):
            return RegionalPrice(_SURCHARGE)
        if _VERTEX_BY_NAME.match(host or name):
            return RegionalPrice(doubt=MAY_BE_REGIONAL)
    return RegionalPrice()


def _in_data_zone(listed: Listing, zone: str) -> RegionalPrice:
    """Each of Azure's zones costs a tenth more, and some cost more still."""
    if listed.seller != "azure":
        return RegionalPrice(doubt=OF_A_CHEAPER_REGION)
    if zone == "us" or (zone == "eu" and not _DEARER_IN_AZURES_EU.fullmatch(listed.key)):
        return RegionalPrice(_SURCHARGE)
    return RegionalPrice(_SURCHARGE, OF_A_CHEAPER_REGION)


def _doubt_at_bedrock(key: str, name: str, host: str) -> str:
    """The table has the prices of the main regions in the US, and no region is cheaper."""
    profiles = _AWS_PROFILE.findall(name)
    places = {*profiles, *_AWS_REGION.findall(f"{name} {host}")}
    if any("-gov" in place for place in places):
        return OF_A_CHEAPER_REGION
    if places - _AWS_PLACES_OF_THE_TABLE and not _SAME_IN_AWS_REGIONS.fullmatch(key):
        return OF_A_CHEAPER_REGION

    # Tools often log a model's id without the inference profile that it was called through.
    is_as_called = bool(profiles) or "/model/" in host or "mantle" in f"{name} {host}"
    if not is_as_called and _has_global_price(key):
        return MAY_BE_GLOBAL
    return ""


def _has_global_price(key: str) -> bool:
    """Tell whether a key is Bedrock's regional one for a model whose global price is lower."""
    if not key.startswith("aws/regional."):
        return False
    prices = published_prices()
    global_key = key.replace("/regional.", "/global.")
    return global_key in prices and prices[global_key] != prices.get(key)
