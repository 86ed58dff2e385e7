"""This module makes sequences and their labels from conversations, for `--labels`."""

import itertools
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import UNSET, UnsetType

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.base.errors import UsageError
from tokmill.bpe.encoding import Encoding
from tokmill.bpe.engine import utf8
from tokmill.calls.reader import CallReader
from tokmill.inputs.batch import Batch
from tokmill.prompts.dialect import Dialect
from tokmill.runner.job import ReduceInput
from tokmill.runner.metrics import Metric
from tokmill.tasks import tokenizing
from tokmill.tasks.call_reading import columns_of_calls, mapped_columns, required_calls
from tokmill.tasks.common_options import mapped_paths
from tokmill.tasks.row_warnings import RowWarning
from tokmill.tasks.tokenize import TokenizeOptions
from tokmill.tasks.tokenize.examples import Example, ExampleMaker, warning_flags
from tokmill.tasks.tokenize.files import REJECTED_REPLY, has_token_files
from tokmill.tasks.tokenize.source import EncodedBatch, SequenceSource
from tokmill.tasks.tokenize.summary import LabelRun
from tokmill.traffic.calls import Calls
from tokmill.traffic.common_fields import common_fields
from tokmill.traffic.duplicates import duplicate_keys
from tokmill.traffic.output_rows import OutputRows
from tokmill.traffic.turns import Turns, can_be_learnt_from, read_turns
from tokmill.training.labels import NO_LOSS, Labeller
from tokmill.training.sequences import Sequences

_NO_EXAMPLE = Example()  # for the output row of a null or rejected input row

# These bound the summary's `example`.
_SHOWN_RUNS = 8
_SHOWN_CHARACTERS_AT_EACH_END = 80
_ELLIPSIS = " ... "


