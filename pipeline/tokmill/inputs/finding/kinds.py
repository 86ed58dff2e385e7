"""Which of the files that an input reaches are its data, and in which format."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tokmill.base.errors import UsageError, some_of
from tokmill.inputs.files import COMPRESSIONS, ROTATION_SUFFIX
from tokmill.inputs.finding.listing import Entry
from tokmill.inputs.format import Format

_EXTENSION = re.compile(rf"\.([a-z]+)(?:{ROTATION_SUFFIX})?$")
_ABOUT_THE_DATA = re.compile(
    r"(readme|licen[cs]e|notice|changelog)(\.\w+)?|dataset_(dict|infos?)\.json"
)


class Found(NamedTuple):
    entry: Entry
    name: str  # relative to its input's root
    is_named: bool  # by the user, by their pattern, or by its table

    @property
    def compression(self) -> str | None:
        return COMPRESSIONS.get(self.entry.name.lower().rpartition(".")[2])

    @property
    def extension(self) -> str:
        name = self.entry.name.lower()
        match = _EXTENSION.search(name.rpartition(".")[0] if self.compression else name)
        return match[1] if match else ""


class Kinds:
    def __init__(self, formats: Sequence[Format], chosen: str | None) -> None:
        self.by_extension = {extension: one for one in formats for extension in one.extensions}
        self.by_name = {one.name: one for one in formats}
        if chosen and chosen not in self.by_name:
            raise UsageError(f"--input-format must be one of {', '.join(self.by_name)}.")
        self.chosen = self.by_name[chosen] if chosen else None

    def is_primary(self, found: Found) -> bool:
        """Spark, and loggers that compress, name their JSON Lines `.json`."""
        if found.extension == "json" and "json" in self.by_name:
            return bool(found.is_named or found.compression or found.entry.name.startswith("part-"))
        return (
            format_ := self.by_extension.get(found.extension)
        ) is not None and format_.is_primary

    def data_among(
        self,
        files: Sequence[Found],
        shown: str,
        is_parquet: Callable[[Entry], bool],
        *,
        had_primary: bool,
    ) -> list[tuple[Found, Format]]:
        """`had_primary`: such files were counted here, and may all have expired since."""
        if self.chosen:
            return [(found, self.chosen) for found in files if self._may_be_chosen(found)]
        if (primary := list(filter(self.is_primary, files))) or had_primary:
            return [(found, self.by_extension[found.extension]) for found in primary]
        files = [found for found in files if found.is_named or not _is_about_the_data(found)]
        if "parquet" in self.by_name:  # Hive and Athena give their parts no extension
            bare = (found for found in files if found.extension not in self.by_extension)
            if parts := [found for found in bare if is_parquet(found.entry)]:
                return [(found, self.by_name["parquet"]) for found in parts]
        data = [
            (f, self.by_extension[f.extension]) for f in files if f.extension in self.by_extension
        ]
        examples = {format_.name: found.name for found, format_ in data if not found.is_named}
        if len(examples) > 1:
            raise UsageError(
                f"{shown}: has files of several formats, such as {some_of(examples.values())}. "
                f"Choose one with --input-format {' or '.join(examples)}, or with a pattern."
            )
        return data

    def _may_be_chosen(self, found: Found) -> bool:
        """In a folder: unless its extension says that it is something else."""
        assert self.chosen
        own = self.by_extension.get(found.extension, self.chosen)
        if self.chosen.name in ("text", "lines"):  # which any file can be, source code too
            return found.is_named or not own.must_seek
        is_related = isinstance(own, type(self.chosen)) or isinstance(self.chosen, type(own))
        return found.is_named or (is_related and not _is_about_the_data(found))


def _is_about_the_data(found: Found) -> bool:
    return bool(_ABOUT_THE_DATA.fullmatch(found.entry.name.lower()))
