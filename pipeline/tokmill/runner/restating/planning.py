"""This module tells a plan what can be had from stored rows, and what needs their input."""

import collections
import logging
import os.path
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tokmill.inputs.batch import FILE_COLUMNS
from tokmill.inputs.files import MANIFEST
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.job import Job, RestatingJob
from tokmill.runner.option_values import GroupBy
from tokmill.runner.restating.regrouping import source_of
from tokmill.runner.restating.stored_rows import knows_column, stretches_of
from tokmill.runner.store.bundles import Bundle
from tokmill.runner.store.manifest import StoredFile, StoredShard
from tokmill.runner.store.statements import Statement
from tokmill.runner.store.store import Store

_log = logging.getLogger(__name__)


def folder_among_inputs(job: Job) -> Path | None:
    """Return an input that is an output folder, if the job reads the stored rows of such."""
    if job.preflight().options_of_stored_rows is None:
        return None
    for given in job.options.inputs:
        if isinstance(given, str) and os.path.exists(Path(os.path.expanduser(given), MANIFEST)):
            return Path(given).expanduser().resolve()
    return None


def statements_of(files: Sequence[StoredFile]) -> frozenset[Statement]:
    return frozenset(
        shard.bundle.facts.statement for file in files for shard in file.shards.values()
    )


def needs_input(bound: BoundJob, file: StoredFile) -> bool:
    """Say whether computing a file again would tell more of the run's groups than its rows do."""
    for statement in statements_of([file]):
        if statement.timezone != bound.options.timezone:  # It decides how some times are read.
            return True
        # A row is bad if it has no key in a group, so other groups may have other bad rows.
        can_be_regrouped = statement.can_be_restated and file.is_faultless
        if not (can_be_regrouped or statement.has_groups_of(bound.statement)):
            return True
    return not all(
        knows_group(bound, file, shard, group)
        for shard in file.shards.values()
        for group in bound.input_groups()
    )


def knows_group(bound: BoundJob, file: StoredFile, shard: StoredShard, group: GroupBy) -> bool:
    """Say whether a stored shard has its keys in a group that is not a metric."""
    statement = shard.bundle.facts.statement
    if not statement.can_be_restated and source_of(group, statement, bound.options.timezone):
        return True
    is_in_rows = knows_column(bound, file, statement, group.column, is_time=bool(group.period))
    return is_in_rows and isinstance(bound.job, RestatingJob)


def has_new_groups(bound: BoundJob, earlier_options: Mapping[str, Any]) -> bool:
    """Say whether this run is the one that changes its folder's groups or its zone."""
    group_by = tuple(earlier_options["group_by"])
    earlier = Statement(group_by, earlier_options.get("timezone", "UTC"))
    return not earlier.has_groups_of(bound.statement)


def has_unseen_column(bound: BoundJob) -> bool:
    """Say whether the run is grouped by a column that no earlier one has read."""
    seen = {group.column for statement in bound.earlier for group in statement.groups}
    seen |= {stored.column for statement in bound.earlier for stored in statement.columns}
    seen |= {*bound.options.keep, *FILE_COLUMNS, bound.options.time_column or ""}
    return any(group.column not in seen for group in bound.input_groups())


def warn_of_new_zone(
    bound: BoundJob, earlier_options: Mapping[str, Any], gone: Sequence[StoredFile]
) -> None:
    if gone and earlier_options.get("timezone", "UTC") != bound.options.timezone:
        _log.warning(
            "Rows whose input is gone keep their times. Any time that stated no zone stays in the "
            "zone of the run that read it."
        )


def carry_over(bound: BoundJob, store: Store, by_new_name: Mapping[str, StoredFile]) -> None:
    """Show the job the stored rows of the files that are to be computed again."""
    job = bound.job
    if not (isinstance(job, RestatingJob) and job.carries_over):
        return
    # A file's shards go by turns, so that its rows come in order and each bundle is read once.
    names: dict[tuple[int, Bundle], dict[int, str]] = collections.defaultdict(dict)
    for name, file in by_new_name.items():
        if store.is_intact(file):
            for number, shard in file.shards.items():
                names[number, shard.bundle][shard.member] = name
    for number, bundle in sorted(names, key=lambda key: key[0]):
        by_member = names[number, bundle]
        for stretch in stretches_of(bound, store, bundle):
            bounds = np.searchsorted(stretch.rows, bundle.starts()).tolist()
            for member, name in by_member.items():
                start, end = bounds[member : member + 2]
                if start < end:
                    job.carry_over(name, stretch.sliced(start, end).for_job(bound))
