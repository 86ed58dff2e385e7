"""A figure that rests on a guess is an estimate, and always has a reason."""

from collections.abc import Iterable, Iterator

import numpy as np

from tokmill.base.array_types import I64

# Other modules look for these reasons, to warn of them or to say what to do.
UNREAD_KEY = "unread usage key: "  # The key follows.
TOKENS_OF_ANOTHER_MODEL = "tokens logged for another model"
REPLY_WITHOUT_USAGE = "reply without usage"
MAKERS_PRICE = "maker's price, at a host with no known prices"
UNREADABLE_TIME = "time that cannot be read"
HOURLY_RATE_WITHOUT_TIME = "rate by time of day, and no time"


class Reasons:
    """This lists the calls to which each reason applies. Most calls have none, so it is sparse."""

    def __init__(self) -> None:
        self._calls: dict[str, list[int]] = {}

    def add(self, reason: str, indices: I64) -> None:
        if len(indices):
            self._calls.setdefault(reason, []).extend(indices.tolist())

    def add_to_one(self, index: int, reasons: Iterable[str]) -> None:
        for reason in reasons:
            self._calls.setdefault(reason, []).append(index)

    def __iter__(self) -> Iterator[tuple[str, I64]]:
        """Yield each reason with the indices of its calls, which are distinct and rising."""
        for reason, indices in self._calls.items():
            yield reason, np.unique(indices)

    def mask(self, size: int) -> np.ndarray:
        """Say for each of `size` calls whether it has any reason."""
        has_reason = np.zeros(size, bool)
        for indices in self._calls.values():
            has_reason[indices] = True
        return has_reason
