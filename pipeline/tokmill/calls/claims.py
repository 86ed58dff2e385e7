"""Which calls repeat others, as the keys by which a run finds that out across its files."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.calls.call import Call

Role = Literal["SAME", "COVERS", "COVERED"]


def claims_of(
    calls: Sequence[Call], places: Sequence[int], size: int
) -> Iterator[tuple[Role, pa.Array, np.ndarray | None]]:
    """The roles, keys and ranks of `size` output rows, of which those at `places` are the calls."""
    claiming = [
        (at, c)
        for at, c in zip(places, calls, strict=True)
        if c.identity or c.covers or c.covered_by
    ]
    ranks = np.zeros(size, np.int64)
    ranks[[at for at, _ in claiming]] = [call.rank for _, call in claiming]
    listed: dict[Role, list[Sequence[str | None]]] = {
        "SAME": [(call.identity, call.second_identity) for _, call in claiming],
        "COVERS": [call.covers for _, call in claiming],
        "COVERED": [call.covered_by for _, call in claiming],
    }
    for role, of_calls in listed.items():
        for number in range(max(map(len, of_calls), default=0)):
            keys = [""] * size
            for (at, _), own in zip(claiming, of_calls, strict=True):
                keys[at] = encodable(own[number] or "") if number < len(own) else ""
            if (is_made := np.fromiter(map(bool, keys), bool, size)).any():
                texts = columns.null_unless(columns.to_arrow_strings(keys), is_made)
                yield role, texts, ranks if role == "SAME" else None


def encodable(text: str) -> str:
    """JSON text can spell half a surrogate pair."""
    return text if text.isascii() else text.encode(errors="replace").decode()
