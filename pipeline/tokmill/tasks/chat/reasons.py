"""Why figures are estimates."""

from collections.abc import Iterable, Iterator

import numpy as np

from tokmill.base.array_types import I64

UNREAD_KEY = "unread usage key: "


class Reasons:
    """For each reason, the places of its calls. Most calls have none, so they are kept sparse."""

    def __init__(self) -> None:
        self._places: dict[str, list[int]] = {}

    def add(self, reason: str, places: I64) -> None:
        if len(places):
            self._places.setdefault(reason, []).extend(places.tolist())

    def add_to_one(self, place: int, reasons: Iterable[str]) -> None:
        for reason in reasons:
            self._places.setdefault(reason, []).append(place)

    def __iter__(self) -> Iterator[tuple[str, I64]]:
        return ((reason, np.unique(places)) for reason, places in self._places.items())

    def mask(self, size: int) -> np.ndarray:
        has_any = np.zeros(size, bool)
        for places in self._places.values():
            has_any[places] = True
        return has_any
