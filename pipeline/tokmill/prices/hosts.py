"""A call's URL may hold a key, so only what decides its price is kept of it."""

import functools
import re

from tokmill.prices import borrowing, regions
from tokmill.prices.listings import seller_at

_QUERY = re.compile(r"[?#].*", re.DOTALL)
_CREDENTIALS = re.compile(r"(?<=://)[^/]*@")
_ORIGIN_AND_PATH = re.compile(r"((?:[a-z]+://)?[^/]*)(.*)", re.DOTALL)
_MOST_STEPS_TO_A_SELLER = 8
_TELLING = re.compile(f"{regions.TELLING_IN_A_PATH}|{borrowing.VERTEX.pattern}")


@functools.lru_cache(maxsize=4096)
def priced_host(host: str) -> str:
    """Return a URL or a provider's name that has the same prices as this one, and no secret."""
    host = _CREDENTIALS.sub("", _QUERY.sub("", host.strip().lower()))
    match = _ORIGIN_AND_PATH.fullmatch(host)
    assert match
    origin, path = match.groups()
    if not path:
        return origin
    start = _start_that_names_the_seller(origin, path)
    telling = [found[0].strip("/") for found in _TELLING.finditer(host, len(start))]
    return "/".join([start, *telling, ""])


def _start_that_names_the_seller(origin: str, path: str) -> str:
    """Some gateways name the seller in the first steps of the path."""
    seller = seller_at(origin + path)
    start = origin
    for step in path.split("/")[1 : _MOST_STEPS_TO_A_SELLER + 1]:
        if seller_at(f"{start}/") == seller:
            return start
        start = f"{start}/{step}"
    return start if seller_at(f"{start}/") == seller else origin
