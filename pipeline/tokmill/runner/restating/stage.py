"""This module restates the bundles that do not answer a run's questions, one at a time.

Each is replaced whole or not at all, so a run that is killed here is taken up again.
"""

from collections.abc import Iterable, Sequence

from tokmill.runner.bound_job import BoundJob
from tokmill.runner.reducing import repacking
from tokmill.runner.reducing.placing import PlacedBundle
from tokmill.runner.restating.conditions import StoredConditions
from tokmill.runner.restating.restatement import Restatement
from tokmill.runner.store.store import Store


def outdated(bound: BoundJob, bundles: Iterable[PlacedBundle]) -> list[PlacedBundle]:
    """Return the bundles that should be restated, and can be with no loss."""
    return [
        placed
        for placed in bundles
        if placed.bundle.facts.statement.can_be_restated
        and not placed.bundle.facts.statement.answers(bound.statement)
    ]


def restate(
    bound: BoundJob,
    store: Store,
    bundles: Sequence[PlacedBundle],
    conditions: StoredConditions | None = None,
) -> None:
    for placed in bundles:
        bundle = Restatement(bound, store, placed, conditions).new_bundle()
        repacking.replace_bundles(store, [placed], bundle)
