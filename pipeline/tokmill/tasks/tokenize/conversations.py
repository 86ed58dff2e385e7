"""This module makes sequences and their labels from conversations, for `--labels`."""

import itertools
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.base.errors import UsageError
from tokmill.bpe.encoding import Encoding
from tokmill.bpe.engine import utf8
from tokmill.calls.reader import CallReader
from tokmill.inputs.batch import Batch
from tokmill.inputs.format import EVERY_COLUMN
from tokmill.prompts.counting import check_choice
from tokmill.prompts.dialect import Dialect
from tokmill.prompts.reasoning_flags import flags_that_keep_reasoning
from tokmill.prompts.template_choice import TemplateChoice
from tokmill.runner.metrics import Metric
from tokmill.tasks import tokenizing
from tokmill.tasks.call_reading import columns_of_calls, mapped_columns, required_calls
from tokmill.tasks.common_options import mapped_paths
from tokmill.tasks.row_warnings import RowWarning
from tokmill.tasks.tokenize import TokenizeOptions
from tokmill.tasks.tokenize.examples import Example, ExampleMaker, warning_flags
from tokmill.tasks.tokenize.files import REJECTED_REPLY, has_token_files
from tokmill.tasks.tokenize.row_masks import RowMasks
from tokmill.tasks.tokenize.source import EncodedBatch, SequenceSource
from tokmill.tasks.tokenize.unread_columns import UnreadColumns, WrittenRow, is_of_dataset
from tokmill.traffic.calls import Calls
from tokmill.traffic.common_fields import common_fields
from tokmill.traffic.duplicates import duplicate_keys
from tokmill.traffic.output_rows import OutputRows
from tokmill.traffic.turns import Turns, can_be_learnt_from, read_turns
from tokmill.training.labels import NO_LOSS, Labeller
from tokmill.training.sequences import Sequences

_NO_EXAMPLE = Example()  # for the output row of a null or rejected input row
# The datasets of LLaVA and of the trainers have a conversation's media in these columns.
_MEDIA_COLUMNS = ("image", "images", "audio", "audios", "video", "videos")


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
        self._reader = CallReader(
            column,
            shape=options.shape,
            paths=paths,
            expects_repeats=False,
            ignored_columns=options.ignore_key,
        )
        names = (column,) if column else self._reader.required
        conversations = required_calls(names, "conversations", "--column or --map")
        self.required_columns = (conversations, *mapped_columns(paths))
        self._named_columns = tuple(filter(None, (column, *paths.values())))
        self._unread_columns = UnreadColumns(
            [*self._named_columns, *_columns_of_options(options), *_MEDIA_COLUMNS]
        )
        # Any column may be a mask, or have text.
        self.optional_columns = (*columns_of_calls(self._reader), EVERY_COLUMN)
        self.other_metrics = [
            Metric("label_tokens", pa.int64(), summed=True),
            Metric("call", pa.int64()),  # the sequence's number within its input row
            # Stored folders list it after the split, among the reduce inputs.
            Metric(REJECTED_REPLY, pa.bool_(), reduce_input=has_token_files(options), list_order=1),
            Metric.total("unlabelled_rows"),
        ]

        self._dialect = _open_dialect(encoder.encoding, options.template_choice())
        self._labeller = Labeller(encoder.encoding)
        self._example_maker = ExampleMaker(
            options, self._dialect, encoder.encoding, self._labeller.special_pattern
        )

    def resolved_options(self) -> dict[str, Any]:
        return {"chat_template": self._dialect.template.fingerprint}

    def reasoning_flags(self) -> list[str]:
        return flags_that_keep_reasoning(self._dialect, has_all_turns=self._options.turns == "all")

    def encode(self, batch: Batch) -> EncodedBatch:
        calls = Calls(batch, self._reader)
        by_call = self._read_examples(calls)
        output, examples = _as_output_rows(calls, by_call)
        text = _text_column(examples)
        ids, labels = self._ids_and_labels(examples, text)
        flags = warning_flags(examples) | self._encoder.warning_flags(text)

        media_columns = [name for name in _MEDIA_COLUMNS if name not in self._options.ignore_key]
        has_media = _has_any_value(batch, media_columns)[output.sources] & ~output.is_filler
        flags[RowWarning.MEDIA_LEFT_OUT] |= has_media

        full_tokens = ids.sizes
        fitting_tokens = full_tokens
        if self._options.max_tokens:
            fitting_tokens = np.minimum(full_tokens, self._options.max_tokens)
        is_learnt = np.array([example.is_learnt for example in examples], bool)
        label_tokens = np.where(is_learnt, _count_labels(labels, fitting_tokens), 0)

        is_too_long = np.zeros(len(output), bool)  # and is dropped for that
        if self._options.overflow == "drop":
            is_too_long = fitting_tokens < full_tokens
        is_unlabelled = (label_tokens == 0) & ~is_too_long
        is_kept = ~(is_too_long | is_unlabelled)
        kept_tokens = np.where(is_kept, fitting_tokens, 0)

        metrics = {
            "input_ids": ids.cut_to(kept_tokens).to_arrow(is_kept),
            "labels": labels.cut_to(kept_tokens).to_arrow(is_kept),
            "label_tokens": columns.to_arrow(np.where(is_kept, label_tokens, 0), is_kept),
            "call": columns.to_arrow(output.numbers_in_row()),
            REJECTED_REPLY: columns.to_arrow(flags[RowWarning.REJECTED_REPLIES]),
            "unlabelled_rows": columns.to_arrow(is_unlabelled.astype(np.int64)),
        }
        return EncodedBatch(
            is_null=output.is_empty,
            contents=(example.opening for example in examples),
            documents=np.arange(len(examples)),
            input_rows=output.sources,
            metrics=metrics | common_fields(calls, output),
            full_tokens=full_tokens,
            kept_tokens=kept_tokens,
            is_dropped=~is_kept,
            warning_flags=flags,
            breakdowns=self._unread_columns.breakdowns(batch, _dataset_rows(calls, by_call)),
            duplicate_keys=duplicate_keys(calls, output),
        )

    def _read_examples(self, calls: Calls) -> dict[int, list[Example]]:
        """Return the examples of each call, by its index and in the order of the input.

        A call that failed, or that a gateway answered from its cache, has no example.
        """
        row_masks = RowMasks(calls.batch, self._named_columns, self._options.ignore_key)
        indices = {id(call): index for index, call in calls.records.items()}
        rows = calls.rows.tolist()

        def examples_of(turns: Turns) -> list[Example]:
            index = indices[id(turns.call)]
            row = rows[index]
            masks = row_masks.of(turns.call, row)
            return self._example_maker.make(turns, masks, is_first_of_row=index == row)

        return dict(read_turns(calls, examples_of, is_wanted=can_be_learnt_from))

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
            labels = self._labeller.labels([example.transcript for example in examples], ids)
            bos_label = None if bos is None else NO_LOSS

        eos_labels = None
        if eos is not None:
            eos_labels = [eos if example.ends_with_label else NO_LOSS for example in examples]
        has_ids = ids.sizes > 0
        return ids.with_ends(bos, eos, has_ids), labels.with_ends(bos_label, eos_labels, has_ids)


