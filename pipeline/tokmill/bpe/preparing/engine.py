"""This engine takes a tokenizer's steps before the split, and hands the rest to another engine."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from tokmill.base.array_types import I64, U32
from tokmill.base.columns import TextRows, running_totals
from tokmill.bpe.engine import (
    NO_BUFFER,
    AddedTokenEngine,
    EncodingEngine,
    decode_row,
    new_id_buffer,
    utf8,
)
from tokmill.bpe.preparing import normal_forms, screen
from tokmill.bpe.preparing.added_tokens import AddedTokens
from tokmill.bpe.preparing.normalizing import NormalForm, normalize
from tokmill.bpe.preparing.screen import NEEDS_PYTHON, STAYS_TEXT, SoughtToken
from tokmill.bpe.preparing.steps import BLANK_MARK, EVERY_STRETCH, NOWHERE, AddedToken, Steps

_NO_FORM = normal_forms.tables_of("")
_NO_ID_AFTER = -1

# Up to these, Python prepares the rows that need it sooner than a kernel copies all the rows.
_FEW_ROWS = 48
_FEW_TOKENS = 400
# Up to this many ids, NumPy inserts them sooner than the kernel for that is loaded.
_FEW_INSERTIONS = 1000


class PreparedEngine(AddedTokenEngine):
    """`_prepare` takes all the steps on one text, in Python. A column has three quicker ways.

    The screen first finds the rows that need any step. Then:

    - if no row does, the inner engine gets the column as it is;
    - if a few do, they go through Python, and the rows between them are encoded where they lie;
    - otherwise a kernel copies the column, without its added tokens and with its prefixes. Only the
      rows that need more than that go through Python.
    """

    def __init__(
        self,
        inner: EncodingEngine,
        steps: Steps,
        form: NormalForm = _NO_FORM,
        dropping_engine: Callable[[], EncodingEngine] | None = None,
        allowed: frozenset[str] = frozenset(),
    ) -> None:
        """`dropping_engine` gives the engine for text that has some of `steps.dropped_bytes`."""
        self.name = inner.name
        self.max_id = max([inner.max_id, *(token.id for token in steps.added_tokens)])
        self._inner = inner
        self._steps = steps
        self._form = form
        self._dropping_engine = dropping_engine
        self._dropped_bytes = bytes(steps.dropped_bytes)
        self._allowed = allowed

        # Added tokens are sought in two rounds: in the raw text, and then in its normal form.
        raw = {}
        normalized = {}
        for token in steps.added_tokens:
            if token.normalized:
                normalized[self._normalized_content(token)] = token
            else:
                raw[token.content] = token
        self._raw_tokens = AddedTokens(raw, steps.stripped)
        self._normalized_tokens = AddedTokens(normalized, steps.stripped)
        self._longest_added = max(map(len, [*raw, *normalized]), default=0)
        self._screen = screen.new_screen(
            self._sought_tokens(raw, normalized), self._dropped_bytes, form.quick_classes
        )

    def _normalize(self, text: str) -> str:
        if self._steps.normal_form == BLANK_MARK:  # this needs no kernel to be compiled
            return text.replace(BLANK_MARK, " ")
        return normalize(text, self._form)

    def _normalized_content(self, token: AddedToken) -> str:
        content = self._normalize(token.content)
        return " " + content if token.after_prefix else content

    def _sought_tokens(
        self, raw: dict[str, AddedToken], normalized: dict[str, AddedToken]
    ) -> dict[bytes, SoughtToken]:
        """Say what the screen is to look for, and what to do where it finds each."""
        sought = {}
        for text, token in raw.items():
            sought[text.encode()] = SoughtToken(self._outcome_of(token), screen.RAW)
        for text, token in normalized.items():
            outcome = self._outcome_of(token)
            if self._steps.prefix_is_normal_form:
                # The screen sees the text before its prefix, which may be this token's blank.
                text = text.removeprefix(" ") or " "
                outcome = NEEDS_PYTHON
            if text.encode() in sought:
                outcome = NEEDS_PYTHON
            sought[text.encode()] = SoughtToken(outcome, screen.NORMALIZED)
        # A token that stays text matters only because it can hide another.
        if all(token.outcome == STAYS_TEXT for token in sought.values()):
            return {}
        return sought

    def _outcome_of(self, token: AddedToken) -> int:
        if token.special and token.content not in self._allowed:
            return STAYS_TEXT
        if token.single_word or token.lstrip or token.rstrip:
            return NEEDS_PYTHON
        return token.id

    def _prepare(self, text: str, allowed: frozenset[str]) -> Iterator[str | int]:
        """Take all the steps. Yield the parts: ids, and text that is ready for the inner engine."""
        prefix = self._steps.prefix
        prefix_is_normal_form = self._steps.prefix_is_normal_form
        needs_prefix = prefix != NOWHERE
        for raw_part in self._raw_tokens.split(text, allowed):
            parts: Iterable[str | int] = [raw_part]
            if isinstance(raw_part, str):
                normal_text = self._normalize(raw_part)
                if needs_prefix and prefix_is_normal_form:
                    normal_text = " " + normal_text
                parts = self._normalized_tokens.split(normal_text, allowed)
            for part in parts:
                if isinstance(part, int):
                    yield part
                else:
                    if needs_prefix and not prefix_is_normal_form and part[0] != " ":
                        part = " " + part
                    if self._dropping_engine and self._has_dropped_byte(part):
                        yield from self._dropping_engine().encode(part)
                    else:
                        yield part
                needs_prefix = prefix == EVERY_STRETCH

    def _has_dropped_byte(self, text: str) -> bool:
        # On a short text, `map` takes less time than a generator.
        return any(map(text.encode().__contains__, self._dropped_bytes))

    def _ids_of(self, parts: Iterable[str | int]) -> list[int]:
        ids = []
        for part in parts:
            if isinstance(part, int):
                ids.append(part)
            else:
                ids += self._inner.encode(part)
        return ids

    def encode(self, text: str) -> list[int]:
        valid_text = utf8(text).decode()
        return self._ids_of(self._prepare(valid_text, self._allowed))

    def encode_allowing(
        self, text: str, allowed: frozenset[str], special_ids: dict[str, int]
    ) -> list[int]:
        valid_text = utf8(text).decode()
        return self._ids_of(self._prepare(valid_text, allowed))

    def allowing(self, allowed: frozenset[str]) -> EncodingEngine:
        return PreparedEngine(self._inner, self._steps, self._form, self._dropping_engine, allowed)

    def count(self, text: str) -> int:
        valid_text = utf8(text).decode()
        total = 0
        for part in self._prepare(valid_text, self._allowed):
            total += 1 if isinstance(part, int) else self._inner.count(part)
        return total

    def encode_rows(
        self, rows: TextRows, keep_ids: bool, buffer: U32 = NO_BUFFER
    ) -> tuple[I64, U32]:
        # For each row, this has its number of added tokens or NEEDS_PYTHON.
        found = np.empty(len(rows.offsets) - 1, np.int64)
        screen.screen_rows(self._screen, rows.text, rows.offsets, found)
        if self._steps.prefix == NOWHERE:
            marked = np.flatnonzero(found)
            if not len(marked):
                return self._inner.encode_rows(rows, keep_ids, buffer)
            if len(marked) <= _FEW_ROWS and self._is_quick_in_python(found):
                return self._encode_around(rows, marked, keep_ids, buffer)
        return self._encode_laid_out(rows, found, keep_ids, buffer)

    def _is_quick_in_python(self, found: I64) -> bool:
        # Python's search is slow with many tokens. A row that needs Python gets it either way.
        if len(self._steps.added_tokens) > _FEW_TOKENS and found.max() > 0:
            return False
        return bool(found.sum() <= _FEW_TOKENS)

    def _encode_around(
        self, rows: TextRows, marked: I64, keep_ids: bool, buffer: U32
    ) -> tuple[I64, U32]:
        """Send the marked rows through Python, and encode those between them with no copy."""
        marked_counts, marked_ids = self._encode_in_python(rows, marked, keep_ids)
        counts = np.empty(len(rows.offsets) - 1, np.int64)
        counts[marked] = marked_counts

        text_bytes = int(rows.offsets[-1] - rows.offsets[0])
        most_ids = text_bytes + len(marked_ids) if keep_ids else 0
        out = buffer if len(buffer) >= most_ids else new_id_buffer(most_ids)
        # Each run of plain rows ends at a marked row. The last ends with the column, and no ids.
        run_ends = [*marked.tolist(), len(counts)]
        ids_after_runs = np.split(marked_ids, np.cumsum(marked_counts))
        run_start = 0
        written = 0
        for run_end, ids_after in zip(run_ends, ids_after_runs, strict=True):
            run = TextRows(rows.text, rows.offsets[run_start : run_end + 1])
            run_counts, run_ids = self._inner.encode_rows(run, keep_ids, out[written:])
            counts[run_start:run_end] = run_counts
            for ids in (run_ids, ids_after):
                out[written : written + len(ids)] = ids  # this costs nothing if they are there
                written += len(ids)
            run_start = run_end + 1
        return counts, out[:written]

    def _encode_laid_out(
        self, rows: TextRows, found: I64, keep_ids: bool, buffer: U32
    ) -> tuple[I64, U32]:
        """Encode the stretches between added tokens as rows, and put the tokens' ids between."""
        first_stretches = running_totals(np.maximum(found, 0) + 1)  # by row
        layout = self._lay_out(rows, found, stretches=first_stretches[-1])
        stretches = TextRows(layout.text, layout.offsets)
        counts, ids = self._inner.encode_rows(stretches, keep_ids, buffer)

        # Extra ids follow some stretches: an added token's, or those of a row that needs Python.
        python_rows = np.flatnonzero(found == NEEDS_PYTHON)
        python_counts, python_ids = self._encode_in_python(rows, python_rows, keep_ids)
        extra_counts = (layout.ids_after != _NO_ID_AFTER).astype(np.int64)
        extra_counts[first_stretches[python_rows]] = python_counts
        if keep_ids and extra_counts.any():
            extra_ids = np.repeat(layout.ids_after, extra_counts)
            extra_ids[extra_ids == _NO_ID_AFTER] = python_ids
            ids = _interleave(counts, ids, extra_counts, extra_ids.astype(np.uint32), buffer)
        return np.diff(running_totals(counts + extra_counts)[first_stretches]), ids

    def _lay_out(self, rows: TextRows, found: I64, stretches: int) -> screen.StretchLayout:
        text_bytes = rows.offsets[-1] - rows.offsets[0]
        layout = screen.StretchLayout(
            text=np.empty(text_bytes + stretches, np.uint8),  # each stretch may get a prefix
            offsets=np.zeros(stretches + 1, np.int64),
            ids_after=np.full(stretches, _NO_ID_AFTER),
            prefixes_first=self._steps.prefix != NOWHERE,
            prefixes_later=self._steps.prefix == EVERY_STRETCH,
            prefixes_blanks=self._steps.prefix_is_normal_form,
        )
        screen.lay_out_rows(self._screen, rows.text, rows.offsets, found, layout)
        return layout

    def _encode_in_python(self, rows: TextRows, chosen: I64, keep_ids: bool) -> tuple[I64, U32]:
        """Prepare the chosen rows one by one, and encode all their text in one call."""
        parts: list[str | int] = []
        first_parts = [0]  # by row
        for start, end in zip(rows.offsets[chosen], rows.offsets[chosen + 1], strict=True):
            text = decode_row(bytes(rows.text[start:end]))
            parts += self._prepare(text, self._allowed)
            first_parts.append(len(parts))

        # A part that is an id goes to the inner engine as an empty row, and is inserted afterwards.
        texts = [part.encode() if isinstance(part, str) else b"" for part in parts]
        counts, ids = self._inner.encode_rows(TextRows.joining(texts), keep_ids)
        is_id = np.array([isinstance(part, int) for part in parts], bool)
        if keep_ids:
            known_ids = np.array([part for part in parts if isinstance(part, int)], np.uint32)
            ids = np.insert(ids, np.cumsum(counts)[is_id], known_ids)
        counts = np.where(is_id, 1, counts)
        return np.diff(running_totals(counts)[first_parts]), ids

    def settled_ids(self, start: str) -> list[int]:
        # The end of `start` may cut through an added token, and so may the end of a shorter text.
        # But a token that one end cuts is whole, or absent, at the other. So what both give stands.
        start = utf8(start).decode()
        shorter = start[: max(0, len(start) - 2 * self._longest_added)]
        ids = self._settled_unless_a_token_is_cut(start)
        shorter_ids = self._settled_unless_a_token_is_cut(shorter)
        shared = []
        for id_, other_id in zip(ids, shorter_ids, strict=False):
            if id_ != other_id:
                break
            shared.append(id_)
        return shared

    def _settled_unless_a_token_is_cut(self, start: str) -> list[int]:
        if self._has_dropped_byte(start):
            return []
        parts = list(self._prepare(start, self._allowed))
        ids = self._ids_of(parts[:-1])
        if parts and isinstance(parts[-1], str):
            ids += self._inner.settled_ids(parts[-1])
        return ids

    def decode(self, ids: Sequence[int], token_bytes: list[bytes]) -> bytes:
        data = b"".join(token_bytes)
        return data.removeprefix(b" ") if self._steps.decoding_drops_prefix else data

    def token_bytes(self) -> dict[int, bytes]:
        return self._inner.token_bytes() | self._bytes_of_added_tokens()

    def ids_by_bytes(self) -> dict[bytes, int]:
        added = self._bytes_of_added_tokens()
        plain = {data: id_ for data, id_ in self._inner.ids_by_bytes().items() if id_ not in added}
        return plain | {data: id_ for id_, data in added.items()}

    def _bytes_of_added_tokens(self) -> dict[int, bytes]:
        by_id = {}
        for token in self._steps.added_tokens:
            content = token.content
            if self._steps.normal_form == BLANK_MARK:
                content = content.replace(BLANK_MARK, " ")
            by_id[token.id] = content.encode()
        return by_id


def _interleave(counts: I64, ids: U32, extra_counts: I64, extra_ids: U32, buffer: U32) -> U32:
    """Return each stretch's ids and then its extra ones. `ids` may be the start of `buffer`."""
    size = len(ids) + len(extra_ids)
    out = buffer[:size] if size <= len(buffer) else np.empty(size, np.uint32)
    if len(extra_ids) > _FEW_INSERTIONS:
        screen.interleave(counts, ids, extra_counts, extra_ids, out)
        return out
    # The ids after the nth insertion move on by n. The last move first, so that none is lost.
    insertions = np.repeat(np.cumsum(counts), extra_counts)
    runs = list(itertools.pairwise([0, *insertions.tolist(), len(ids)]))
    for shift in reversed(range(len(runs))):
        start, end = runs[shift]
        out[start + shift : end + shift] = ids[start:end]
    out[insertions + np.arange(len(insertions))] = extra_ids
    return out
