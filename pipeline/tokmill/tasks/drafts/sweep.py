"""This module decides which settings a run replays."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tokmill.base.errors import DataError, UsageError
from tokmill.inputs.batch import Batch
from tokmill.serving import search
from tokmill.serving.drafters.shared.drafter import Drafter, Setting
from tokmill.serving.engines import Engine
from tokmill.serving.specs import known_drafters, parse_specs
from tokmill.serving.step_cost import ReplayCosts
from tokmill.tasks.drafts import DraftsOptions, format_1
from tokmill.tasks.drafts.search_sample import sample_of
from tokmill.tasks.drafts.sources import RequestSource

# The run finds repeats only after all files have been replayed, when a drafter has learnt them.
_WOULD_LEARN_REPEATS = (
    "--unique-by finds repeats only after the replay, so a drafter that remembers earlier requests "
    "would learn them and score too well. Remove the repeats from the input, and leave out "
    "--unique-by, to replay {names}."
)
_CHOSEN_FOR_ANOTHER = (
    "The output folder's settings were chosen for another {what}. Search again with --overwrite."
)


class Sweep:
    """A sweep is the settings of a run.

    They are those of `--drafter`, if it is given. Otherwise they start as a coarse grid, and
    `search` replaces them with the best ones.
    """

    def __init__(self, options: DraftsOptions, costs: ReplayCosts) -> None:
        self._options = options
        self._costs = costs
        self._searched_costs: Any = None  # those that the settings were chosen for, as JSON
        self._left_out_names = ""  # of the drafters that `--unique-by` keeps out of the search
        self.is_searched = not options.drafter
        self.settings = self._coarse_grid() if self.is_searched else self._given_settings()

    def _given_settings(self) -> list[Setting]:
        try:
            settings = parse_specs(self._options.drafter, self._options.engine)
        except ValueError as error:
            raise UsageError(f"--drafter: {error}.") from None
        if self._lacks_draft_ids(settings):
            raise UsageError(
                "draft-model needs --draft-column, which names a column with the draft model's "
                "most probable id for each token of the reply."
            )
        remembering_names = _names_of_remembering(settings)
        if self._options.unique_by and remembering_names:
            raise UsageError(_WOULD_LEARN_REPEATS.format(names=remembering_names))
        return settings

    def _coarse_grid(self) -> list[Setting]:
        engine = self._options.engine
        grid = search.coarse_grid(engine, has_draft_ids=bool(self._options.draft_column))
        if engine and not _any_runs_on(grid, engine):
            raise UsageError(
                f"--engine: no drafter of {engine.title} is known. The earliest version that can "
                f"be replayed is {_earliest_version(engine.name)}."
            )
        if self._options.unique_by:
            self._left_out_names = _names_of_remembering(grid)
            grid = [setting for setting in grid if not setting.remembers]
            if all(setting.is_bound for setting in grid):
                raise UsageError(_WOULD_LEARN_REPEATS.format(names=self._left_out_names))
        return grid

    def _lacks_draft_ids(self, settings: Sequence[Setting]) -> bool:
        needs_them = any(setting.needs_draft_ids for setting in settings)
        return needs_them and not self._options.draft_column

    def search(
        self,
        earlier_options: Mapping[str, Any] | None,
        files: Sequence[Iterator[Batch]],
        source: RequestSource,
    ) -> None:
        """Choose the settings on a sample of the files, unless the output folder has some."""
        if earlier_options and self._reuse_earlier_search(earlier_options):
            return
        sample = sample_of(files, source)
        try:
            finalists = search.finalists(self.settings, sample, self._costs, self._options.workers)
        except MemoryError as error:
            raise DataError(
                f"the search for the best settings ran out of memory ({error}). Give the settings "
                "with --drafter, so that no search is needed."
            ) from None
        self.settings = finalists
        self._searched_costs = self._costs_as_json()

    def _reuse_earlier_search(self, earlier_options: Mapping[str, Any]) -> bool:
        """Keep a folder's settings, so that a rerun replays nothing. Say whether that works."""
        stored = format_1.upgraded_options(earlier_options)
        if "searched_for" not in stored:
            return False
        settings = parse_specs(stored["drafters"])
        if self._lacks_draft_ids(settings):
            return False
        if self._options.engine and not _any_runs_on(settings, self._options.engine):
            return False
        self.settings = settings
        self._searched_costs = stored["searched_for"]
        return True

    def _costs_as_json(self) -> dict[str, Any]:
        return {"step_cost": self._costs.step.points, "draft_cost": self._costs.draft_model}

    def resolved_options(self) -> dict[str, Any]:
        """Return what an output folder stores of the sweep."""
        resolved: dict[str, Any] = {"drafters": [setting.spec for setting in self.settings]}
        if self._searched_costs:
            resolved["searched_for"] = self._searched_costs
        return resolved

    def caveats(self) -> Iterator[str]:
        """Yield the reasons why a search may have missed the best setting."""
        if not self.is_searched:
            return
        if self._left_out_names:
            yield _WOULD_LEARN_REPEATS.format(names=self._left_out_names)
        if self._searched_costs != self._costs_as_json():
            yield _CHOSEN_FOR_ANOTHER.format(what="cost")
        elif not self._has_every_default():
            yield _CHOSEN_FOR_ANOTHER.format(what="engine")

    def _has_every_default(self) -> bool:
        """Say whether each drafter's defaults are among the settings, as after a new search."""
        default_specs: dict[type[Drafter], str] = {}
        for setting in self._coarse_grid():  # It has each drafter's defaults first.
            default_specs.setdefault(setting.drafter, setting.spec)
        specs = {setting.spec for setting in self.settings}
        return specs.issuperset(default_specs.values())


def _any_runs_on(settings: Sequence[Setting], engine: Engine) -> bool:
    return any(setting.runs_on(engine) for setting in settings)


def _earliest_version(engine_name: str) -> str:
    """Return the first version of an engine that has a drafter which can be replayed."""
    versions = []
    for drafter in known_drafters().values():
        versions += [support.since for support in drafter.support if support.engine == engine_name]
    return ".".join(map(str, min(versions)))


def _names_of_remembering(settings: Sequence[Setting]) -> str:
    names = [setting.name for setting in settings if setting.remembers]
    return ", ".join(dict.fromkeys(names))
