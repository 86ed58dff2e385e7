"""This job hands its rows to a scorer, which it chooses once it has seen what the inputs hold."""

import logging
import os.path
from collections.abc import Sequence
from typing import Any

from tokmill.base.errors import UsageError
from tokmill.inputs.batch import Batch
from tokmill.inputs.files import InputFile
from tokmill.inputs.format import Format, all_formats
from tokmill.inputs.formats import kld
from tokmill.logits import scoring
from tokmill.runner.job import Job, Measured
from tokmill.runner.metrics import Metrics
from tokmill.runner.spec import EarlierRun, Inputs, Preflight, Spec
from tokmill.runner.totals.run_totals import RunTotals
from tokmill.tasks import tokenizing
from tokmill.tasks.logprobs import LogprobsOptions, figures, means
from tokmill.tasks.logprobs.dump_names import DumpName
from tokmill.tasks.logprobs.input_kinds import InputProbe
from tokmill.tasks.logprobs.joined_format import JoinedFormat
from tokmill.tasks.logprobs.logits_scorer import LogitsColumn, LogitsScorer
from tokmill.tasks.logprobs.scorer import Scorer
from tokmill.tasks.logprobs.side_dumps import SideDump, are_kld, kld_by_any_name
from tokmill.tasks.logprobs.summary import InputKind, LogprobsSummary
from tokmill.tasks.tokenizer_description import TokenizerDescription

_OPTIONS_FOR_LOGITS = ("token_column", "temperature")
_OPTIONS_FOR_RESPONSES = ("shape", "map")

_log = logging.getLogger(__name__)

Source = str | SideDump | None  # of the tokens, or of the other model: a column or a dump


