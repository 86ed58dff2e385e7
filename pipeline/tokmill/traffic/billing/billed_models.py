"""A request and its response may name different models. This module says which one is billed."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from tokmill.calls.fees import hidden_fee
from tokmill.prices.listings import FREE, listing, published_key
from tokmill.prices.models_file import UserModel
from tokmill.prices.names import is_same_model
from tokmill.traffic.routes import LONGEST_MODEL_NAME, Route

_AZURES_ROUTER = re.compile(r"model[-_]router", re.IGNORECASE)


class BilledModel(NamedTuple):
    name: str | None = None
    host: str = ""
    is_replaced: bool = False  # by --model, so the usage was logged for another model
    doubts: tuple[str, ...] = ()  # why its price may not be all that the call was billed at


class BilledModels:
    """This finds the model that is billed for a route."""

    def __init__(self, own: Mapping[str, UserModel], chosen: str | None) -> None:
        """`own` has the models of --models, by their names in lower case. `chosen` is --model."""
        self._own = own
        self.chosen = chosen and chosen.strip()

    def of(self, route: Route) -> BilledModel:
        # Without usage, the cost is from our own count, and that is of the model that was asked.
        if route.asked and not route.has_usage and self.is_priced(route.asked, route.host):
            logged: str | None = route.asked
        else:
            logged = self._billed_for_usage(route.asked, route.answered, route.host)
        is_replaced = self._is_replaced(logged)
        host = "" if is_replaced else route.host
        doubts = []
        if route.has_usage and self._is_doubtful(logged, route.answered, host):
            doubts.append("another model answered, which has no price")
        if route.asked and _AZURES_ROUTER.search(route.asked) and not is_replaced:
            doubts.append(hidden_fee("model router"))
        return BilledModel(self.chosen or logged, host, is_replaced, tuple(doubts))

    def own_model(self, name: str) -> UserModel:
        """Return what --models says of a name. If it says nothing, the name is its own alias."""
        return self._own.get(name.lower(), UserModel(name))

    def is_priced(self, name: str, host: str = "") -> bool:
        return name.lower() in self._own or bool(listing(name, host))

    def _billed_for_usage(self, asked: str | None, answered: str | None, host: str) -> str | None:
        """Take the response's model if that changes the price, and else the request's."""
        if not (asked and answered) or max(len(asked), len(answered)) > LONGEST_MODEL_NAME:
            return asked or answered
        if asked.lower() in self._own:
            return asked
        if answered.lower() in self._own:
            return answered

        provider, slash, asked_alone = asked.lower().rpartition("/")
        answered_in_full = answered if "/" in answered else provider + slash + answered
        asked_listing = listing(asked, host)
        # Some servers answer with less than they were asked for: gpt-4 for gpt-4-turbo.
        if asked_listing and not asked_listing.is_similar and answered.lower() in asked_alone:
            return asked
        # A paid model may have stood in for a free one.
        if asked_listing and asked_listing.key == FREE:
            return asked if asked_alone.startswith(_without_provider(answered)) else answered
        answered_listing = listing(answered_in_full, host)
        if answered_listing is None or answered_listing == asked_listing:
            return asked
        return answered_in_full

    def _is_doubtful(self, billed: str | None, answered: str | None, host: str) -> bool:
        """Say whether a model with no price answered, which is no snapshot of the billed one."""
        if self.chosen or not (billed and answered) or billed.lower() in self._own:
            return False
        answered = answered[:LONGEST_MODEL_NAME]
        billed_alone = _without_provider(billed)
        answered_alone = _without_provider(answered)
        if billed_alone.removesuffix("-latest") in answered_alone or answered_alone in billed_alone:
            return False
        return not (listing(answered_alone, host) or listing(answered, host))

    def _is_replaced(self, logged: str | None) -> bool:
        """Say whether --model names another model than the known one that a call was made to."""
        if not (self.chosen and logged) or len(logged) > LONGEST_MODEL_NAME:
            return False
        logged_key = published_key(self.own_model(logged).alias)
        if not logged_key:
            return False
        chosen_key = published_key(self.own_model(self.chosen).alias)
        if not chosen_key:
            return True
        return not _are_of_one_model(logged_key, chosen_key)


def _are_of_one_model(key: str, other_key: str) -> bool:
    """A key is `provider/model`. Two providers may each have their own spelling of one model."""
    provider, _, model = key.partition("/")
    other_provider, _, other_model = other_key.partition("/")
    if provider == other_provider:
        return model == other_model
    return is_same_model(model, [other_model]) or is_same_model(other_model, [model])


def _without_provider(name: str) -> str:
    return name.lower().rpartition("/")[2]
