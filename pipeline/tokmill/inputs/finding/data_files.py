"""This module decides which of the files that an input reaches are its data, and their formats."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tokmill.base.errors import DataError, UsageError, quoted, some_of
from tokmill.inputs.files import COMPRESSIONS, ROTATION_SUFFIX, InputFile, uncompressed_name
from tokmill.inputs.finding.listing import Entry, InputRoot
from tokmill.inputs.format import MARKUP_EXTENSIONS, Format

_EXTENSION = re.compile(rf"\.([a-z]+)(?:{ROTATION_SUFFIX})?$")
_ABOUT_THE_DATA = re.compile(
    r"(readme|licen[cs]e|notice|changelog)(\.\w+)?|dataset_(dict|infos?)\.json"
    r"|(package(-lock)?|[jt]sconfig|composer)\.json"
)


class FoundFile(NamedTuple):
    """This is a file that an input reaches, which may or may not be data."""

    entry: Entry
    name: str  # relative to its input's root
    is_named: bool  # by the user, by their pattern, or by its table, and not just lying in a folder

    @property
    def compression(self) -> str | None:
        suffix = self.entry.name.lower().rpartition(".")[2]
        return COMPRESSIONS.get(suffix)

    @property
    def extension(self) -> str:
        return extension_of(self.entry.name)

    @property
    def is_about_the_data(self) -> bool:
        return bool(_ABOUT_THE_DATA.fullmatch(self.entry.name.lower()))

    @property
    def is_markup(self) -> bool:
        return self.extension in MARKUP_EXTENSIONS

    def as_input(self, place: InputRoot, format_: Format) -> InputFile:
        entry = self.entry
        location = place.location(entry.path)
        if entry.kind != "file":
            raise DataError(
                f"{location}: is a broken link, or not a regular file. Move it out of the input."
            )
        return InputFile(
            filesystem=place.filesystem,
            path=entry.path,
            location=location,
            name=self.name,
            size=entry.size,
            stamp=entry.stamp,
            format=format_,
            compression=self.compression,
            inode=entry.inode,
        )


def extension_of(name: str) -> str:
    """Return the extension that tells a file's format, as `jsonl` does in `App.JSONL.2.gz`."""
    match = _EXTENSION.search(uncompressed_name(name.lower()))
    return match[1] if match else ""


class FormatChooser:
    """A format chooser picks the data among some files, from the formats that a job reads."""

    def __init__(self, formats: Sequence[Format], input_format: str | None) -> None:
        self.by_name = {format_.name: format_ for format_ in formats}
        self.by_extension = {
            extension: format_ for format_ in formats for extension in format_.extensions
        }
        if input_format and input_format not in self.by_name:
            known = ", ".join(self.by_name)
            raise UsageError(f"--input-format must be one of {known}, not {quoted(input_format)}.")
        self._given = self.by_name[input_format] if input_format else None

    def of_pipe(self, name: str) -> Format:
        """Return a pipe's format. The default is JSON, which takes JSON Lines too."""
        return self._given or self.by_extension.get(extension_of(name)) or self.by_name["json"]

    def of_log(self, name: str) -> Format | None:
        """Return a file's format, if rows can be appended to it."""
        format_ = self._given or self.by_extension.get(extension_of(name))
        return format_ if format_ and format_.can_grow else None

    def is_primary(self, found: FoundFile) -> bool:
        """Say whether a file is data for certain, so that others in its folder only describe it."""
        if found.extension == "json" and "json" in self.by_name:
            # Spark, and loggers that compress, name their JSON Lines `.json`.
            return bool(found.is_named or found.compression or found.entry.name.startswith("part-"))
        format_ = self.by_extension.get(found.extension)
        return format_ is not None and format_.is_primary

    def is_text(self, found: FoundFile) -> bool:
        """Say whether a file would be read as one document."""
        if self._given:
            return self._given.name == "text" and self._may_be_read_as(found, self._given)
        format_ = self.by_extension.get(found.extension)
        return format_ is not None and format_.name == "text"

    def data_among(
        self,
        files: Sequence[FoundFile],
        shown: str,
        is_parquet: Callable[[Entry], bool],
        is_data: Callable[[FoundFile, Format], bool],
        is_settings: Callable[[FoundFile, Format], bool],
        *,
        had_primary: bool,
    ) -> list[tuple[FoundFile, Format]]:
        """Return the files that are data, each with its format.

        `shown` names the input in a message. `is_data` is the job's own test, for the files that
        their format does not settle. `is_settings` tells a site's configuration from a table.
        `had_primary` says that a ledger has counted primary files here. Those may all have expired
        since, and no others may then take their place.
        """
        if given := self._given:
            return [(found, given) for found in files if self._may_be_read_as(found, given)]

        if had_primary or any(map(self.is_primary, files)):
            return [
                (found, format_)
                for found, format_ in self._with_formats(files)
                if self.is_primary(found) or is_data(found, format_)
            ]

        files = [found for found in files if found.is_named or not found.is_about_the_data]
        if "parquet" in self.by_name:  # Hive and Athena give their parts no extension
            unknown = [found for found in files if found.extension not in self.by_extension]
            if parts := [found for found in unknown if is_parquet(found.entry)]:
                return [(found, self.by_name["parquet"]) for found in parts]

        known = self._with_formats(files)
        documents = [(found, format_) for found, format_ in known if format_.name == "text"]
        others = [(found, format_) for found, format_ in known if format_.name != "text"]
        is_mostly_markup = sum(found.is_markup for found, _ in documents) > len(others)
        if is_mostly_markup and all(is_settings(found, format_) for found, format_ in others):
            return documents
        if others:  # Markup only describes a table.
            known = [(found, format_) for found, format_ in known if not found.is_markup]
        examples = {format_.name: found.name for found, format_ in known if not found.is_named}
        if len(examples) <= 1:
            return known
        data_formats = {format_.name for found, format_ in known if is_data(found, format_)}
        if not data_formats:
            raise UsageError(
                f"{shown}: has files of several formats, such as {some_of(examples.values())}. "
                f"Choose one with --input-format {' or '.join(examples)}, or with a pattern."
            )
        return [(found, format_) for found, format_ in known if format_.name in data_formats]

    def _with_formats(self, files: Sequence[FoundFile]) -> list[tuple[FoundFile, Format]]:
        """Return the files whose extension is that of a format, each with that format."""
        known = (found for found in files if found.extension in self.by_extension)
        return [(found, self.by_extension[found.extension]) for found in known]

    def _may_be_read_as(self, found: FoundFile, given: Format) -> bool:
        """Let `--input-format` take a file, unless it is unnamed and plainly something else."""
        if found.is_named:
            return True
        usual = self.by_extension.get(found.extension, given)
        if given.name in ("text", "lines"):  # any file but a binary one is text, source code too
            return not usual.must_seek
        # JSON and JSON Lines are related in this way, as are CSV and TSV.
        is_related = isinstance(usual, type(given)) or isinstance(given, type(usual))
        return is_related and not found.is_about_the_data
