"""The base of drafters that copy from a match in the request's own history."""

from abc import abstractmethod
from typing import ClassVar

from tokmill.serving.drafters.shared.drafter import Drafter, Values
from tokmill.serving.drafters.shared.matches import Matches, by_rising_cap, in_history
from tokmill.serving.drafters.shared.requests import Requests
from tokmill.serving.drafters.shared.score import Score


class HistoryDrafter(Drafter):
    """One search serves all of its settings."""

    longest_match_key: ClassVar[str] = "max"
    shortest_match_key: ClassVar[str] = "min"  # a drafter without it uses a match of any length

    def replay(self, requests: Requests, score: Score) -> None:
        shortest = min(values.get(self.shortest_match_key, 1) for values in self.settings)
        matches = in_history(requests, shortest)
        caps = {
            setting: values[self.longest_match_key] for setting, values in enumerate(self.settings)
        }
        for setting in by_rising_cap(matches, caps):
            self.replay_setting(matches, score, setting, self.settings[setting])

    @abstractmethod
    def replay_setting(self, matches: Matches, score: Score, setting: int, values: Values) -> None:
        """The matches are capped as this setting asks."""
