"""These are the old names of `row_warnings`."""

# TEMPORARY: the whole file

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.runner.job import Breakdown
from tokmill.tasks import row_warnings
from tokmill.tasks.row_warnings import RowWarning


def breakdown(flags: Mapping[str, np.ndarray]) -> dict[str, Breakdown]:
    return row_warnings.breakdowns({RowWarning(kind): rows for kind, rows in flags.items()})


def summarise(summary: dict[str, Any], breakdowns: Mapping[str, pa.Table]) -> None:
    summary["notes"] = row_warnings.count_and_warn(breakdowns)
