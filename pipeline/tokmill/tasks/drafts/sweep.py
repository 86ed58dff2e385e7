"""Which settings a run replays: those given, those that a search finds, or those of its folder."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tokmill.base.errors import DataError, UsageError
from tokmill.inputs.batch import Batch
from tokmill.serving import search
from tokmill.serving.drafters.shared.drafter import Setting
from tokmill.serving.drafters.shared.requests import Traffic
from tokmill.serving.specs import known_drafters, parse_specs
from tokmill.serving.step_cost import ReplayCosts
from tokmill.tasks.drafts import DraftsOptions
from tokmill.tasks.drafts.sources import Source
from tokmill.traffic.duplicates import SeenCalls

# The search's sample: the starts of some files, which share this many tokens.
SAMPLED_FILES, SAMPLED_REPLY_TOKENS, SAMPLED_TOKENS = 8, 50_000, 2_000_000
_SWEEP_OF_FORMAT_1 = "9e41502d58305e4a"  # a digest of the fixed sweep that was the default there
# Repeats are known only after all files have been replayed, by when a memory has learnt them.
_LEARNS_REPEATS = (
    "--unique-by cannot keep repeats from a drafter that remembers earlier requests, which would "
    "guess them whole. Remove the repeats from the input to replay {}."
)


class Sweep:
    def __init__(self, options: DraftsOptions, costs: ReplayCosts) -> None:
        self._options, self._costs = options, costs
        self._searched_for: Any = None  # the costs that the search had, as they are stored
        self._left_out = ""  # the drafters that the search cannot take
        self.is_searched = not options.drafter
        self.settings = self._coarse_grid() if self.is_searched else self._given()

    def _given(self) -> list[Setting]:
        try:
            settings = parse_specs(self._options.drafter, self._options.engine)
        except ValueError as error:
            raise UsageError(f"--drafter: {error}.") from None
        if not self._can_replay(settings):
            raise UsageError("draft-model needs --draft-column, with that model's ids.")
        if self._options.unique_by and (names := _remembering(settings)):
            raise UsageError(_LEARNS_REPEATS.format(names))
        return settings

    def _coarse_grid(self) -> list[Setting]:
        engine = self._options.engine
        grid = search.coarse_grid(engine, has_draft_ids=bool(self._options.draft_column))
        if engine and not any(one.runs_on(engine) for one in grid):
            first = min(
                support.since
                for drafter in known_drafters().values()
                for support in drafter.support
                if support.engine == engine.name
            )
            raise UsageError(
                f"--engine: no drafter of {engine.title} is known. The earliest version that can "
                f"be replayed is {'.'.join(map(str, first))}."
            )
        if self._options.unique_by:
            self._left_out = _remembering(grid)
            grid = [one for one in grid if not one.remembers]
            if not any(one.drafter.engine for one in grid):
                raise UsageError(_LEARNS_REPEATS.format(self._left_out))
        return grid

    def _can_replay(self, settings: Sequence[Setting]) -> bool:
        return bool(self._options.draft_column) or not any(one.needs_draft_ids for one in settings)

    def search(
        self, earlier: Mapping[str, Any] | None, files: Sequence[Iterator[Batch]], source: Source
    ) -> None:
        """A folder keeps the settings that it was searched with, so a rerun replays nothing."""
        if earlier and _was_searched(earlier):
            kept, engine = parse_specs(earlier["drafters"]), self._options.engine
            if self._can_replay(kept) and (not engine or any(one.runs_on(engine) for one in kept)):
                self.settings, self._searched_for = kept, earlier.get("searched_for")
                return
        some = files[:: max(1, -(-len(files) // SAMPLED_FILES))]
        sample = [list(_start_of(batches, source, len(some))) for batches in some]
        try:
            found = search.finalists(self.settings, sample, self._costs, self._options.workers)
        except MemoryError as error:
            raise DataError(f"the search is out of memory ({error}). Give --drafter.") from None
        self.settings, self._searched_for = found, self._stored_costs()

    def _stored_costs(self) -> dict[str, Any]:
        return {"step_cost": self._costs.step.points, "draft_cost": self._costs.draft_model}

    def stored_options(self) -> dict[str, Any]:
        searched = {"searched_for": self._searched_for} if self._searched_for else {}
        return {"drafters": [setting.spec for setting in self.settings]} | searched

    def caveats(self) -> Iterator[str]:
        if not self.is_searched:
            return
        if self._left_out:
            yield _LEARNS_REPEATS.format(self._left_out)
        note = "These settings were chosen for another {}. Search again with --overwrite."
        defaults = {one.drafter: one.spec for one in reversed(self._coarse_grid())}
        if self._searched_for != self._stored_costs():
            yield note.format("cost")
        elif not set(defaults.values()) <= {one.spec for one in self.settings}:
            yield note.format("engine")


def _remembering(settings: Sequence[Setting]) -> str:
    return ", ".join(dict.fromkeys(one.name for one in settings if one.remembers))


def _was_searched(options: Mapping[str, Any]) -> bool:
    digest = hashlib.sha256(" ".join(options.get("drafters", ())).encode()).hexdigest()
    return "searched_for" in options or digest.startswith(_SWEEP_OF_FORMAT_1)


def _start_of(batches: Iterator[Batch], source: Source, files: int) -> Iterator[Traffic]:
    reply_tokens_left, tokens_left = SAMPLED_REPLY_TOKENS // files, SAMPLED_TOKENS // files
    seen = SeenCalls()
    for traffic, *_ in (run for batch in batches for run in source.read(batch, seen).runs):
        replies, tokens = (a - a[0] for a in (traffic.replies.offsets, traffic.offsets))
        count = np.count_nonzero((replies[:-1] < reply_tokens_left) & (tokens[:-1] < tokens_left))
        yield traffic.between(0, int(count))
        reply_tokens_left -= replies[count]
        tokens_left -= tokens[count]
        if min(reply_tokens_left, tokens_left) <= 0:
            return
