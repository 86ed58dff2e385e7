"""These structs hold the figures of replayed settings, and the advice that follows from them.

Each field is a key in the summary of `drafts`, and docs/drafts.md defines it.
"""

from typing import NamedTuple

from msgspec import Struct


class SettingFigures(Struct, kw_only=True):
    """These are the figures of one setting. A ratio whose denominator is 0 is None."""

    drafter: str  # the setting's spec
    tokens: int
    steps: int
    drafts: int
    drafted: int
    accepted: int
    tokens_per_step: float | None
    tokens_per_step_interval: list[float] | None  # at 95%; None with fewer than two replies
    estimated_speedup: float | None
    break_even_verify_cost: float | None
    draft_share: float | None
    wasted: int
    accepted_lengths: list[int]  # the number of drafts with 0, 1, 2, ... tokens accepted

    # These three are vLLM's, and leave out the steps with no draft.
    acceptance_rate: float | None
    mean_acceptance_length: float | None
    acceptance_by_position: list[float]

    steps_by_size: dict[str, int]
    extrapolated: bool  # whether some steps are larger than any on the cost curve

    # The adviser sets these two.
    rank: int | None = None  # by speed-up, from 1; None if no engine in question runs the setting
    old: bool = False  # whether only earlier versions of its engine run it

    @property
    def speedup(self) -> float:
        """This is the speed-up to compare settings by. It is 0 if nothing was replayed."""
        return self.estimated_speedup or 0.0


class AdvisedSetting(Struct, kw_only=True):
    """This is a setting that an engine runs, with the way to turn it on there."""

    drafter: str  # the setting's spec
    engine: str  # in words for the reader
    settings: str  # the flags or the code to paste
    estimated_speedup: float
    tokens_per_step: float | None
    break_even_verify_cost: float | None
    pays: bool


class BestSetting(AdvisedSetting, kw_only=True):
    """This is the fastest setting of one drafter."""

    old: bool


class RunnerUp(Struct, kw_only=True):
    drafter: str
    estimated_speedup: float
    within_noise: bool | None  # None if there are too few requests to tell


class Recommendation(AdvisedSetting, kw_only=True):
    """This is the setting to use on one engine, with the reasons to doubt that."""

    extrapolated: bool
    runner_up: RunnerUp | None
    # For each key that may do better with a value beyond those tried: "highest" or "lowest".
    at_edge: dict[str, str]


class Advice(NamedTuple):
    drafters: list[SettingFigures]  # in the order of the settings
    best: list[BestSetting]  # one for each drafter, fastest first
    recommended: list[Recommendation]  # one for each engine, fastest first
    pays: bool | None  # whether the foremost advice does; None if no setting was ranked
