"""This module builds rows from some of their JSON columns, in one call of the parser.

That takes half the time of parsing each cell by itself and putting the rows together in Python.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.inputs.cells.base import Cells
from tokmill.inputs.cells.json import JsonCells
from tokmill.inputs.cells.json_kernels.objects import write_objects
from tokmill.inputs.json_bytes import LIST_END, LIST_START
from tokmill.inputs.json_text import parse_strictly
from tokmill.jit.intrinsics import BLOCK_BYTES


def objects_of(named_cells: Mapping[str, Cells], indices: I64) -> list[dict[str, Any]] | None:
    """Return an object for each index, with those of its cells that are not null.

    Return None if the cells are not all of one JSON text, or if any needs the lenient parser.
    """
    all_cells = [cells for cells in named_cells.values() if isinstance(cells, JsonCells)]
    if not (len(indices) and all_cells) or len(all_cells) < len(named_cells):
        return None
    text, _, _ = all_cells[0].spans()
    starts, ends = np.empty((2, len(indices), len(all_cells)), np.int64)
    for number, cells in enumerate(all_cells):
        own_text, own_starts, own_ends = cells.spans()
        if own_text is not text:
            return None
        starts[:, number] = own_starts[indices]
        ends[:, number] = np.where(cells.present()[indices], own_ends[indices], starts[:, number])

    keys = columns.TextRows.joining([f"{json.dumps(name)}:".encode() for name in named_cells])
    sizes_of_members = np.where(ends > starts, ends - starts + np.diff(keys.offsets) + len(","), 0)
    room = len("[") + sizes_of_members.sum() + len(indices) * len("{},") + BLOCK_BYTES
    out = np.empty(room, np.uint8)
    size = write_objects(text, starts.ravel(), ends.ravel(), *keys, out[1:])
    out[0] = LIST_START
    out[size] = LIST_END  # in place of the last comma
    try:
        objects: list[dict[str, Any]] = parse_strictly(out[: size + 1].data)
    except (ValueError, RecursionError):
        return None
    return objects
