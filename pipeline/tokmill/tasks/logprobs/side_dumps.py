"""A *side dump* lies beside the input, and holds its tokens or a second model's logits."""

import os.path
import posixpath
import uuid
from collections.abc import Sequence

from tokmill.base.errors import UsageError, some_of
from tokmill.inputs.cutting.dumps import Dump, Tensor
from tokmill.inputs.files import InputFile
from tokmill.inputs.finding.search import FileSearch, find_files
from tokmill.inputs.format import Format, all_formats
from tokmill.inputs.formats import kld
from tokmill.inputs.open_file import OpenFile
from tokmill.tasks.logprobs.dump_names import DumpName


class SideDump:
    """This is one dump for the one input, or a folder with a dump that is named as each input is.

    The job reads it as a column of the input, under the name `column`.
    """

    def __init__(
        self, option: str, name: DumpName, usual_tensor: str, input_format: str | None = None
    ) -> None:
        """Find the files that `option` names. `usual_tensor` is read unless `name` has another."""
        self.option = option
        self._name = name
        self._tensor = name.tensor or usual_tensor
        formats = _dump_formats(self._tensor, is_for_tokens=usual_tensor == kld.TOKEN)
        files = find_files([name.path], FileSearch(formats, input_format))
        self.is_kld = are_kld(files)

        self._files_by_stem = {_stem(file): file for file in files}
        most_files = len(self._files_by_stem) if name.is_folder else 1
        if len(files) > most_files:
            raise UsageError(
                f"{option} {name.path} has several dumps for one input. Give one dump, or a "
                "folder in which each is named as its input is."
            )

        location = files[0].location
        if name.is_folder:
            location = location.removesuffix(files[0].name)
        # An output folder stores this as the option's value. It is the same from any directory.
        self.full_name = f"{location}:{name.tensor}" if name.tensor else location
        self.column = f"{option} {self.full_name}"

    def check_pairs_with(self, inputs: Sequence[InputFile]) -> None:
        """Refuse the inputs unless each has a dump of its own."""
        if len(inputs) > 1 and not self._name.is_folder:
            raise UsageError(
                f"{self.option} names one dump, and there are {len(inputs):,} inputs: "
                f"{some_of(file.name for file in inputs)}. Give one input, or a folder (ending "
                "in /) in which each dump is named as its input is."
            )
        if len(set(map(_stem, inputs))) < len(inputs):
            raise UsageError(
                f"{self.option} finds each input's dump by its name, but some inputs differ only "
                "in their extension. Rename them, or give them separate runs."
            )
        for file in inputs:
            self.file_for(file)

    def file_for(self, main: InputFile) -> InputFile:
        """Return the dump that belongs to an input, or raise UsageError if there is none."""
        if not self._name.is_folder:
            return next(iter(self._files_by_stem.values()))
        stem = _stem(main)
        if stem not in self._files_by_stem:
            raise UsageError(
                f"{self.column} has no {stem}.npy or {stem}.safetensors or {stem}.kld, for the "
                f"input {main.location}."
            )
        return self._files_by_stem[stem]

    def identity_for(self, main: InputFile) -> str:
        """Return a text that changes whenever this input's dump may have changed."""
        file = self.file_for(main)
        return f"{file.name} {file.stamp or uuid.uuid4()}"

    def tensor_in(self, opened: OpenFile) -> Tensor:
        """Return the tensor to read in one of the dumps. If none is named, the only one will do."""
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


def _dump_formats(tensor: str, *, is_for_tokens: bool) -> list[Format]:
    """Return the formats of dumps, set to read `tensor` as their main one."""
    formats: list[Format] = []
    for format_ in all_formats(tensor):
        if is_for_tokens and isinstance(format_, kld.Kld):
            formats.append(kld.Kld("logits"))  # A .kld file has its tokens beside its main tensor.
        elif isinstance(format_, Dump):
            formats.append(format_)
    return formats


def _stem(file: InputFile) -> str:
    return posixpath.splitext(file.name)[0]


def kld_by_any_name(against: str | DumpName) -> DumpName | None:
    """Read `--against` as a .kld file or a folder of them, unless it has a dump's extension.

    This is for `--input-format kld`. Such files go by any name, and have no second model that a
    column could name.
    """
    if isinstance(against, str):
        return DumpName(against, None, is_folder=False)
    if not against.is_folder:
        return None
    path = against.path.rstrip("/")  # Any path without a known extension was taken for a folder.
    return DumpName(path, None, is_folder=not os.path.isfile(path))


def are_kld(files: Sequence[InputFile]) -> bool:
    """Say whether the files are llama.cpp's, and refuse them if only some are."""
    kld_names = [file.name for file in files if file.format.name == kld.Kld.name]
    other_names = [file.name for file in files if file.format.name != kld.Kld.name]
    if kld_names and other_names:
        raise UsageError(
            f"{kld_names[-1]} is a .kld file of llama.cpp's and {other_names[-1]} is not. The two "
            "kinds are scored in different ways, so give each a run of its own."
        )
    return bool(kld_names)
