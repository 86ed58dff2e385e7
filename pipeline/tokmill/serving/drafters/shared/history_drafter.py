"""The base of drafters that copy from a match in the request's own history."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

from tokmill.serving.drafters.shared.drafter import Drafter, Values
from tokmill.serving.drafters.shared.matches import Matches, by_rising_cap, in_history
from tokmill.serving.drafters.shared.requests import Requests


class HistoryDrafter(Drafter):
    """One search serves all of its settings."""

    longest_match_key: ClassVar[str] = "max"
    shortest_match_key: ClassVar[str] = "min"  # a drafter without it uses a match of any length
    needs_latest_match: ClassVar[bool] = True  # one that uses only the earliest is quicker

    def states(self, requests: Requests) -> Iterator[tuple[int, Any]]:
        shortest = min(values.get(self.shortest_match_key, 1) for values in self.settings)
        matches = in_history(requests, shortest, needs_latest=self.needs_latest_match)
        caps = {
            setting: values[self.longest_match_key] for setting, values in enumerate(self.settings)
        }
        for setting in by_rising_cap(matches, caps):
            yield setting, self.state(matches, setting, self.settings[setting])

    @abstractmethod
    def state(self, matches: Matches, setting: int, values: Values) -> Any:
        """The matches are capped as this setting asks."""
