"""The steps of a byte-level tokenizer before its pattern: added tokens, NFC, a prefix space."""

import itertools
from collections.abc import Iterator

import numpy as np

from tokmill.base.columns import TextRows, running_totals
from tokmill.bpe.added_tokens import AddedTokens
from tokmill.bpe.byte_level import nfc
from tokmill.bpe.byte_level.description import Settings
from tokmill.bpe.encoding import engine_for_splits
from tokmill.bpe.engine import NO_ROOM, Engine, decoded, utf8
from tokmill.bpe.kernels.screen import Screen, prefix_slot, screen_rows
from tokmill.bpe.kernels.vocabulary import Vocabulary
from tokmill.jit.arrays import I64, U8, U32

_PREFIX_SLOTS = 1 << 16
_NONE: frozenset[str] = frozenset()


class PreparedEngine(Engine):
    """A row that those steps would change goes through Python. The rest go straight on."""

    def __init__(self, vocabulary: Vocabulary, settings: Settings, combining_classes: U8) -> None:
        self._vocabulary, self._settings, self._classes = vocabulary, settings, combining_classes
        self._inner = engine_for_splits(vocabulary, settings.splits)
        self._dropping: Engine | None = None
        self._dropped_bytes = bytes(settings.dropped_bytes)
        self.name = self._inner.name
        added = settings.added_tokens
        self.max_id = max([self._inner.max_id, *(token.id for token in added)])
        raw = {token.content: token for token in added if not token.normalized}
        normal = {self._normalize(token.content): token for token in added if token.normalized}
        self._raw, self._normal = AddedTokens(raw), AddedTokens(normal)
        self._longest_added = max(map(len, [*raw, *normal]), default=0)

        matched = [text.encode() for text, token in (raw | normal).items() if not token.special]
        self._screen = Screen(
            first_bytes=np.array(sorted({token[0] for token in matched}), np.uint8),
            prefix_size=min([8, *map(len, matched)]),
            prefixes=np.zeros(_PREFIX_SLOTS, np.uint8),
            dropped_bytes=np.array(settings.dropped_bytes, np.uint8),
            combining_classes=combining_classes,
        )
        for token in matched:
            self._screen.prefixes[prefix_slot(self._screen, token, 0)] = 1

    def _normalize(self, text: str) -> str:
        return nfc.normalize(text, self._classes) if self._settings.nfc else text

    def _parts(self, text: str, allowed: frozenset[str]) -> Iterator[str | int]:
        """Text that is ready for the pattern, and ids."""
        for raw in self._raw.split(text, allowed):
            parts = (
                [raw] if isinstance(raw, int) else self._normal.split(self._normalize(raw), allowed)
            )
            for part in parts:
                if isinstance(part, str) and self._settings.prefix_space and part[0] != " ":
                    part = " " + part
                if isinstance(part, str) and any(
                    map(part.encode().__contains__, self._dropped_bytes)
                ):
                    yield from self._engine_that_drops().encode(part)
                else:
                    yield part

    def _engine_that_drops(self) -> Engine:
        from tokmill.bpe.byte_level.regex_engine import RegexEngine

        if not self._dropping:
            splits = self._settings.splits
            self._dropping = RegexEngine(self._vocabulary, splits, self._dropped_bytes)
        return self._dropping

    def _ids_of(self, parts: Iterator[str | int] | list[str | int]) -> list[int]:
        ids = []
        for part in parts:
            ids += [part] if isinstance(part, int) else self._inner.encode(part)
        return ids

    def encode(self, text: str) -> list[int]:
        return self._ids_of(self._parts(utf8(text).decode(), _NONE))

    def encode_allowing(self, text: str, allowed: frozenset[str], ids: dict[str, int]) -> list[int]:
        return self._ids_of(self._parts(utf8(text).decode(), allowed))

    def encode_rows(self, rows: TextRows, keep_ids: bool, room: U32 = NO_ROOM) -> tuple[I64, U32]:
        text, offsets = memoryview(rows.text), rows.offsets  # type: ignore[arg-type]
        sizes = np.diff(offsets)
        needs_work = np.ones(len(sizes), np.uint8)
        if not self._settings.prefix_space:
            screen_rows(self._screen, text, offsets, needs_work)
        if not needs_work.any():
            return self._inner.encode_rows(rows, keep_ids, room)

        # Lay the text out again, with a row for each part. An id is an empty row.
        texts: list[bytes | memoryview] = []
        part_sizes: list[int] = []
        known_ids: dict[int, int] = {}
        parts_per_row, done = np.ones(len(sizes), np.int64), 0
        for row in [*np.flatnonzero(needs_work).tolist(), len(sizes)]:
            texts.append(text[offsets[done] : offsets[row]])
            part_sizes += sizes[done:row].tolist()
            if row < len(sizes):
                first, done = len(part_sizes), row + 1
                for part in self._parts(decoded(bytes(text[offsets[row] : offsets[done]])), _NONE):
                    if isinstance(part, int):
                        known_ids[len(part_sizes)] = part
                    texts.append(b"" if isinstance(part, int) else part.encode())
                    part_sizes.append(len(texts[-1]))
                parts_per_row[row] = len(part_sizes) - first
        parts = TextRows(b"".join(texts), running_totals(np.array(part_sizes, np.int64)))
        counts, ids = self._inner.encode_rows(parts, keep_ids, room)
        if keep_ids and known_ids:
            ids = np.insert(ids, running_totals(counts)[list(known_ids)], list(known_ids.values()))
        counts[list(known_ids)] = 1
        return np.diff(running_totals(counts)[running_totals(parts_per_row)]), ids

    def settled_ids(self, start: str) -> list[int]:
        def as_if_no_token_is_cut(text: str) -> list[int]:
            if any(map(text.encode().__contains__, self._dropped_bytes)):
                return []
            *earlier, last = list(self._parts(text, _NONE)) or [""]
            return self._ids_of(earlier) + (
                self._inner.settled_ids(last) if isinstance(last, str) else []
            )

        # An added token that one of these two ends cuts through is whole, or absent, at the other.
        start = utf8(start).decode()
        shorter = start[: max(0, len(start) - 2 * self._longest_added)]
        pairs = zip(as_if_no_token_is_cut(start), as_if_no_token_is_cut(shorter), strict=False)
        return [id_ for id_, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)]

    def token_bytes(self) -> dict[int, bytes]:
        added = {token.id: token.content.encode() for token in self._settings.added_tokens}
        return self._inner.token_bytes() | added
