"""A folder stores the options that decided its results, and a later run is held to them."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from tokmill.base.errors import UsageError
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.store.upgrades import upgraded_options


def stored_options(bound: BoundJob) -> dict[str, Any]:
    """Return the options that decide the results, as they are read back from JSON."""
    deciding = {
        "job": bound.job.name,
        **bound.options.deciding_results(),
        **bound.spec.resolved_options,
    }
    return json.loads(json.dumps(deciding))  # type: ignore[no-any-return]


def replaces_results(bound: BoundJob, earlier_options: Mapping[str, Any] | None) -> bool:
    """Say whether results of other options are replaced. Without `--overwrite`, refuse that."""
    changes = _changed_options(bound, earlier_options) if earlier_options else []
    if changes and not bound.options.overwrite:
        raise UsageError(
            f"{bound.options.out} holds results made with other options: {'; '.join(changes)}. "
            "Give another folder to --out, or replace them with --overwrite."
        )
    return bool(changes)


def _changed_options(bound: BoundJob, earlier_options: Mapping[str, Any]) -> list[str]:
    """Describe each difference. Of another job's results, describe only that."""
    current = stored_options(bound)
    earlier = upgraded_options(earlier_options, current, bound.options)
    names = list(earlier | current) if earlier["job"] == current["job"] else ["job"]
    return [
        f"{name} was {json.dumps(earlier.get(name))} and is {json.dumps(current.get(name))}"
        for name in names
        if earlier.get(name) != current.get(name) and name not in _changeable_options(bound)
    ]


def _changeable_options(bound: BoundJob) -> Collection[str]:
    """Return the options in which a run may differ from the stored results that it builds on."""
    can_regroup = bound.options.is_ledger and not bound.metrics.reduce_inputs
    return ("group_by", "timezone") if can_regroup else ()