class LogprobsJob(Job):
    options: LogprobsOptions

    def __init__(self, options: LogprobsOptions) -> None:
        super().__init__(options)
        try:
            scoring.scale_for(options.temperature)
        except ValueError as error:
            raise UsageError(f"--{error}.") from None
        self._encoding = tokenizing.open_tokenizer(options.tokenizer) if options.tokenizer else None
        self._tokens = _source_of_tokens(options)
        self._against = _source_of_other_model(options)
        sources = (self._tokens, self._against)
        self._side_dumps = [source for source in sources if isinstance(source, SideDump)]
        self._formats = self._input_formats()
        # `bind` replaces this scorer. Making one now refuses the options that can never work.
        self._scorer: Scorer = self._logits_scorer(is_kld=False)

    def _input_formats(self) -> Sequence[Format]:
        formats = all_formats(self.options.column)
        if not (self._side_dumps or self.options.shift):
            return formats
        column_to_shift = _column_of(self._tokens) if self.options.shift else None
        return [JoinedFormat(inner, self._side_dumps, column_to_shift) for inner in formats]

    def preflight(self) -> Preflight:
        return Preflight(metrics=None, formats=self._formats)

    def bind(self, inputs: Inputs, earlier: EarlierRun) -> Spec:
        for side_dump in self._side_dumps:
            side_dump.check_pairs_with(inputs.files)
        kind = self._input_kind(inputs.files, earlier)
        if kind is InputKind.RESPONSES:
            self._refuse_options(_OPTIONS_FOR_LOGITS, "logits", found="logged responses")
            self._scorer = self._responses_scorer()
        else:
            self._refuse_options(_OPTIONS_FOR_RESPONSES, "logged responses", found="logits")
            self._scorer = self._logits_scorer(is_kld=kind is InputKind.KLD)

        metrics = self._scorer.metrics
        return Spec(
            metrics=Metrics(metrics, means.for_budgets(metrics)),
            required_columns=self._scorer.required_columns,
            optional_columns=self._scorer.optional_columns,
            has_duplicate_keys=self._scorer.has_duplicate_keys,
            resolved_options=self._resolved_options(),
            revision=self._revision,
        )

    def _input_kind(self, files: Sequence[InputFile], earlier: EarlierRun) -> InputKind:
        earlier_kind = (earlier.options or {}).get("reads")
        if earlier_kind and not files:  # a ledger whose inputs are all gone
            return InputKind.KLD if earlier_kind == InputKind.KLD else InputKind.RESPONSES
        if are_kld(files):
            return InputKind.KLD
        if self._side_dumps:
            return InputKind.LOGITS
        return InputProbe(self.options).kind_of(files)

    def _refuse_options(self, names: Sequence[str], purpose: str, found: str) -> None:
        for name in names:
            if not self.options.is_default(name):
                flag = self.options.declared()[name].flag
                raise UsageError(
                    f"{flag} is for {purpose}, but the input has {found}. Leave it out."
                )

    def _logits_scorer(self, *, is_kld: bool) -> Scorer:
        main = LogitsColumn(self.options.column, is_kld)
        other = None
        if isinstance(self._against, SideDump):
            other = LogitsColumn(self._against.column, self._against.is_kld)
        elif self._against:
            other = LogitsColumn(self._against, is_kld=False)
        token_column = _column_of(self._tokens)
        if is_kld and not token_column:
            token_column = kld.TOKEN

        scorer = LogitsScorer(self.options, main, other, token_column, self._encoding)
        if scorer.has_kld and self.options.temperature != 1:
            raise UsageError(
                "--temperature cannot be used with a .kld file, which lacks the exact logprobs of "
                "unlikely tokens. Leave it out."
            )
        return scorer

    def _responses_scorer(self) -> Scorer:
        # A run on logits does not pay for importing the readers of calls.
        from tokmill.tasks.logprobs.responses_scorer import ResponsesScorer

        against = _column_of(self._against)
        if against and "." in against and os.path.isfile(against):
            raise UsageError(
                "for logged responses, --against names a column and not a file. Join the two logs, "
                "so that each row has both models' responses to one request."
            )
        return ResponsesScorer(self.options)

    def _resolved_options(self) -> dict[str, Any]:
        resolved = {
            "token_column": _stored_name_of(self._tokens),
            "against": _stored_name_of(self._against),
            "tokenizer": self._encoding.fingerprint if self._encoding else None,
        }
        if self._scorer.input_kind is not InputKind.LOGITS:  # which is stored as no value
            resolved["reads"] = self._scorer.input_kind.value
        return resolved

    def _revision(self, file: InputFile) -> str:
        """Include a file's side dumps, so that it is computed again when one of them changes."""
        identities = [side_dump.identity_for(file) for side_dump in self._side_dumps]
        return " ".join([self._scorer.revision, *identities])

    def warm_up(self) -> None:
        self._scorer.warm_up()

    def measure(self, batch: Batch) -> Measured:
        return self._scorer.measure(batch)

    def summarise(self, totals: RunTotals) -> LogprobsSummary:
        summary = figures.summary_of(totals, is_shifted=self.options.shift)
        if self._encoding:
            summary.tokenizer = TokenizerDescription.of(self._encoding)
        for warning in summary.warnings:
            _log.warning("%s", warning)
        return summary


def _source_of_tokens(options: LogprobsOptions) -> Source:
    if isinstance(options.token_column, DumpName):
        return SideDump("--token-column", options.token_column, usual_tensor=kld.TOKEN)
    return options.token_column


def _source_of_other_model(options: LogprobsOptions) -> Source:
    against = options.against
    if against is not None and options.input_format == kld.Kld.name:
        kld_name = kld_by_any_name(against)
        if kld_name:
            return SideDump("--against", kld_name, options.column, input_format=kld.Kld.name)
    if isinstance(against, DumpName):
        return SideDump("--against", against, usual_tensor=options.column)
    return against


def _column_of(source: Source) -> str | None:
    return source.column if isinstance(source, SideDump) else source


def _stored_name_of(source: Source) -> str | None:
    return source.full_name if isinstance(source, SideDump) else source