class ConversationSource(SequenceSource):
    reads_calls = True
    list_fields = (
        pa.field("input_ids", pa.list_(pa.int32())),
        pa.field("labels", pa.list_(pa.int32())),
    )

    def __init__(self, options: TokenizeOptions, encoder: tokenizing.TextEncoder) -> None:
        self._options = options
        self._encoder = encoder

        column = None if options.is_default("column") else options.column
        paths = mapped_paths(options.map)
        self._reader = CallReader(column, shape=options.shape, paths=paths, expects_repeats=False)
        names = (column,) if column else self._reader.required
        conversations = required_calls(names, "conversations", "--column or --map")
        self.required_columns = (conversations, *mapped_columns(paths))
        self.optional_columns = columns_of_calls(self._reader)
        self.other_metrics = [
            Metric("label_tokens", pa.int64(), summed=True),
            Metric("call", pa.int64()),  # the sequence's number within its input row
            # Stored folders list it after the split, among the reduce inputs.
            Metric(REJECTED_REPLY, pa.bool_(), reduce_input=has_token_files(options), list_order=1),
            Metric.total("unlabelled_rows"),
        ]

        self._dialect = _open_dialect(encoder.encoding)
        self._labeller = Labeller(encoder.encoding)
        self._example_maker = ExampleMaker(options, self._dialect, self._labeller.special_pattern)

    def resolved_options(self) -> dict[str, Any]:
        return {"chat_template": self._dialect.template.fingerprint}

    def encode(self, batch: Batch) -> EncodedBatch:
        calls = Calls(batch, self._reader)
        output, examples = self._read_examples(calls)
        text = _text_column(examples)
        ids, labels = self._ids_and_labels(examples, text)
        flags = warning_flags(examples) | self._encoder.warning_flags(text)

        full_tokens = ids.sizes
        fitting_tokens = full_tokens
        if self._options.max_tokens:
            fitting_tokens = np.minimum(full_tokens, self._options.max_tokens)
        label_tokens = _count_labels(labels, fitting_tokens)

        is_too_long = np.zeros(len(output), bool)  # and is dropped for that
        if self._options.overflow == "drop":
            is_too_long = fitting_tokens < full_tokens
        is_unlabelled = (label_tokens == 0) & ~is_too_long
        is_kept = ~(is_too_long | is_unlabelled)
        kept_tokens = np.where(is_kept, fitting_tokens, 0)

        numbers_in_row = output.numbers_in_row()
        metrics = {
            "input_ids": ids.cut_to(kept_tokens).to_arrow(is_kept),
            "labels": labels.cut_to(kept_tokens).to_arrow(is_kept),
            "label_tokens": columns.to_arrow(np.where(is_kept, label_tokens, 0), is_kept),
            "call": columns.to_arrow(numbers_in_row),
            REJECTED_REPLY: columns.to_arrow(flags[RowWarning.REJECTED_REPLIES]),
            "unlabelled_rows": columns.to_arrow(is_unlabelled.astype(np.int64)),
        }
        # An input row's first example chooses the side for all of them.
        first_of_each_row = np.flatnonzero(numbers_in_row == 0)
        return EncodedBatch(
            is_null=output.is_empty,
            contents=(examples[index].contents for index in first_of_each_row),
            input_rows=output.sources,
            metrics=metrics | common_fields(calls, output),
            full_tokens=full_tokens,
            kept_tokens=kept_tokens,
            is_dropped=~is_kept,
            warning_flags=flags,
            duplicate_keys=duplicate_keys(calls, output),
        )

    def _read_examples(self, calls: Calls) -> tuple[OutputRows, list[Example]]:
        """Return the output rows, and the example of each.

        A call that failed, or that a gateway answered from its cache, has no example.
        """

        def examples_of(turns: Turns) -> list[Example]:
            return [self._example_maker.make(turns)]

        by_call = {}
        for index, (example,) in read_turns(calls, examples_of, is_wanted=can_be_learnt_from):
            # A preference pair is two calls in one row, and the second has the rejected reply.
            if example.is_of_pair and index >= len(calls.batch):
                by_call[index] = example._replace(is_rejected_reply=True)
            else:
                by_call[index] = example

        examples_per_call = np.zeros(len(calls), np.int64)
        examples_per_call[list(by_call)] = 1
        output = OutputRows(calls.batch, calls.rows, examples_per_call)
        return output, [by_call.get(index, _NO_EXAMPLE) for index in output.calls.tolist()]

    def _ids_and_labels(
        self, examples: list[Example], text: pa.Array
    ) -> tuple[Sequences, Sequences]:
        """Encode and label the examples' text, and add any start and end tokens."""
        bos = self._encoder.bos
        eos = self._encoder.eos
        unsigned_ids = Sequences.of(self._encoder.encode_arrow(text, threads=1))
        ids = Sequences(unsigned_ids.offsets, unsigned_ids.values.view(np.int32))

        if self._options.labels == "all":
            labels = ids
            bos_label = bos
        else:
            texts = [example.text for example in examples]
            stretches = [example.stretches for example in examples]
            labels = self._labeller.labels(texts, stretches, ids)
            bos_label = None if bos is None else NO_LOSS

        eos_labels = None
        if eos is not None:
            eos_labels = [eos if example.ends_with_label else NO_LOSS for example in examples]
        has_ids = ids.sizes > 0
        return ids.with_ends(bos, eos, has_ids), labels.with_ends(bos_label, eos_labels, has_ids)

    def example(self, read_input: ReduceInput) -> list[LabelRun] | UnsetType:
        """Return the first sequence as text, for a person to check which of it has labels."""
        for batch in read_input("input_ids", "labels"):
            if kept := batch.drop_null():
                ids = kept["input_ids"][0].as_py()
                labels = kept["labels"][0].as_py()
                return _label_runs(ids, labels, self._encoder.encoding)[:_SHOWN_RUNS]
        return UNSET


def _open_dialect(encoding: Encoding) -> Dialect:
    try:
        if not encoding.folder:
            raise ValueError(f"{encoding.name} has no chat template")
        return Dialect.of(encoding, encoding.folder)
    except ValueError as error:
        raise UsageError(
            f"--labels: {error}. Give --tokenizer the folder or hub id of the model to train."
        ) from None


def _text_column(examples: list[Example]) -> pa.Array:
    data, offsets = columns.TextRows.joining([utf8(example.text) for example in examples])
    return columns.to_arrow_text(np.frombuffer(data, np.uint8), offsets)


def _count_labels(labels: Sequences, sizes: I64) -> I64:
    """Count the labels among the first `sizes[s]` tokens of each sequence."""
    labelled_positions = np.flatnonzero(labels.values != NO_LOSS)
    starts = labels.offsets[:-1]
    labels_before_start = np.searchsorted(labelled_positions, starts)
    labels_before_end = np.searchsorted(labelled_positions, starts + sizes)
    return labels_before_end - labels_before_start


def _label_runs(ids: list[int], labels: list[int], encoding: Encoding) -> list[LabelRun]:
    runs = []
    start = 0
    for has_label, run in itertools.groupby(labels, lambda label: label != NO_LOSS):
        tokens = len(list(run))
        text = encoding.decode(ids[start : start + tokens])
        runs.append(LabelRun(labelled=has_label, tokens=tokens, text=_shortened(text)))
        start += tokens
    return runs


def _shortened(text: str) -> str:
    end_length = _SHOWN_CHARACTERS_AT_EACH_END
    if len(text) <= 2 * end_length + len(_ELLIPSIS):
        return text
    return text[:end_length] + _ELLIPSIS + text[-end_length:]
