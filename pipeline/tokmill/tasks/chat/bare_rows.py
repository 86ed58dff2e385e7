"""This module measures the calls that have only their columns in `rows/`, and no details.

Formats 1 and 2 stored them so. Their reasons, and the kinds of their costs, are not known by call.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokmill.base import columns
from tokmill.inputs.timestamps import Clock
from tokmill.runner.job import Remeasured
from tokmill.tasks.chat import breakdowns
from tokmill.tasks.chat.measures import unmeasured_calls
from tokmill.traffic.billing.bill import Basis


def remeasured(
    in_rows: Mapping[str, pa.Array], clock: Clock, compared_models: Sequence[str]
) -> Remeasured:
    is_free = _has_basis(in_rows, Basis.FREE)
    is_priced = columns.present(in_rows["cost_usd"])
    has_no_reply = columns.with_zeros(in_rows["completion_tokens"]) == 0
    # A row does not say whether its count or its cost is the estimate, so both are taken for one.
    is_estimate = columns.with_zeros(in_rows["estimated"]).astype(bool)
    metrics = {
        **in_rows,
        **unmeasured_calls(in_rows, is_free),
        "unpriced_rows": columns.to_arrow(~is_priced),
        "estimated_cost_rows": columns.to_arrow(is_estimate & is_priced),
        "prompt_only_rows": columns.to_arrow(_has_basis(in_rows, Basis.COUNTED) & has_no_reply),
    }
    return Remeasured(metrics, breakdowns.of_bare_rows(metrics, clock, compared_models))


def _has_basis(in_rows: Mapping[str, pa.Array], basis: Basis) -> np.ndarray:
    name = columns.repeated(basis.name.lower(), 1)[0]
    return columns.with_zeros(pc.equal(in_rows["cost_basis"], name)).astype(bool)
