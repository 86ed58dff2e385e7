"""An engine that takes a tokenizer's steps before the split, and hands the rest to another."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from tokmill.base.array_types import I64, U32
from tokmill.base.columns import TextRows, running_totals
from tokmill.bpe.engine import NO_ROOM, AddedTokenEngine, Engine, decoded, room_for, utf8
from tokmill.bpe.preparing import normal_forms, screen
from tokmill.bpe.preparing.added_tokens import AddedTokens
from tokmill.bpe.preparing.normalizing import NormalForm, normalize
from tokmill.bpe.preparing.steps import BLANK_MARK, EVERY_STRETCH, NOWHERE, AddedToken, Steps

_NONE: frozenset[str] = frozenset()
_NO_FORM = normal_forms.tables_of("")
# Up to these, Python is done with the marked rows sooner than all rows are copied.
_FEW_ROWS, _FEW_TOKENS = 48, 400
_MOST_SHIFTED = 1000  # ids that NumPy makes room for sooner than a kernel for that is loaded


class PreparedEngine(AddedTokenEngine):
    """`_parts` is the whole of the steps, in Python. `screen` takes the usual ones on columns."""

    def __init__(
        self,
        inner: Engine,
        steps: Steps,
        form: NormalForm = _NO_FORM,
        dropping: Callable[[], Engine] | None = None,
        allowed: frozenset[str] = _NONE,
    ) -> None:
        """`dropping` gives the engine for text that has some of `steps.dropped_bytes`."""
        self._inner = inner
        self._steps = steps
        self._form = form
        self._dropping, self._dropped_bytes = dropping, bytes(steps.dropped_bytes)
        self._allowed, added = allowed, steps.added_tokens
        self.name = inner.name
        self.max_id = max([inner.max_id, *(token.id for token in added)])
        raw = {token.content: token for token in added if not token.normalized}
        normal = {self._as_sought(token): token for token in added if token.normalized}
        self._raw, self._normal = (
            AddedTokens(raw, steps.stripped),
            AddedTokens(normal, steps.stripped),
        )
        self._longest_added = max(map(len, [*raw, *normal]), default=0)
        self._screen = screen.new_screen(
            self._screened(raw, normal), self._dropped_bytes, form.quick_classes
        )

    def _normalize(self, text: str) -> str:
        if self._steps.normal_form == BLANK_MARK:  # which needs no kernel to be compiled
            return text.replace(BLANK_MARK, " ")
        return normalize(text, self._form)

    def _as_sought(self, token: AddedToken) -> str:
        return " " * token.after_prefix + self._normalize(token.content)

    def _screened(
        self, raw: dict[str, AddedToken], normal: dict[str, AddedToken]
    ) -> dict[bytes, tuple[int, int]]:
        screened: dict[bytes, tuple[int, int]] = {}
        for round_, tokens in ((screen.RAW, raw), (screen.NORMALIZED, normal)):
            for text, token in tokens.items():
                outcome = token.id
                if token.special and token.content not in self._allowed:
                    outcome = screen.STAYS_TEXT
                elif token.single_word or token.lstrip or token.rstrip:
                    outcome = screen.NEEDS_PYTHON
                if token.normalized and self._steps.prefix_is_normal_form:
                    outcome, text = screen.NEEDS_PYTHON, text.removeprefix(" ") or " "
                is_twice = text.encode() in screened
                screened[text.encode()] = screen.NEEDS_PYTHON if is_twice else outcome, round_
        hide_nothing = all(outcome == screen.STAYS_TEXT for outcome, _ in screened.values())
        return {} if hide_nothing else screened

    def _parts(self, text: str, allowed: frozenset[str]) -> Iterator[str | int]:
        """Text that is ready to be split, and ids."""
        prefix, is_early = self._steps.prefix, self._steps.prefix_is_normal_form
        is_prefixed = prefix != NOWHERE
        for raw in self._raw.split(text, allowed):
            parts: Iterable[str | int] = [raw]
            if isinstance(raw, str):
                normal = " " * (is_prefixed and is_early) + self._normalize(raw)
                parts = self._normal.split(normal, allowed)
            for part in parts:
                if isinstance(part, str) and is_prefixed and not is_early and part[0] != " ":
                    part = " " + part
                if isinstance(part, str) and self._dropping and self._has_dropped_byte(part):
                    yield from self._dropping().encode(part)
                else:
                    yield part
                is_prefixed = prefix == EVERY_STRETCH

    def _has_dropped_byte(self, text: str) -> bool:
        return any(map(text.encode().__contains__, self._dropped_bytes))

    def _ids_of(self, parts: Iterable[str | int]) -> list[int]:
        ids = []
        for part in parts:
            ids += [part] if isinstance(part, int) else self._inner.encode(part)
        return ids

    def encode(self, text: str) -> list[int]:
        return self._ids_of(self._parts(utf8(text).decode(), self._allowed))

    def encode_allowing(self, text: str, allowed: frozenset[str], ids: dict[str, int]) -> list[int]:
        return self._ids_of(self._parts(utf8(text).decode(), allowed))

    def allowing(self, allowed: frozenset[str]) -> Engine:
        return PreparedEngine(self._inner, self._steps, self._form, self._dropping, allowed)

    def count(self, text: str) -> int:
        parts = self._parts(utf8(text).decode(), self._allowed)
        return sum(1 if isinstance(part, int) else self._inner.count(part) for part in parts)

    def encode_rows(self, rows: TextRows, keep_ids: bool, room: U32 = NO_ROOM) -> tuple[I64, U32]:
        found = np.empty(len(rows.offsets) - 1, np.int64)
        screen.screen_rows(self._screen, *rows, found)
        if self._steps.prefix == NOWHERE:
            marked = np.flatnonzero(found)
            if not len(marked):
                return self._inner.encode_rows(rows, keep_ids, room)
            is_quick = len(self._steps.added_tokens) <= _FEW_TOKENS or found.max() <= 0
            if is_quick and len(marked) <= _FEW_ROWS and found.sum() <= _FEW_TOKENS:
                return self._encode_around(rows, marked, keep_ids, room)
        return self._encode_laid_out(rows, found, keep_ids, room)

    def _encode_around(
        self, rows: TextRows, marked: I64, keep_ids: bool, room: U32
    ) -> tuple[I64, U32]:
        """The marked rows go through Python, and those between them need no copy."""
        counts = np.empty(len(rows.offsets) - 1, np.int64)
        counts[marked], own = self._encode_in_python(rows, marked, keep_ids)
        most = int(rows.offsets[-1] - rows.offsets[0] + len(own)) * keep_ids
        out, first, written = room if len(room) >= most else room_for(most), 0, 0
        own_ids = np.split(own, np.cumsum(counts[marked]))  # the last is empty
        for row, after in zip([*marked.tolist(), len(counts)], own_ids, strict=True):
            between = TextRows(rows.text, rows.offsets[first : row + 1])
            counts[first:row], ids = self._inner.encode_rows(between, keep_ids, out[written:])
            for some in (ids, after):
                out[written : written + len(some)] = some  # free, if that is where they are
                written += len(some)
            first = row + 1
        return counts, out[:written]

    def _encode_laid_out(
        self, rows: TextRows, found: I64, keep_ids: bool, room: U32
    ) -> tuple[I64, U32]:
        firsts = running_totals(np.maximum(found, 0) + 1)
        layout = screen.Layout(
            text=np.empty(rows.offsets[-1] - rows.offsets[0] + firsts[-1], np.uint8),
            offsets=np.zeros(firsts[-1] + 1, np.int64),
            ids_after=np.full(firsts[-1], -1),
            prefixes_first=self._steps.prefix != NOWHERE,
            prefixes_later=self._steps.prefix == EVERY_STRETCH,
            prefixes_blanks=self._steps.prefix_is_normal_form,
        )
        screen.lay_out_rows(self._screen, *rows, found, layout)
        counts, ids = self._inner.encode_rows(TextRows(layout.text, layout.offsets), keep_ids, room)
        extra = (layout.ids_after >= 0).astype(np.int64)
        hard = np.flatnonzero(found == screen.NEEDS_PYTHON)
        hard_counts, hard_ids = self._encode_in_python(rows, hard, keep_ids)
        extra[firsts[hard]] = hard_counts
        if keep_ids and extra.any():
            extra_ids = np.repeat(layout.ids_after, extra)
            extra_ids[extra_ids < 0] = hard_ids
            ids = _interleaved(counts, ids, extra, extra_ids.astype(np.uint32), room)
        return np.diff(running_totals(counts + extra)[firsts]), ids

    def _encode_in_python(self, rows: TextRows, chosen: I64, keep_ids: bool) -> tuple[I64, U32]:
        parts, through = list[str | int](), [0]
        for start, end in zip(rows.offsets[chosen], rows.offsets[chosen + 1], strict=True):
            parts += self._parts(decoded(bytes(rows.text[start:end])), self._allowed)
            through.append(len(parts))
        texts = [part.encode() if isinstance(part, str) else b"" for part in parts]
        counts, ids = self._inner.encode_rows(TextRows.joining(texts), keep_ids)
        is_id = np.array([isinstance(part, int) for part in parts], np.int64)
        if keep_ids:
            known = np.array([part for part in parts if isinstance(part, int)], np.uint32)
            ids = np.insert(ids, np.cumsum(counts)[is_id > 0], known)
        return np.diff(running_totals(counts + is_id)[through]), ids

    def settled_ids(self, start: str) -> list[int]:
        def as_if_no_token_is_cut(text: str) -> list[int]:
            if self._has_dropped_byte(text):
                return []
            *earlier, last = list(self._parts(text, self._allowed)) or [""]
            return self._ids_of(earlier) + (
                self._inner.settled_ids(last) if isinstance(last, str) else []
            )

        # An added token that one of these two ends cuts through is whole, or absent, at the other.
        start = utf8(start).decode()
        shorter = start[: max(0, len(start) - 2 * self._longest_added)]
        pairs = zip(as_if_no_token_is_cut(start), as_if_no_token_is_cut(shorter), strict=False)
        return [id_ for id_, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)]

    def decode(self, ids: Sequence[int], token_bytes: list[bytes]) -> bytes:
        return b"".join(token_bytes).removeprefix(b" " * self._steps.decoding_drops_prefix)

    def _added_bytes(self) -> dict[int, bytes]:
        blank = " " if self._steps.normal_form == BLANK_MARK else BLANK_MARK
        added = self._steps.added_tokens
        return {token.id: token.content.replace(BLANK_MARK, blank).encode() for token in added}

    def token_bytes(self) -> dict[int, bytes]:
        return self._inner.token_bytes() | self._added_bytes()

    def ids_by_bytes(self) -> dict[bytes, int]:
        added = self._added_bytes()
        plain = {text: id_ for text, id_ in self._inner.ids_by_bytes().items() if id_ not in added}
        return plain | {text: id_ for id_, text in added.items()}


def _interleaved(counts: I64, ids: U32, extra_counts: I64, extra_ids: U32, room: U32) -> U32:
    """Each stretch's ids and then its extra ones. `ids` may be the start of `room`."""
    size = len(ids) + len(extra_ids)
    out = room[:size] if size <= len(room) else np.empty(size, np.uint32)
    if len(extra_ids) > _MOST_SHIFTED:
        screen.interleave(counts, ids, extra_counts, extra_ids, out)
        return out
    places = np.repeat(np.cumsum(counts), extra_counts)
    bounds = itertools.pairwise([0, *places.tolist(), len(ids)])
    for shift, (start, end) in reversed(list(enumerate(bounds))):
        out[start + shift : end + shift] = ids[start:end]
    out[places + np.arange(len(places))] = extra_ids
    return out
