"""Carrying out a plan in a store."""

from collections.abc import Sequence

from tokmill.runner.plan import FileWork, Plan, stored_options
from tokmill.runner.shard import ShardResult, ShardTask
from tokmill.runner.store import parts
from tokmill.runner.store.manifest import SAVED_STATE
from tokmill.runner.store.store import Store, parts_of


class Committer:
    def __init__(self, store: Store, plan: Plan) -> None:
        """The first thing that changes the store."""
        self._store, self._work = store, {work.file.location: work for work in plan.work}
        store.create()
        if plan.work or plan.removed or any(old.name != file.name for old, file in plan.moved):
            store.withdraw_summary()
        store.tidy()
        for old, hashes in plan.found_lines:
            table = parts.of_lines(hashes)
            for shard in old.shards.values():
                shard.parts[parts.LINES] = parts.written([table], store.staging, parts.LINES)
                shard.facts.first_line, table = int(hashes[0]) if len(hashes) else None, table[:0]
        store.sync_staging()
        with (manifest := store.manifest).transaction():
            for name, value in (
                ("options", stored_options(plan.bound)),
                (SAVED_STATE, plan.bound.spec.saved_state),
            ):
                if store.setting(name) != value:
                    manifest.set(name, value)
            manifest.remove(plan.removed)
            for old, file in plan.moved:
                old.location, old.name, old.is_gone = file.location, file.name, False
                # A log that has grown takes its new stamp only with its new rows.
                old.stamp = "" if file.location in self._work else file.stamp
                manifest.update_file(old)
            for old in plan.kept_without_input:
                if not old.is_gone:
                    old.is_gone = True
                    manifest.update_file(old)
            for old, _ in plan.moved + plan.found_lines:  # format 1 has no name in its shards
                for number in old.shards:
                    manifest.update_shard(old, number)
        if plan.removed or plan.found_lines:
            store.tidy()

    def commit(self, results: Sequence[tuple[ShardTask, ShardResult]]) -> None:
        """In one transaction, which is most of what a small file costs."""
        self._store.sync_staging()
        with self._store.manifest.transaction():
            done = [work for task, result in results if (work := self._add(task, result))]
            replaced = [work.replaces for work in done if work.replaces]
            self._store.manifest.remove(replaced)
        self._store.publish(parts_of(w.stored for w in done if w.stored), parts_of(replaced))

    def _add(self, task: ShardTask, result: ShardResult) -> FileWork | None:
        """Gives the file's work if that is now complete."""
        work, manifest, number = (
            self._work[task.file.location],
            self._store.manifest,
            task.shard.number,
        )
        stored = work.stored = work.stored or manifest.add_file(
            work.file, work.revision, len(work.shards), work.declared_schema
        )
        manifest.add_shard(stored, number, result.shard, result.tallies)
        if result.contents:
            stored.contents, stored.stamp = result.contents, work.file.stamp
            stored.shard_count = max(stored.shard_count, number + 1)
            manifest.update_file(stored)
        return work if stored.is_complete else None
