"""Columns that lie in dumps beside the input: the tokens, or a second model's logits."""

import contextlib
import functools
import math
import os.path
import posixpath
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence

from tokmill.base.errors import UsageError, some_of
from tokmill.inputs.batch import Batch
from tokmill.inputs.cutting.dumps import Cut, Dump, Shape, Tensor
from tokmill.inputs.files import InputFile
from tokmill.inputs.finding.search import Wanted, find_files
from tokmill.inputs.format import Block, Format, Layout, Shard, Units, all_formats
from tokmill.inputs.formats import kld
from tokmill.inputs.open_file import OpenFile, open_file
from tokmill.tasks.logprobs.dump_names import DumpName
from tokmill.tasks.logprobs.same_text import check_same_text
from tokmill.tasks.logprobs.shifting import SHIFTED, Shifter


def as_kld(source: str | DumpName | None) -> str | DumpName | None:
    """llama.cpp's files go by any name, and have no second model that a column could name."""
    if source is None or (isinstance(source, DumpName) and not source.is_folder):
        return source
    path = source if isinstance(source, str) else source.path.rstrip("/")
    return DumpName(path, None, isinstance(source, DumpName) and not os.path.isfile(path))


class SideDump:
    """One dump for the one input, or a folder with a dump named as each input is."""

    def __init__(
        self, option: str, name: DumpName, usual_tensor: str, is_kld: bool = False
    ) -> None:
        self.option, self._name = option, name
        self._tensor = name.tensor or usual_tensor
        formats = [one for one in all_formats(self._tensor) if isinstance(one, Dump)]
        if usual_tensor == kld.TOKEN:  # which a .kld file has beside its main tensor
            formats = [kld.Kld("logits") if isinstance(f, kld.Kld) else f for f in formats]
        files = find_files([name.path], Wanted(formats, "kld" if is_kld else None))
        self.is_kld = are_kld(files)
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
                f"{self.column} has no {stem}.npy or {stem}.safetensors or {stem}.kld, for the "
                f"input {main.location}."
            )
        return self._files[stem]

    def identity_for(self, main: InputFile) -> str:
        """Never the same for other contents."""
        file = self.file_for(main)
        return f"{file.name} {file.stamp or uuid.uuid4()}"

    def tensor_in(self, opened: OpenFile) -> Tensor:
        file = opened.file
        assert isinstance(file.format, Dump)
        tensors = file.format.tensors(opened)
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


def are_kld(files: Sequence[InputFile]) -> bool:
    examples = {file.format.name == kld.Kld.name: file.name for file in files}
    if len(examples) > 1:
        raise UsageError(
            f"{examples[True]} is llama.cpp's and {examples[False]} is not, and the two kinds are "
            "scored in different ways. Give each kind a run of its own."
        )
    return True in examples


class WithSideDumps(Format):
    """A format whose files have a column more for each side dump, and one with the tokens of
    the column `shifted`, moved by one."""

    def __init__(self, inner: Format, sides: Sequence[SideDump], shifted: str | None) -> None:
        self._inner, self._sides, self._shifted = inner, sides, shifted
        self.name, self.extensions = inner.name, inner.extensions
        self.is_primary, self.must_seek = inner.is_primary, inner.must_seek
        self.holds_arrays, self.is_refused = inner.holds_arrays, inner.is_refused

    def layout(self, file: InputFile, *, one_shard: bool) -> Layout:
        schema, shards = self._inner.layout(file, one_shard=one_shard)
        if self._shifted and isinstance(self._inner, kld.Kld):
            raise UsageError(f"{file.location}: its tokens are shifted already. Leave --shift out.")
        if self._shifted and not isinstance(self._inner, Dump):
            raise UsageError(
                f"{file.location}: --shift is for .safetensors and .npy, whose shapes say where a "
                "sequence ends. In a table, give each row the token that it predicts."
            )
        if schema is None or shards[0].rows is None:
            raise UsageError(
                f"{file.location}: only Parquet and dumps say how many rows they have, so "
                f"{self._sides[0].option} must name a column."
            )
        rows = self._row_shape(file)
        for side in self._sides:
            with open_file(side.file_for(file)) as opened:
                tensor = side.tensor_in(opened)
                if isinstance(self._inner, Dump):
                    check_same_text(file, self._inner, opened)
            if math.prod(rows):  # else the input's own column may be what is wrong
                tensor.check_fits(rows, file)
            schema = schema.append(tensor.field(rows).with_name(side.column))
        return Layout(schema, shards)

    def units(self, file: InputFile, columns: Sequence[str]) -> Units | None:
        return self._inner.units(file, columns)

    def blocks(self, opened: OpenFile, shard: Shard, columns: Sequence[str]) -> Iterator[Block]:
        rows, tensors = self._row_shape(opened.file), dict[str, tuple[OpenFile, Tensor]]()
        with contextlib.ExitStack() as stack:
            for side in self._sides:
                dump = stack.enter_context(open_file(side.file_for(opened.file)))
                tensors[side.column] = dump, side.tensor_in(dump)
                tensors[side.column][1].check_fits(rows, opened.file)
            shifter = self._shifter(opened, tensors, rows)
            own, first = [name for name in columns if name not in tensors], shard.first_row
            for block in self._inner.blocks(opened, shard, own):
                decode = block.decode
                if not isinstance(self._inner, Dump):  # Parquet's row groups may be passed over
                    decode = functools.partial(_same, batch := decode())
                    first = int(batch.rows[0]) if len(batch) else 0
                cuts = {n: t.cut(dump, rows, first, block.rows) for n, (dump, t) in tensors.items()}
                if shifter:
                    cuts[SHIFTED] = shifter.cut(first, block.rows)
                for dump, _ in tensors.values():
                    dump.check_unchanged()
                yield block._replace(decode=functools.partial(_with_columns, decode, cuts))
                first += block.rows

    def _shifter(
        self, opened: OpenFile, sides: Mapping[str, tuple[OpenFile, Tensor]], rows: Shape
    ) -> Shifter | None:
        """The mask and the positions may lie beside the logits, or beside the tokens."""
        if not (self._shifted and isinstance(self._inner, Dump)):
            return None
        dumps = [(opened, self._inner)]
        if self._shifted in sides:
            dump = sides[self._shifted][0]
            assert isinstance(dump.file.format, Dump)
            dumps.append((dump, dump.file.format))
        own = {name: (at, one) for at, kind in dumps for name, one in kind.tensors(at).items()}
        tokens = sides.get(self._shifted) or own[self._shifted]
        return Shifter(tokens, own, rows, opened.file)

    def _row_shape(self, file: InputFile) -> Shape:
        if isinstance(self._inner, Dump):
            with open_file(file, is_peek=True) as opened:
                return self._inner.row_shape(self._inner.tensors(opened))
        return (self._inner.layout(file, one_shard=True).shards[0].rows or 0,)


def _same(batch: Batch) -> Batch:
    return batch


def _with_columns(decode: Callable[[], Batch], cuts: Mapping[str, Cut]) -> Batch:
    batch = decode()
    for name, cut in cuts.items():
        batch.add_column(name, cut())
    return batch
