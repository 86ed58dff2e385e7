"""This module reads a job's own output folder, when that is named as its input.

The run works on a copy, so the folder is never changed, and may be one that the user can only
read. No lock is taken either, since that would make the folder's nightly run fail.
"""

import contextlib
import json
import logging
from collections.abc import Sequence
from pathlib import Path

from tokmill.base.errors import DataError, UsageError
from tokmill.inputs.batch import FILE_COLUMNS
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.computing import Computed
from tokmill.runner.job import Job
from tokmill.runner.reducing import placing, repacking
from tokmill.runner.restating import planning, stage
from tokmill.runner.restating.conditions import StoredConditions
from tokmill.runner.restating.stored_rows import knows_column
from tokmill.runner.selection import conditions_of
from tokmill.runner.spec import EarlierRun, Inputs
from tokmill.runner.store.setting_keys import SettingKey
from tokmill.runner.store.snapshot import FolderChanged, Snapshot
from tokmill.runner.store.store import Store
from tokmill.runner.stored_options import stored_options

_TRIES = 5  # at a folder that its own run is changing
_READ_FROM = "read_from"  # among the stored options of a copy, this names the folder
# Any run may ask these of stored rows.
_QUESTIONS = ("group_by", "timezone", "where", "since", "until", "date_order")
# These say what the columns of the stored rows are, so a run takes them from the folder.
_INHERITED = ("keep", "time_column")

_log = logging.getLogger(__name__)


def read_folder(job: Job, folder: Path, store: Store) -> Computed:
    """Fill the store with the folder's rows, as far as they meet the run's conditions."""
    _check_use(job, folder, store)
    tries_left = _TRIES
    while True:
        try:
            with contextlib.closing(Snapshot(folder)) as snapshot:
                bound = _bound_to(job, snapshot)
                asks_anew = _differs(bound, snapshot, job.preflight().options_of_stored_rows or ())
                _check_columns(bound, snapshot)
                snapshot.copy_into(store, stored_options(bound) | {_READ_FROM: str(folder)})
            break
        except FolderChanged:
            tries_left -= 1
            if not tries_left:
                raise

    conditions = StoredConditions(bound)
    if conditions or asks_anew:
        _restate_all(bound, store, conditions)
    gone = sum(file.is_gone for file in store.files())
    return Computed(bound, shards=0, files_without_input=gone, has_new_groups=True)


def _check_use(job: Job, folder: Path, store: Store) -> None:
    options = job.options
    if len(options.inputs) > 1:
        raise UsageError(
            f"{folder} is an output folder, whose rows may be in the other inputs too. Name it "
            "alone."
        )
    if options.out and options.out.resolve() == folder:
        raise UsageError(
            f"{folder} is both the input and --out. To only read it, leave --out out. To change "
            "it, give the new options to the run that names its logs, even if those are gone."
        )
    if options.is_ledger:
        raise UsageError(f"{folder} is an output folder, and no log. Leave --missing keep out.")
    earlier = store.setting(SettingKey.OPTIONS) if store.files() else None
    if earlier and _READ_FROM not in earlier:
        raise UsageError(
            f"{options.out} holds results of its own. Give another --out, or leave it out."
        )
    if earlier and earlier[_READ_FROM] != str(folder) and not options.overwrite:
        raise UsageError(
            f"{options.out} holds the rows of {earlier[_READ_FROM]}. Give another folder to --out, "
            "or replace them with --overwrite."
        )


def _bound_to(job: Job, snapshot: Snapshot) -> BoundJob:
    stored = snapshot.setting(SettingKey.OPTIONS)
    if not stored:
        raise DataError(f"{snapshot.path} has no results yet. Run the job into it first.")
    if stored["job"] != job.name:
        raise UsageError(
            f"{snapshot.path} holds results of {stored['job']}, which {job.name} cannot read. "
            "Name the logs themselves."
        )
    if stored["head"] or stored.get("sample"):
        raise UsageError(f"{snapshot.path} holds only a trial, made with --head or --sample.")

    options = job.options
    inherited = {name: stored[name] for name in _INHERITED if options.is_default(name)}
    if not options.was_given("timezone"):  # so that its days are those of the folder's own runs
        inherited["timezone"] = stored.get("timezone")
    job = options.replaced(**inherited).job()
    spec = job.bind(Inputs([]), EarlierRun(stored, snapshot.setting(SettingKey.SAVED_STATE)))
    bound = BoundJob(job, spec, planning.statements_of(snapshot.files()))

    askable = (*_QUESTIONS, *(job.preflight().options_of_stored_rows or ()))
    for name, option in options.declared().items():
        is_given = option.decides_results and not options.is_default(name)
        if is_given and name not in askable and _differs(bound, snapshot, [name]):
            raise UsageError(
                f"{option.flag} decides how logs are read, and {snapshot.path} has only what was "
                f"read with {name} {json.dumps(stored.get(name))}. Leave it out, or name the logs."
            )
    return bound


def _differs(bound: BoundJob, snapshot: Snapshot, names: Sequence[str]) -> bool:
    """Say whether any of these options is given, with another value than the folder's."""
    current = stored_options(bound)
    stored = snapshot.setting(SettingKey.OPTIONS)
    given = (name for name in names if not bound.options.is_default(name))
    return any(current[name] != stored.get(name) for name in given)


def _check_columns(bound: BoundJob, snapshot: Snapshot) -> None:
    """Refuse a column that no stored row has, which may be a typing error."""
    shards = [(file, shard) for file in snapshot.files() for shard in file.shards.values()]
    lacking = [
        group.column
        for group in bound.input_groups()
        if not any(planning.knows_group(bound, file, shard, group) for file, shard in shards)
    ]
    for _, (column, *_) in conditions_of(bound.options, bound.metrics):
        is_stored = any(
            knows_column(bound, file, shard.bundle.facts.statement, column, is_time=True)
            for file, shard in shards
        )
        if not (is_stored or column in bound.metrics.groupable):
            lacking.append(column)
    if shards and lacking:
        raise UsageError(
            f"{snapshot.path} has not stored {lacking[0]} with its rows. They have: "
            f"{', '.join(_stored_names(bound))}."
        )


def _stored_names(bound: BoundJob) -> list[str]:
    names = [*bound.metrics.groupable, *FILE_COLUMNS, *bound.options.keep]
    for stored in {column for statement in bound.earlier for column in statement.columns}:
        names.append(f"{stored.column} (as a time)" if stored.is_time else stored.column)
    return sorted(names)


def _restate_all(bound: BoundJob, store: Store, conditions: StoredConditions) -> None:
    """Restate even the bundles that lose figures by that, since these are only copies."""
    shards = placing.placed_shards(store.files())
    for placed in placing.placed_bundles(shards):
        if placed.has_lost_members:
            repacking.repack(bound, store, [placed])
    stage.restate(bound, store, placing.placed_bundles(shards), conditions)
    conditions.check_unjudged_rows()
