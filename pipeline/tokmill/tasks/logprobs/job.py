from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.errors import UsageError
from tokmill.inputs.batch import Batch
from tokmill.inputs.files import InputFile
from tokmill.inputs.format import all_formats
from tokmill.jit.arrays import I64
from tokmill.logits import kernels, scoring
from tokmill.logits.entries import token_bytes
from tokmill.logits.kernels import LogitRows, Scores
from tokmill.runner.job import Job, Measured, RequiredColumn
from tokmill.tasks import tokenizing
from tokmill.tasks.logprobs import LogprobsOptions, figures, reading
from tokmill.tasks.logprobs.dump_names import DumpName
from tokmill.tasks.logprobs.side_dumps import SideDump, WithSideDumps

_LOGITS = "a list of floats"
_METRICS = [
    ("logprob", pa.float64()),
    ("rank", pa.int64()),
    ("entropy", pa.float64()),
    ("top_ids", pa.list_(pa.int64())),
    ("top_logprobs", pa.list_(pa.float64())),
]
_TEXT_METRICS = [("token_text", pa.string()), ("top_tokens", pa.list_(pa.string()))]
_AGAINST_METRICS = [("kl", pa.float64()), ("top1_agree", pa.bool_()), ("accept_prob", pa.float64())]


class Logprobs(Job):
    options: LogprobsOptions

    def __init__(self, options: LogprobsOptions) -> None:
        super().__init__(options)
        self._column, top_k, tokenizer = options.column, options.top_k, options.tokenizer
        try:
            self._scale = scoring.scale_for(options.temperature)
        except ValueError as error:
            raise UsageError(f"--{error}.") from None
        self._encoding = tokenizing.open_tokenizer(tokenizer) if tokenizer else None
        self._sides: list[SideDump] = []
        self._tokens = self._column_for("--token-column", options.token_column, "token")
        self._against = self._column_for("--against", options.against, self._column)

        self.formats = all_formats(self._column)
        if self._sides:
            self.formats = [WithSideDumps(inner, self._sides) for inner in self.formats]
        self.required_columns = (RequiredColumn((self._column,), reading.holds_logits, _LOGITS),)
        self.summed = ("entropy", "top_k_mass") if top_k else ("entropy",)
        if self._tokens:
            self.required_columns += (
                RequiredColumn((self._tokens,), reading.holds_ids, "an id", "--token-column"),
            )
            self.summed += ("logprob", "masked_tokens", "top1_hits") + ("top_k_hits",) * bool(top_k)
            self.ranked = ("rank",)
        if self._against:
            self.required_columns += (
                RequiredColumn((self._against,), reading.holds_logits, _LOGITS, "--against"),
            )
            self.summed += ("kl", "infinite_kl_rows", "top1_agree", "accept_prob")
            self.summed += ("against_logprob",) if self._tokens else ()
        self.metrics = pa.schema(
            _METRICS + _TEXT_METRICS * bool(tokenizer) + _AGAINST_METRICS * bool(options.against)
        )

    def _column_for(self, option: str, source: str | DumpName | None, tensor: str) -> str | None:
        if not isinstance(source, DumpName):
            return source
        self._sides.append(SideDump(option, source, tensor))
        return self._sides[-1].column

    def resolved_options(self) -> dict[str, Any]:
        places: dict[str | None, str] = {side.column: side.place for side in self._sides}
        return {
            "token_column": places.get(self._tokens, self._tokens),
            "against": places.get(self._against, self._against),
            "tokenizer": self._encoding.fingerprint if self._encoding else None,
        }

    def check_files(self, files: Sequence[InputFile]) -> None:
        for side in self._sides:
            side.check_pairs_with(files)

    def revision(self, file: InputFile) -> str:
        return " ".join(["1", *(side.identity_for(file) for side in self._sides)])

    def warm_up(self) -> None:
        kernels.score_rows.native()
        if self._against:
            kernels.compare_rows.native()

    def summarise(self, summary: dict[str, Any], *_: Any) -> None:
        for part in (summary, *summary["groups"]):
            part.update(figures.derived_from(part))
        if self._encoding:
            summary["tokenizer"] = tokenizing.describe(self._encoding)

    def measure(self, batch: Batch) -> Measured:
        ids, has_token = None, np.ones(len(batch), bool)
        if self._tokens:
            ids, has_token = reading.token_ids(batch, self._tokens)
            if self.options.ignore_id is not None:
                has_token &= ids != self.options.ignore_id
        rows = reading.logits(batch, self._column)
        scores = self._score(batch, self._column, rows, ids, has_token)
        is_scored = has_token & (scores.status == kernels.SCORED)
        numbers = {
            "entropy": scores.entropy,
            "logprob": scores.logprob,
            "rank": scores.rank,
            "masked_tokens": np.isinf(scores.logprob),
            "top1_hits": scores.rank == 1,
            "top_k_hits": scores.rank <= self.options.top_k,
            "top_k_mass": _top_mass(scores),
        }
        if self._against:
            other = reading.logits(batch, self._against)
            self._reject_other_widths(batch, rows, other, is_scored)
            other_scores = self._score(batch, self._against, other, ids, has_token)
            is_scored &= other_scores.status == kernels.SCORED
            comparison = scoring.compare(rows, scores, other, other_scores, self._scale)
            numbers |= comparison._asdict()
            numbers["infinite_kl_rows"] = np.isinf(comparison.kl)
            numbers["against_logprob"] = other_scores.logprob
        metrics = {name: columns.to_arrow(values) for name, values in numbers.items()}
        metrics |= self._listed(scores, is_scored)
        if not self._tokens:
            for name in {"logprob", "rank", "token_text"} & metrics.keys():
                metrics[name] = pa.nulls(len(batch), metrics[name].type)
        return Measured(metrics, is_null=~is_scored)

    def _score(
        self, batch: Batch, name: str, rows: LogitRows, ids: I64 | None, has_token: np.ndarray
    ) -> Scores:
        scores = scoring.score(
            rows, ids, self.options.top_k if name == self._column else 0, self._scale
        )
        for index, fault in scoring.faults(rows, scores).items():
            if has_token[index]:  # a model may give anything at padding
                batch.reject(index, f"{name} {fault}")
        return scores

    def _reject_other_widths(
        self, batch: Batch, main: LogitRows, other: LogitRows, is_scored: np.ndarray
    ) -> None:
        widths, others = np.diff(main.offsets), np.diff(other.offsets)
        for index in np.flatnonzero(is_scored & (others > 0) & (others != widths)).tolist():
            batch.reject(
                index,
                f"{self._column} has {widths[index]:,} logits and {self._against} has "
                f"{others[index]:,}, so they are not of one vocabulary",
            )

    def _listed(self, scores: Scores, is_scored: np.ndarray) -> dict[str, pa.Array]:
        """The top K, and the text of tokens."""
        offsets = scores.top_offsets if self.options.top_k else np.zeros_like(scores.top_offsets)
        ids, logprobs = scores.top_ids[: offsets[-1]], scores.top_logprobs[: offsets[-1]]
        flat = {"top_ids": columns.to_arrow(ids), "top_logprobs": columns.to_arrow(logprobs)}
        single = {}
        if self._encoding:
            flat["top_tokens"] = self._texts(ids)
            single["token_text"] = self._texts(np.where(is_scored, scores.selected_ids, 0))
        return single | {name: columns.to_arrow_lists(offsets, one) for name, one in flat.items()}

    def _texts(self, ids: I64) -> pa.Array:
        distinct, places = np.unique(ids, return_inverse=True)
        tokens = list(map(token_bytes(self._encoding), distinct.tolist()))
        texts = columns.to_arrow_strings([token.decode(errors="replace") for token in tokens])
        has_text = np.array([bool(token) for token in tokens], bool)
        return texts.take(columns.to_arrow(places, has_text[places]))


def _top_mass(scores: Scores) -> np.ndarray:
    count = len(scores.status)
    owners = np.repeat(np.arange(count), np.diff(scores.top_offsets))
    return np.minimum(np.bincount(owners, np.exp(scores.top_logprobs), count), 1.0)
