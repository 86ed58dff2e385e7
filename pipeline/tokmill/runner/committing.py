"""This module carries out a plan in a store."""

import collections
from collections.abc import Sequence

from tokmill.base.array_types import I64
from tokmill.runner.plan import FileWork, Plan
from tokmill.runner.shard_tasks import ShardResult, ShardTask
from tokmill.runner.store import line_hashes
from tokmill.runner.store.bundles import Bundle
from tokmill.runner.store.manifest import StoredFile
from tokmill.runner.store.setting_keys import SettingKey
from tokmill.runner.store.store import Store, parts_of
from tokmill.runner.stored_options import stored_options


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
        if self._gives_up_all_results() or self._mends_damage():
            store.withdraw_summary()  # Otherwise it stays true until all shards are computed.
        store.tidy()
        hashed_bundles = self._stage_line_hashes()
        store.sync_staging()
        with store.manifest.transaction():
            self._record_settings()
            self._record_order()
            self._record_files()
            for bundle in hashed_bundles:
                store.manifest.update_bundle(bundle)
        if plan.removed or plan.new_line_hashes:
            store.tidy()

    def _gives_up_all_results(self) -> bool:
        """Say whether nothing that is stored is built on, as after a change of options."""
        removed = {old.id for old in self._plan.removed}
        return bool(removed) and all(old.id in removed for old in self._store.files())

    def _mends_damage(self) -> bool:
        replaced = [work.replaces for work in self._plan.work if work.replaces]
        return not all(map(self._store.is_intact, replaced))

    def _stage_line_hashes(self) -> list[Bundle]:
        """Store the line hashes that the plan has found, and return the bundles that gain them.

        A file's first shard takes them all, and its others take none.
        """
        by_bundle: dict[Bundle, dict[int, I64]] = collections.defaultdict(dict)
        for old, hashes in self._plan.new_line_hashes:
            for number, shard in old.shards.items():
                by_bundle[shard.bundle][shard.member] = hashes[:0] if number else hashes
                shard.facts.first_line = int(hashes[0]) if len(hashes) else None
        for bundle, by_member in by_bundle.items():
            line_hashes.stage(bundle, by_member, self._store)
        return list(by_bundle)

    def _record_settings(self) -> None:
        bound = self._plan.bound
        settings = {
            SettingKey.OPTIONS: stored_options(bound),
            SettingKey.SAVED_STATE: bound.spec.saved_state,
            SettingKey.FOLDER_MEMORY: self._plan.memory.as_json(),
        }
        for key, value in settings.items():
            if self._store.setting(key) != value:
                self._store.manifest.set(key, value)

    def _record_order(self) -> None:
        """Note where the files that have just expired stand, before others take their names."""
        if not all(old.is_gone for old in self._plan.kept_without_input):
            self._store.manifest.set(SettingKey.ORDER, [old.id for old in self._store.files()])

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

        All members of a bundle must be among them. The same transaction removes what the files
        that are now complete replace.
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
            unused_parts = store.manifest.remove(replaced)
        store.publish(parts_of(completed), unused_parts)

    def _add_shard(self, work: FileWork, number: int, result: ShardResult) -> StoredFile:
        manifest = self._store.manifest
        if not work.stored:
            shard_count = len(work.shards)
            work.stored = manifest.add_file(
                work.file, work.revision, shard_count, work.declared_schema
            )
        stored = work.stored
        manifest.add_shard(stored, number, result.shard)
        if result.contents:
            stored.contents = result.contents
            stored.stamp = work.file.stamp
            stored.shard_count = max(stored.shard_count, number + 1)  # a log may have gained one
            manifest.update_file(stored)
        return stored
