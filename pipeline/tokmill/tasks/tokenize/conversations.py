"""Sequences and their labels from conversations."""

import itertools
import re
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.errors import UsageError
from tokmill.bpe.engine import utf8
from tokmill.calls.call import Call
from tokmill.calls.content.conversations import reasoning_of
from tokmill.calls.content.requests import Request, calls_of, is_text, parts_of, text_of
from tokmill.calls.json_values import Object, compact
from tokmill.calls.reader import CallReader
from tokmill.calls.shapes.datasets.preference import Preference
from tokmill.inputs.batch import Batch
from tokmill.prompts.dialect import Dialect
from tokmill.prompts.replies import Replies, Stretch
from tokmill.runner.job import Held, RequiredColumn
from tokmill.tasks import tokenizing
from tokmill.tasks.tokenize import TokenizeOptions
from tokmill.tasks.tokenize.source import Encoded, Source
from tokmill.training.labels import NO_LOSS, Labeller
from tokmill.training.sequences import Sequences

# A turn is not to be learnt from if one of these is 0 or false: OpenAI's name, and trainers'.
_WEIGHTS = ("weight", "loss_weight", "train", "training", "loss")
# LLaVA's and LLaMA-Factory's sets have these in the text, and the files in a column.
_PLACEHOLDER = re.compile(r"<(?:image|video|audio)>")
_SHOWN_RUNS, _SHOWN_CHARACTERS = 8, 160
_NOTES = ("special_tokens_in_messages", "tools_left_out", "media_left_out", "rejected_replies")


class _Example(NamedTuple):
    text: str = ""
    stretches: tuple[Stretch, ...] = ()
    ends_with_label: bool = False
    notes: tuple[bool, ...] = (False,) * len(_NOTES)
    contents: bytes = b""


