"""This module adds the side dumps and the shifted tokens to the input's rows, as more columns."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from tokmill.base.errors import UsageError
from tokmill.inputs.batch import Batch
from tokmill.inputs.cutting.dumps import Cut, Dump, Shape
from tokmill.inputs.files import InputFile
from tokmill.inputs.format import Block, Format, Layout, Shard, Units
from tokmill.inputs.formats import kld
from tokmill.inputs.open_file import OpenFile, open_file
from tokmill.tasks.logprobs.same_text import check_same_text
from tokmill.tasks.logprobs.shifting import SHIFTED_COLUMN, OpenTensor, Shifter
from tokmill.tasks.logprobs.side_dumps import SideDump


class JoinedFormat(Format):
    """This reads files as `inner` does, with one more column for each side dump.

    If there is a `column_to_shift`, the column SHIFTED_COLUMN has each row's next token from it.
    """

    def __init__(
        self, inner: Format, side_dumps: Sequence[SideDump], column_to_shift: str | None
    ) -> None:
        self._inner = inner
        self._side_dumps = side_dumps
        self._column_to_shift = column_to_shift
        self.name = inner.name
        self.extensions = inner.extensions
        self.is_primary = inner.is_primary
        self.must_seek = inner.must_seek
        self.holds_arrays = inner.holds_arrays
        self.is_refused = inner.is_refused

    def layout(self, file: InputFile, *, one_shard: bool) -> Layout:
        schema, shards = self._inner.layout(file, one_shard=one_shard)
        if self._column_to_shift:
            self._check_can_be_shifted(file)
        if schema is None or shards[0].rows is None:
            raise UsageError(
                f"{file.location}: {self._side_dumps[0].option} must name a column of this file. "
                "It can name a dump only if the input is Parquet or a dump, whose number of rows "
                "is known beforehand."
            )
        rows = self._row_shape(file)
        for side_dump in self._side_dumps:
            with open_file(side_dump.file_for(file)) as opened:
                tensor = side_dump.tensor_in(opened)
                if isinstance(self._inner, Dump):
                    check_same_text(file, self._inner, opened)
            # An input with no rows may lack its own column, which is then the fault to report.
            if math.prod(rows):
                tensor.check_fits(rows, file)
            schema = schema.append(tensor.field(rows).with_name(side_dump.column))
        return Layout(schema, shards)

    def _check_can_be_shifted(self, file: InputFile) -> None:
        if isinstance(self._inner, kld.Kld):
            raise UsageError(f"{file.location}: its tokens are shifted already. Leave --shift out.")
        if not isinstance(self._inner, Dump):
            raise UsageError(
                f"{file.location}: --shift is for .safetensors and .npy, whose shapes say where a "
                "sequence ends. In a table, give each row the token that it predicts."
            )

    def units(self, file: InputFile, columns: Sequence[str]) -> Units | None:
        return self._inner.units(file, columns)

    def blocks(self, opened: OpenFile, shard: Shard, columns: Sequence[str]) -> Iterator[Block]:
        rows = self._row_shape(opened.file)
        with self._side_tensors(opened.file, rows) as side_tensors:
            shifter = self._shifter(opened, side_tensors, rows)
            inner_columns = [name for name in columns if name not in side_tensors]
            for first_row, block in self._inner_blocks(opened, shard, inner_columns):
                cuts = {
                    column: tensor.cut(dump, rows, first_row, block.rows)
                    for column, (dump, tensor) in side_tensors.items()
                }
                if shifter:
                    cuts[SHIFTED_COLUMN] = shifter.cut(first_row, block.rows)
                for side_tensor in side_tensors.values():
                    side_tensor.dump.check_unchanged()
                yield block._replace(decode=functools.partial(_joined, block.decode, cuts))

    def _inner_blocks(
        self, opened: OpenFile, shard: Shard, columns: Sequence[str]
    ) -> Iterator[tuple[int, Block]]:
        """Yield each of the input's own blocks, after the number of its first row."""
        first_row = shard.first_row
        for block in self._inner.blocks(opened, shard, columns):
            if isinstance(self._inner, Dump):
                yield first_row, block
                first_row += block.rows
            else:
                # Parquet's row groups may be passed over, so only a batch knows which rows it has.
                batch = block.decode()
                first_row = int(batch.rows[0]) if len(batch) else 0
                yield first_row, block._replace(decode=functools.partial(_decoded, batch))

    @contextlib.contextmanager
    def _side_tensors(self, main: InputFile, rows: Shape) -> Iterator[dict[str, OpenTensor]]:
        """Open the input's side dumps, and give their tensors by column."""
        with contextlib.ExitStack() as stack:
            tensors = {}
            for side_dump in self._side_dumps:
                dump = stack.enter_context(open_file(side_dump.file_for(main)))
                tensor = side_dump.tensor_in(dump)
                tensor.check_fits(rows, main)
                tensors[side_dump.column] = OpenTensor(dump, tensor)
            yield tensors

    def _shifter(
        self, opened: OpenFile, side_tensors: Mapping[str, OpenTensor], rows: Shape
    ) -> Shifter | None:
        if not (self._column_to_shift and isinstance(self._inner, Dump)):
            return None
        # The mask and the position ids may lie beside the logits, or beside the tokens.
        tensors = _tensors_of(opened, self._inner)
        if self._column_to_shift in side_tensors:
            tokens = side_tensors[self._column_to_shift]
            assert isinstance(tokens.dump.file.format, Dump)
            tensors |= _tensors_of(tokens.dump, tokens.dump.file.format)
        else:
            tokens = tensors[self._column_to_shift]
        return Shifter(tokens, tensors, rows, opened.file)

    def _row_shape(self, file: InputFile) -> Shape:
        if isinstance(self._inner, Dump):
            with open_file(file, is_peek=True) as opened:
                return self._inner.row_shape(self._inner.tensors(opened))
        whole_file = self._inner.layout(file, one_shard=True).shards[0]
        return (whole_file.rows or 0,)


def _tensors_of(dump: OpenFile, format_: Dump) -> dict[str, OpenTensor]:
    return {name: OpenTensor(dump, tensor) for name, tensor in format_.tensors(dump).items()}


def _decoded(batch: Batch) -> Batch:
    """Stand in for `decode` in a block that has been decoded already."""
    return batch


def _joined(decode: Callable[[], Batch], cuts: Mapping[str, Cut]) -> Batch:
    batch = decode()
    for name, cut in cuts.items():
        batch.add_column(name, cut())
    return batch
