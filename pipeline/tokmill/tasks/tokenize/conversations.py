"""Sequences and their labels from conversations."""

import itertools
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.errors import UsageError
from tokmill.bpe.engine import utf8
from tokmill.calls.reader import CallReader
from tokmill.inputs.batch import Batch
from tokmill.prompts.dialect import Dialect
from tokmill.runner.job import ReduceInput
from tokmill.runner.metrics import Metric
from tokmill.runner.required_columns import RequiredColumn
from tokmill.tasks import tokenizing
from tokmill.tasks.call_reading import columns_of_calls, is_any_type, mapped_columns
from tokmill.tasks.common_options import mapped_paths
from tokmill.tasks.tokenize import TokenizeOptions
from tokmill.tasks.tokenize.examples import NOTES, Example, Examples
from tokmill.tasks.tokenize.files import REJECTED_REPLY, are_assembled
from tokmill.tasks.tokenize.source import Encoded, Source
from tokmill.traffic.calls import Calls
from tokmill.traffic.common_fields import common_fields
from tokmill.traffic.duplicates import duplicate_keys
from tokmill.traffic.output_rows import OutputRows
from tokmill.traffic.turns import Turns, can_be_learnt_from, read_turns
from tokmill.training.labels import NO_LOSS, Labeller
from tokmill.training.sequences import Sequences

_SHOWN_RUNS, _SHOWN_CHARACTERS = 8, 160


class Conversations(Source):
    sequences = [pa.field(name, pa.list_(pa.int32())) for name in ("input_ids", "labels")]  # noqa: RUF012
    reads_calls = True

    def __init__(self, options: TokenizeOptions, encoder: tokenizing.TextEncoder) -> None:
        self._options, self._encoder, encoding = options, encoder, encoder.encoding
        column = None if options.is_default("column") else options.column
        paths = mapped_paths(options.map)
        self._reader = CallReader(column, None, options.shape, paths, expects_repeats=False)
        names = (column,) if column else self._reader.required
        conversations = RequiredColumn(names, is_any_type, "conversations", "--column or --map")
        self.required_columns = (conversations, *mapped_columns(paths))
        self.optional_columns = columns_of_calls(self._reader)
        self.others = [
            Metric("label_tokens", pa.int64(), summed=True),
            Metric("call", pa.int64()),
            # Stored folders list it after the split, among the reduce inputs.
            Metric(REJECTED_REPLY, pa.bool_(), reduce_input=are_assembled(options), list_order=1),
            Metric.total("unlabelled_rows"),
        ]
        try:
            if not encoding.folder:
                raise ValueError(f"{encoding.name} has no chat template")
            self._dialect = Dialect.of(encoding, encoding.folder)
        except ValueError as error:
            raise UsageError(
                f"--labels: {error}. Give --tokenizer the folder or hub id of the model to train."
            ) from None
        self._labeller = Labeller(encoding)
        self._examples = Examples(options, self._dialect, self._labeller.special_pattern)

    def resolved_options(self) -> dict[str, Any]:
        return {"chat_template": self._dialect.template.fingerprint}

    def encode(self, batch: Batch) -> Encoded:
        calls = Calls(batch, self._reader)
        by_call = self._examples_by_call(calls)
        sizes = np.zeros(len(calls), np.int64)
        sizes[list(by_call)] = 1
        output = OutputRows(batch, calls.rows, sizes)
        examples = [by_call.get(index, Example()) for index in output.calls.tolist()]
        numbers = output.numbers_in_row()
        ids, labels, notes = self._labelled(examples)

        tokens, limit = ids.sizes, self._options.max_tokens
        kept = np.minimum(tokens, limit) if limit else tokens
        is_too_long = (kept < tokens) & (self._options.overflow == "drop")
        places, starts = np.flatnonzero(labels.values != NO_LOSS), labels.offsets[:-1]
        labelled = np.searchsorted(places, starts + kept) - np.searchsorted(places, starts)
        is_dropped = is_too_long | (labelled == 0)
        kept = kept * ~is_dropped
        metrics = {
            "input_ids": ids.cut_to(kept).to_arrow(~is_dropped),
            "labels": labels.cut_to(kept).to_arrow(~is_dropped),
            "label_tokens": columns.to_arrow(labelled * ~is_dropped, ~is_dropped),
            "call": columns.to_arrow(numbers),
            "rejected_reply": columns.to_arrow(notes["rejected_replies"]),
            "unlabelled_rows": columns.to_arrow((is_dropped & ~is_too_long).astype(np.int64)),
        }
        metrics |= common_fields(calls, output)
        contents = (examples[first].contents for first in np.flatnonzero(numbers == 0))
        keys = duplicate_keys(calls, output)
        return Encoded(
            output.is_empty,
            contents,
            output.sources,
            metrics,
            tokens,
            kept,
            is_dropped,
            notes,
            keys,
        )

    def _examples_by_call(self, calls: Calls) -> dict[int, Example]:
        """A call that failed, or that a gateway answered from its cache, has no example."""

        def example_of(turns: Turns) -> list[Example]:
            return [self._examples.of(turns)]

        by_call = {}
        for index, (example,) in read_turns(calls, example_of, is_wanted=can_be_learnt_from):
            # The second call of a preference pair has the rejected reply.
            is_second = index >= len(calls.batch)
            by_call[index] = (
                example.as_rejected_reply() if example.is_pair and is_second else example
            )
        return by_call

    def shown(self, read_input: ReduceInput) -> dict[str, Any]:
        """The first sequence as text, for a person to check which of it has labels."""
        kept = (batch.drop_null() for batch in read_input("input_ids", "labels"))
        if (batch := next(filter(len, kept), None)) is None:
            return {}
        ids, labels = (lists[0].as_py() for lists in batch.columns)
        pairs, runs = zip(ids, labels, strict=True), []
        for has_label, run in itertools.groupby(pairs, lambda pair: pair[1] != NO_LOSS):
            own = [id_ for id_, _ in run]
            text, half = self._encoder.encoding.decode(own), _SHOWN_CHARACTERS // 2
            text = f"{text[:half]} ... {text[-half:]}" if text[2 * half + 5 :] else text
            runs.append({"labelled": has_label, "tokens": len(own), "text": text})
        return {"example": runs[:_SHOWN_RUNS]}

    def _labelled(
        self, examples: list[Example]
    ) -> tuple[Sequences, Sequences, dict[str, np.ndarray]]:
        encoder, texts = self._encoder, [example.text for example in examples]
        data, offsets = columns.TextRows.joining(list(map(utf8, texts)))
        column = columns.to_arrow_text(np.frombuffer(data, np.uint8), offsets)
        ids = Sequences.of(encoder.encode_arrow(column, threads=1))
        labels = ids = ids._replace(values=ids.values.view(np.int32))
        flags = np.array([example.notes for example in examples], bool).reshape(-1, len(NOTES))
        notes = dict(zip(NOTES, flags.T, strict=True))
        has_text, has_all = ids.sizes > 0, self._options.labels == "all"
        if not has_all:
            labels = self._labeller.labels(texts, [one.stretches for one in examples], ids)
        first, last = encoder.bos, encoder.eos
        if first is not None:
            notes["doubled_bos"] = encoder.notes(column)["doubled_bos"]
        ends = None if last is None else [last if e.ends_with_label else NO_LOSS for e in examples]
        labels = labels.with_ends(first if has_all or first is None else NO_LOSS, ends, has_text)
        return ids.with_ends(first, last, has_text), labels, notes
