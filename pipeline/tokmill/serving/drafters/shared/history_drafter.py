"""This module has the base of the drafters that copy from the request's own history."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

from tokmill.serving.drafters.shared.drafter import Drafter, Values
from tokmill.serving.drafters.shared.matches import MatchSearch, by_rising_cap, in_history
from tokmill.serving.drafters.shared.requests import Requests


class HistoryDrafter(Drafter):
    """This drafter is given the longest match at every position, from one search for all settings.

    A subclass names the keys that bound the length of a match, and builds its `state` on them.
    """

    longest_match_key: ClassVar[str] = "max"
    shortest_match_key: ClassVar[str] = "min"  # Without such a key, a match of any length is used.
    needs_latest_match: ClassVar[bool] = True  # A search for only the earliest match is quicker.

    def states(self, requests: Requests) -> Iterator[tuple[int, Any]]:
        shortest = min(values.get(self.shortest_match_key, 1) for values in self.settings)
        matches = in_history(requests, shortest, needs_latest=self.needs_latest_match)
        caps = {
            setting: values[self.longest_match_key] for setting, values in enumerate(self.settings)
        }
        for setting in by_rising_cap(matches, caps):
            yield setting, self.state(matches, setting, self.settings[setting])

    @abstractmethod
    def state(self, matches: MatchSearch, setting: int, values: Values) -> Any:
        """Return the state of one setting. No match is longer than that setting allows."""
