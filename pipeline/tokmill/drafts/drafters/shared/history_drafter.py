"""The base of drafters that copy from a match in the request's own history."""

from abc import abstractmethod
from typing import ClassVar

from tokmill.drafts.drafters.shared.drafter import Drafter, Values
from tokmill.drafts.drafters.shared.matches import Matches, by_rising_cap, in_history
from tokmill.drafts.drafters.shared.requests import Requests
from tokmill.drafts.drafters.shared.score import Score


class HistoryDrafter(Drafter):
    """One search serves all of its settings."""

    cap_key: ClassVar[str] = "max"  # the key that caps the length of a match

    def replay(self, requests: Requests, score: Score) -> None:
        matches = in_history(requests)
        caps = {setting: values[self.cap_key] for setting, values in enumerate(self.settings)}
        for setting in by_rising_cap(matches, caps):
            self.replay_setting(matches, score, setting, self.settings[setting])

    @abstractmethod
    def replay_setting(self, matches: Matches, score: Score, setting: int, values: Values) -> None:
        """The matches are capped as this setting asks."""
