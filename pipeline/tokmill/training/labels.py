"""A token gets a label if it overlaps a reply that is to be learnt, and nothing that is masked."""

import bisect
import re
from collections.abc import Sequence

import numpy as np

from tokmill.bpe.encoding import Encoding
from tokmill.bpe.special_tokens import any_of
from tokmill.training.sequences import Sequences
from tokmill.training.transcripts import Transcript

NO_LOSS = -100  # the label that PyTorch's cross entropy ignores

_NEVER_MATCHES = re.compile("(?!)")
_LONGEST_CACHED_TEXT = 100
_MOST_CACHED_TEXTS = 1000


class Labeller:
    """A labeller finds the token at a position in a text, without the tokenizer's offsets.

    The text between two special tokens is encoded by itself. So a special token is an *anchor*,
    whose position is known both in the text and in the ids. The tokens before any position are
    those before the last anchor, and those of the few characters from there on. This holds even
    for a tokenizer that normalizes text or adds spaces to it.
    """

    def __init__(self, encoding: Encoding) -> None:
        self._encoding = encoding
        specials = frozenset(encoding.special_tokens_set)
        self.special_pattern = any_of(specials) if specials else _NEVER_MATCHES
        special_ids = [encoding.encode_single_token(special) for special in specials]
        self._is_special = np.zeros(encoding.n_vocab, bool)
        self._is_special[special_ids] = True
        self._ids_by_short_text: dict[str, list[int]] = {}

    def labels(self, transcripts: Sequence[Transcript], ids: Sequences) -> Sequences:
        """Return the ids, with NO_LOSS for each token that overlaps no reply, or overlaps a hole.

        `ids` must be those of the texts, with their special tokens parsed.
        """
        labels = np.full(len(ids.values), NO_LOSS, np.int32)
        id_view = ids.values.data  # a memoryview is quicker to slice than an array
        offsets = ids.offsets.tolist()
        special_index_array = np.flatnonzero(self._is_special[ids.values])
        special_indices = special_index_array.tolist()
        specials_before_row = np.searchsorted(special_index_array, ids.offsets).tolist()

        for row, (text, replies, holes, _) in enumerate(transcripts):
            # The start of the row is an anchor too.
            text_anchors = [0, *map(re.Match.start, self.special_pattern.finditer(text))]
            row_specials = special_indices[specials_before_row[row] : specials_before_row[row + 1]]
            id_anchors = [offsets[row], *row_specials]
            if len(text_anchors) != len(id_anchors):
                # They cannot be paired. Plain text may have become the unknown token, or a special
                # token that counts only as a whole word may stand inside one.
                text_anchors = [0]

            ids_to_row_end = id_view[: offsets[row + 1]]
            for number, (start, end) in enumerate((*replies, *holes)):
                if start < end:
                    first = self._token_boundary(
                        text, start, text_anchors, id_anchors, ids_to_row_end, rounds_up=False
                    )
                    stop = self._token_boundary(
                        text, end, text_anchors, id_anchors, ids_to_row_end, rounds_up=True
                    )
                    is_hole = number >= len(replies)
                    labels[first:stop] = NO_LOSS if is_hole else ids.values[first:stop]
        return Sequences(ids.offsets, labels)

    def _token_boundary(
        self,
        text: str,
        position: int,
        text_anchors: list[int],
        id_anchors: list[int],
        ids: memoryview,
        rounds_up: bool,
    ) -> int:
        """Return the index in `ids` of the token that starts at a position in the text.

        If a token lies across the position, return its index, or with `rounds_up` the next one.
        """
        anchor = max(0, bisect.bisect_left(text_anchors, position) - 1)
        anchor_index = id_anchors[anchor]
        prefix_ids = self._encode(text[text_anchors[anchor] : position])
        boundary = anchor_index + len(prefix_ids)
        if ids[anchor_index:boundary].tolist() == prefix_ids:
            return boundary
        return anchor_index + self._count_covering(prefix_ids, ids[anchor_index:], rounds_up)

    def _count_covering(self, prefix_ids: list[int], ids: memoryview, rounds_up: bool) -> int:
        """Count the leading ids that hold the bytes of a prefix, which alone has other ids.

        A token that lies across the prefix's end is counted only with `rounds_up`.
        """
        count = 0
        for prefix_id, id_ in zip(prefix_ids, ids, strict=False):
            if prefix_id != id_:
                break
            count += 1
        bytes_left = sum(map(len, self._encoding.decode_tokens_bytes(prefix_ids[count:])))
        while bytes_left > 0 and count < len(ids):
            bytes_left -= len(self._encoding.decode_single_token_bytes(ids[count]))
            if bytes_left >= 0 or rounds_up:
                count += 1
        return count

    def _encode(self, text: str) -> list[int]:
        """Encode with a cache, since the text from an anchor is often the same header of a turn."""
        ids = self._ids_by_short_text.get(text)
        if ids is None:
            ids = self._encoding.encode(text, allowed_special="all")
            has_room = len(self._ids_by_short_text) < _MOST_CACHED_TEXTS
            if has_room and len(text) <= _LONGEST_CACHED_TEXT:
                self._ids_by_short_text[text] = ids
        return ids