def _as_output_rows(
    calls: Calls, by_call: dict[int, list[Example]]
) -> tuple[OutputRows, list[Example]]:
    """Return the output rows, and the example of each."""
    examples_per_call = np.zeros(len(calls), np.int64)
    examples_per_call[list(by_call)] = list(map(len, by_call.values()))
    output = OutputRows(calls.batch, calls.rows, examples_per_call)

    examples = [_NO_EXAMPLE] * len(output)
    made = itertools.chain.from_iterable(by_call.values())
    for position, example in zip(output.positions().tolist(), made, strict=True):
        if position >= 0:
            examples[position] = example
    return output, examples


def _dataset_rows(calls: Calls, by_call: dict[int, list[Example]]) -> dict[int, WrittenRow]:
    """Return what became of each row that is a dataset's, unless it has only one column."""
    written: dict[int, WrittenRow] = {}
    if len(calls.batch.names()) == 1:
        return written
    rows = calls.rows.tolist()
    for index, examples in by_call.items():
        call = calls.records[index]
        if is_of_dataset(call):
            row = written.setdefault(rows[index], WrittenRow(call.read_columns, []))
            row.texts.extend(example.transcript.text for example in examples)
    return written


def _columns_of_options(options: TokenizeOptions) -> list[str]:
    """Return the columns that the user has found a use for, or has chosen to leave out."""
    names = [*options.keep, *options.unique_by, *options.ignore_key]
    names += (group.column for group in options.group_by)
    names += (condition.column for condition in options.where)
    return names


def _open_dialect(encoding: Encoding, choice: TemplateChoice) -> Dialect:
    check_choice(choice, encoding)
    try:
        return Dialect.of(encoding, choice=choice)
    except ValueError as error:
        raise UsageError(
            f"--labels: {error}. Give --tokenizer the folder or hub id of the model to train, "
            "or give a template to --chat-template."
        ) from None


def _has_any_value(batch: Batch, names: list[str]) -> np.ndarray:
    """Say for each row whether any of these columns has more than an empty list."""
    has_value = np.zeros(len(batch), bool)
    for name in filter(batch.has, names):
        for row, value in batch.aside().by_row(name).items():
            has_value[row] |= value not in ([], "[]", "")
    return has_value


def _text_column(examples: list[Example]) -> pa.Array:
    data, offsets = columns.TextRows.joining(
        [utf8(example.transcript.text) for example in examples]
    )
    return columns.to_arrow_text(np.frombuffer(data, np.uint8), offsets)


def _count_labels(labels: Sequences, sizes: I64) -> I64:
    """Count the labels among the first `sizes[s]` tokens of each sequence."""
    labelled_positions = np.flatnonzero(labels.values != NO_LOSS)
    starts = labels.offsets[:-1]
    labels_before_start = np.searchsorted(labelled_positions, starts)
    labels_before_end = np.searchsorted(labelled_positions, starts + sizes)
    return labels_before_end - labels_before_start