class Conversations(Source):
    sequences = [pa.field(name, pa.list_(pa.int32())) for name in ("input_ids", "labels")]  # noqa: RUF012
    others = [  # noqa: RUF012
        *(pa.field(name, pa.int64()) for name in ("label_tokens", "call")),
        pa.field("rejected_reply", pa.bool_()),
    ]
    summed = ("label_tokens", "unlabelled_rows")

    def __init__(self, options: TokenizeOptions, encoder: tokenizing.TextEncoder) -> None:
        self._options, self._encoder, encoding = options, encoder, encoder.encoding
        column = None if options.is_default("column") else options.column
        self._reader = CallReader(column, expects_repeats=False)
        names = (column,) if column else self._reader.required
        self.required = RequiredColumn(names, lambda _: True, "conversations")
        self.optional_columns = self._reader.columns
        try:
            if not encoding.folder:
                raise ValueError(f"{encoding.name} has no chat template")
            self._dialect = Dialect.of(encoding, encoding.folder)
        except ValueError as error:
            raise UsageError(
                f"--labels: {error}. Give --tokenizer the folder or hub id of the model to train."
            ) from None
        self._labeller = Labeller(encoding)
        self._replies = Replies(self._dialect, self._labeller.controls)

    def resolved_options(self) -> dict[str, Any]:
        return {"chat_template": self._dialect.template.fingerprint}

    def encode(self, batch: Batch) -> Encoded:
        by_row: list[list[_Example]] = [[] for _ in range(len(batch))]
        for row, call in self._reader.calls(batch):
            try:
                by_row[row].append(self._example(call, len(by_row[row])))
            except (ValueError, RecursionError) as error:
                is_deep = isinstance(error, RecursionError)
                batch.reject(
                    row, "the conversation is nested too deeply" if is_deep else str(error)
                )
        is_null = np.array([not some for some in by_row], bool)
        for row in (*np.flatnonzero(is_null).tolist(), *batch.rejections):
            by_row[row] = [_Example()]
        sources = np.repeat(np.arange(len(batch)), list(map(len, by_row)))
        examples = list(itertools.chain.from_iterable(by_row))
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
            "call": columns.to_arrow(np.arange(len(sources)) - np.searchsorted(sources, sources)),
            "rejected_reply": columns.to_arrow(notes["rejected_replies"]),
            "unlabelled_rows": columns.to_arrow((is_dropped & ~is_too_long).astype(np.int64)),
        }
        contents = (some[0].contents for some in by_row)
        return Encoded(is_null, contents, sources, metrics, tokens, kept, is_dropped, notes)

    def shown(self, held: Held) -> dict[str, Any]:
        """The first sequence as text, for a person to check which of it has labels."""
        kept = (batch.drop_null() for batch in held("input_ids", "labels"))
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
        self, examples: list[_Example]
    ) -> tuple[Sequences, Sequences, dict[str, np.ndarray]]:
        encoder, texts = self._encoder, [example.text for example in examples]
        data, offsets = columns.TextRows.joining(list(map(utf8, texts)))
        column = columns.to_arrow_text(np.frombuffer(data, np.uint8), offsets)
        ids = Sequences.of(encoder.encode_arrow(column, threads=1))
        labels = ids = ids._replace(values=ids.values.view(np.int32))
        flags = np.array([example.notes for example in examples], bool).reshape(-1, len(_NOTES))
        notes = dict(zip(_NOTES, flags.T, strict=True))
        has_text, has_all = ids.sizes > 0, self._options.labels == "all"
        if not has_all:
            labels = self._labeller.labels(texts, [one.stretches for one in examples], ids)
        first, last = encoder.bos, encoder.eos
        if first is not None:
            notes["doubled_bos"] = encoder.notes(column)["doubled_bos"]
        ends = None if last is None else [last if e.ends_with_label else NO_LOSS for e in examples]
        labels = labels.between(first if has_all or first is None else NO_LOSS, ends, has_text)
        return ids.between(first, last, has_text), labels, notes

    def _example(self, call: Call, number: int) -> _Example:
        if not (whole := call.conversation()) or whole.api == "bare":
            raise ValueError("there is no conversation to learn from")
        if "server-side state" in whole.unknowns:
            raise ValueError("the start of the conversation is kept by the server, and is not here")
        if whole.api == "responses":
            whole = _with_turns_joined(whole)
        messages, kind = whole.messages, self._options.labels
        places = [place for place, message in enumerate(messages) if message["role"] == "assistant"]
        if kind == "last":  # a request that failed has only the replies of earlier calls
            places = places[-1:] if call.is_conversation or whole.has_reply() else []
        places = [p for p in places if kind != "all" and _is_learnt(messages[p])]
        text, stretches = self._replies.find(whole, places)

        is_pair, said = call.shape == Preference.name, list(map(text_of, messages))
        notes = (
            any(map(self._labeller.controls.search, said)),
            bool(whole.tools) and any(one["name"] not in text for one in whole.functions()),
            any(map(_has_media, messages, said)),
            is_pair and number > 0,
        )
        # Both replies to a prompt are on one side, also when they are read in separate runs.
        deciding = messages[: -1 if is_pair else None] if self._options.validation else []
        ends_with_label = kind == "all" or places[-1:] == [len(messages) - 1]
        return _Example(text, tuple(stretches), ends_with_label, notes, _contents(deciding))


def _has_media(message: Object, text: str) -> bool:
    if type(parts := message.get("content")) is list:
        return not all(map(is_text, parts))
    return message["role"] == "user" and bool(_PLACEHOLDER.match(text) or text.endswith("<image>"))


def _is_learnt(message: Object) -> bool:
    return len(message) == 2 or all(message.get(name) != 0 for name in _WEIGHTS)


def _contents(messages: list[Object]) -> bytes:
    """What was said, whatever the layout of the file, the tokenizer and its template."""
    if not messages:
        return b""
    said = ([m["role"], text_of(m), *(call[1:3] for call in calls_of(m))] for m in messages)
    return utf8(compact(list(said)))


def _with_turns_joined(whole: Request) -> Request:
    """The Responses API has an item for each call, and a template wants a message for the turn."""
    messages: list[Object] = []
    for is_reply, run in itertools.groupby(whole.messages, lambda m: m["role"] == "assistant"):
        if len(items := list(run)) == 1 or not is_reply:
            messages += items
            continue
        turn: Object = {"role": "assistant", "content": [p for m in items for p in parts_of(m)]}
        turn["tool_calls"] = [call for item in items for call in item.get("tool_calls", ())]
        if thoughts := list(filter(None, map(reasoning_of, items))):
            turn["reasoning_content"] = "\n".join(map(str, thoughts))
        messages.append(turn)
    return replace(whole, messages=messages)
