"""Columns that lie in dumps beside the input: the tokens, or a second model's logits."""

import math
import posixpath
import uuid
from collections.abc import Generator, Sequence

import pyarrow as pa

from tokmill.base.errors import UsageError, some_of
from tokmill.inputs.batch import Batch
from tokmill.inputs.contents import Hasher
from tokmill.inputs.files import InputFile, find_files
from tokmill.inputs.format import Format, Layout, Shard
from tokmill.inputs.formats.dumps import Dump, Shape, Tensor, dump_formats
from tokmill.tasks.logprobs.dump_names import DumpName


class SideDump:
    """One dump for the one input, or a folder with a dump named as each input is."""

    def __init__(self, option: str, name: DumpName, usual_tensor: str) -> None:
        self.option, self._name = option, name
        self._tensor = name.tensor or usual_tensor
        self._formats = dump_formats(self._tensor)
        files = find_files([name.path], self._formats, None, may_be_empty=False)
        self._files = {_stem(file): file for file in files}
        if len(self._files) < len(files) or (len(files) > 1 and not name.is_folder):
            raise UsageError(
                f"{option} {name.path} has several dumps for one input. Give one dump, or a "
                "folder in which each is named as its input is."
            )
        place = files[0].location.removesuffix(files[0].name if name.is_folder else "")
        self.place = f"{place}:{name.tensor}" if name.tensor else place
        self.column = f"{option} {self.place}"

    def check_pairs_with(self, inputs: Sequence[InputFile]) -> None:
        if len(inputs) > 1 and not self._name.is_folder:
            raise UsageError(
                f"{self.option} names one dump, and there are {len(inputs):,} inputs: "
                f"{some_of(file.name for file in inputs)}. Give one input, or a folder (ending "
                "in /) in which each dump is named as its input is."
            )
        if len(set(map(_stem, inputs))) < len(inputs):
            raise UsageError(
                f"inputs that differ only in their extension would share a dump of {self.option}."
            )
        for file in inputs:
            self.file_for(file)

    def file_for(self, main: InputFile) -> InputFile:
        if not self._name.is_folder:
            return next(iter(self._files.values()))
        if (stem := _stem(main)) not in self._files:
            raise UsageError(
                f"{self.column} has no {stem}.npy or {stem}.safetensors, for the "
                f"input {main.location}."
            )
        return self._files[stem]

    def identity_for(self, main: InputFile) -> str:
        """Never the same for other contents."""
        file = self.file_for(main)
        return f"{file.name} {file.stamp or uuid.uuid4()}"

    def tensor_for(self, main: InputFile) -> Tensor:
        file = self.file_for(main)
        tensors = self._formats[file.extension].tensors(file)
        if self._tensor in tensors:
            return tensors[self._tensor]
        if len(tensors) == 1 and not self._name.tensor:
            return next(iter(tensors.values()))
        raise UsageError(
            f"{file.location}: has no tensor {self._tensor}. Its tensors are: {some_of(tensors)}. "
            f"Name one with {self.option} PATH:TENSOR."
        )


def _stem(file: InputFile) -> str:
    return posixpath.splitext(file.name)[0]


class WithSideDumps(Format):
    """A format whose files have a column more for each side dump."""

    def __init__(self, inner: Format, sides: Sequence[SideDump]) -> None:
        self._inner, self._sides = inner, sides

    def layout(self, file: InputFile, *, one_shard: bool) -> Layout:
        schema, shards = self._inner.layout(file, one_shard=one_shard)
        if schema is None:
            raise UsageError(
                f"{file.location}: with JSON Lines, {self._sides[0].option} must name a column."
            )
        rows = self._row_shape(file)
        for side in self._sides:
            tensor = side.tensor_for(file)
            if math.prod(rows):  # else the input's own column may be what is wrong
                tensor.check_fits(rows, file)
            schema = schema.append(tensor.field(rows).with_name(side.column))
        return Layout(schema, shards)

    def read(
        self, file: InputFile, shard: Shard, columns: Sequence[str], hasher: Hasher | None
    ) -> Generator[Batch, None, None]:
        rows = self._row_shape(file)
        tensors = {side.column: side.tensor_for(file) for side in self._sides}
        for tensor in tensors.values():
            tensor.check_fits(rows, file)
        own = [name for name in columns if name not in tensors]
        for batch in self._inner.read(file, shard, own, hasher):
            place = rows, batch.first_row, len(batch)
            yield _Joined(batch, {name: tensor.column(*place) for name, tensor in tensors.items()})
        for tensor in tensors.values():
            tensor.file.check_unchanged(may_grow=False)

    def _row_shape(self, file: InputFile) -> Shape:
        if isinstance(self._inner, Dump):
            return self._inner.row_shape(self._inner.tensors(file))
        return (self._inner.layout(file, one_shard=True).shards[0].rows or 0,)


class _Joined(Batch):
    def __init__(self, inner: Batch, added: dict[str, pa.Array]) -> None:
        super().__init__(inner.first_row, len(inner), inner.stored_bytes)
        self._inner, self._added = inner, added

    def stored_column(self, name: str) -> pa.Array | None:
        return self._added[name] if name in self._added else self._inner.stored_column(name)
