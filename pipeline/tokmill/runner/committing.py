"""This module carries out a plan in a store."""

from collections.abc import Sequence

from tokmill.base.array_types import I64
from tokmill.runner.plan import FileWork, Plan, stored_options
from tokmill.runner.shard import ShardResult, ShardTask
from tokmill.runner.store import parts
from tokmill.runner.store.manifest import StoredFile
from tokmill.runner.store.setting_keys import SettingKey
from tokmill.runner.store.store import Store, parts_of


class Committer:
    """A committer is the first thing in a run that changes the store."""

    def __init__(self, store: Store, plan: Plan) -> None:
        self._store = store
        self._plan = plan
        self._work_by_location = {work.file.location: work for work in plan.work}

    def begin(self) -> None:
        """Commit all of the plan that needs no computing. Call this before any shard is run."""
        store = self._store
        plan = self._plan
        store.create()
        renames = any(old.name != file.name for old, file in plan.moved)
        if plan.work or plan.removed or renames:
            store.withdraw_summary()
        store.tidy()
        for old, hashes in plan.new_line_hashes:
            self._stage_line_hashes(old, hashes)
        store.sync_staging()
        with store.manifest.transaction():
            self._record_settings()
            self._record_files()
        if plan.removed or plan.new_line_hashes:
            store.tidy()

    def _stage_line_hashes(self, old: StoredFile, hashes: I64) -> None:
        """Give a stored file's first shard all its line hashes, and the others an empty part."""
        first_line = int(hashes[0]) if len(hashes) else None
        table = parts.line_hash_table(hashes)
        for shard in old.shards.values():
            part = parts.write_part([table], self._store.staging, parts.LINE_HASHES)
            shard.parts[parts.LINE_HASHES] = part
            shard.facts.first_line = first_line
            table = table.slice(0, 0)

    def _record_settings(self) -> None:
        bound = self._plan.bound
        settings = {
            SettingKey.OPTIONS: stored_options(bound),
            SettingKey.SAVED_STATE: bound.spec.saved_state,
        }
        for key, value in settings.items():
            if self._store.setting(key) != value:
                self._store.manifest.set(key, value)

    def _record_files(self) -> None:
        manifest = self._store.manifest
        plan = self._plan
        manifest.remove(plan.removed)
        for old, file in plan.moved:
            old.location = file.location
            old.name = file.name
            old.is_gone = False
            # A log that has grown takes its new stamp only with its new rows.
            old.stamp = "" if file.location in self._work_by_location else file.stamp
            manifest.update_file(old)
        for old in plan.kept_without_input:
            if not old.is_gone:
                old.is_gone = True
                manifest.update_file(old)
        for old, _ in plan.new_line_hashes:
            for number in old.shards:
                manifest.update_shard(old, number)

    def commit(self, results: Sequence[tuple[ShardTask, ShardResult]]) -> None:
        """Commit these shards in one transaction, which is most of what a small file costs.

        The same transaction removes what the files that are now complete replace.
        """
        store = self._store
        completed = []
        replaced = []
        store.sync_staging()
        with store.manifest.transaction():
            for task, result in results:
                work = self._work_by_location[task.file.location]
                stored = self._add_shard(work, task.shard.number, result)
                if stored.is_complete:
                    completed.append(stored)
                    if work.replaces:
                        replaced.append(work.replaces)
            store.manifest.remove(replaced)
        store.publish(parts_of(completed), parts_of(replaced))

    def _add_shard(self, work: FileWork, number: int, result: ShardResult) -> StoredFile:
        manifest = self._store.manifest
        if not work.stored:
            shard_count = len(work.shards)
            work.stored = manifest.add_file(
                work.file, work.revision, shard_count, work.declared_schema
            )
        stored = work.stored
        manifest.add_shard(stored, number, result.shard, result.tallies)
        if result.contents:
            stored.contents = result.contents
            stored.stamp = work.file.stamp
            stored.shard_count = max(stored.shard_count, number + 1)  # a log may have gained one
            manifest.update_file(stored)
        return stored
