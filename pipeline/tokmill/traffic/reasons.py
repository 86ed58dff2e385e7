"""A figure that rests on a guess is an estimate, and always has a reason."""

from collections.abc import Iterable, Iterator

import numpy as np

from tokmill.base.array_types import I64
from tokmill.calls.reasons import AtLeast

# Other modules look for these reasons, to warn of them or to say what to do.
UNREAD_KEY = "unread usage key: "  # The key follows.
UNREAD_FIGURE = "unread figure: "  # Its path follows.
TOKENS_OF_ANOTHER_MODEL = "tokens logged for another model"
REPLY_WITHOUT_USAGE = AtLeast("reply without usage")
MAKERS_PRICE = "maker's price, at a host with no known prices"
UNREADABLE_TIME = "time that cannot be read"
HOURLY_RATE_WITHOUT_TIME = "rate by time of day, and no time"


class Reasons:
    """This lists the calls to which each reason applies. Most calls have none, so it is sparse."""

    def __init__(self, reasons: Iterable[tuple[str, I64]] = ()) -> None:
        self._calls = {reason: indices.tolist() for reason, indices in reasons}

    def add(self, reason: str, indices: I64) -> None:
        if len(indices):
            self._calls.setdefault(reason, []).extend(indices.tolist())

    def add_to_one(self, index: int, reasons: Iterable[str]) -> None:
        for reason in reasons:
            self._calls.setdefault(reason, []).append(index)

    def renumbered(self, new_indices: I64) -> "Reasons":
        """Give each call its new index. One whose new index is negative is left out."""
        renumbered = Reasons()
        for reason, indices in self._calls.items():
            moved = new_indices[indices]
            renumbered.add(reason, moved[moved >= 0])
        return renumbered

    def calls_with(self, reason: str) -> list[int]:
        return list(self._calls.get(reason, ()))

    def __bool__(self) -> bool:
        return bool(self._calls)

    def __iter__(self) -> Iterator[tuple[str, I64]]:
        """Yield each reason with the indices of its calls, which are distinct and rising."""
        for reason, indices in self._calls.items():
            yield reason, np.unique(indices)

    def mask(self, size: int, other_than: type[str] | None = None) -> np.ndarray:
        """Say for each of `size` calls whether it has any reason, or any of another kind."""
        has_reason = np.zeros(size, bool)
        for reason, indices in self._calls.items():
            if not (other_than and isinstance(reason, other_than)):
                has_reason[indices] = True
        return has_reason
