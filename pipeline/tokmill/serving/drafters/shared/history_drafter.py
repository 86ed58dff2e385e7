"""The base of drafters that copy from a match in the request's own history."""

from abc import abstractmethod
from typing import ClassVar

from tokmill.serving.drafters.shared.drafter import Drafter, Values
from tokmill.serving.drafters.shared.matches import Matches, by_rising_cap, in_history
from tokmill.serving.drafters.shared.requests import Requests
from tokmill.serving.drafters.shared.score import Score


class HistoryDrafter(Drafter):
    """One search serves all of its settings."""

    cap_key: ClassVar[str] = "max"  # the key that caps the length of a match
    floor_key: ClassVar[str] = "min"  # and the one, if it has it, under which a match is no use

    def replay(self, requests: Requests, score: Score) -> None:
        shortest = min(values.get(self.floor_key, 1) for values in self.settings)
        matches = in_history(requests, shortest)
        caps = {setting: values[self.cap_key] for setting, values in enumerate(self.settings)}
        for setting in by_rising_cap(matches, caps):
            self.replay_setting(matches, score, setting, self.settings[setting])

    @abstractmethod
    def replay_setting(self, matches: Matches, score: Score, setting: int, values: Values) -> None:
        """The matches are capped as this setting asks."""
