"""Many tokenizers put tokens around each text that their model reads, as BERT's does."""

from typing import NamedTuple


class Wrapping(NamedTuple):
    """These are the ids that stand before a text, and after it."""

    start: tuple[int, ...] = ()
    end: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        return len(self.start) + len(self.end)
