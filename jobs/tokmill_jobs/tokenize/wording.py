"""The terminal and the report of `tokenize` share these sentences and tables."""

import heapq
from collections.abc import Sequence

from msgspec import UNSET

from tokmill.tasks.row_warnings import RowWarning
from tokmill.tasks.tokenize.summary import LabelRun, TokenFile, TokenizeSummary, TokenizeTotals
from tokmill_jobs.messages import printable
from tokmill_jobs.spelling import counted, figure, label_of, share

FILE_HEADERS = ("written", "files", "sequences", "tokens")
MIX_HEADERS = ("source", "tokens", "share", "epochs")
EXAMPLE_HEADERS = ("label", "the first conversation", "tokens")

_NAMED_SOURCES = 8  # of those that a mix leaves out
_NAMED_COLUMNS = 8  # of those that were not read

_LEFT_OUT_BY_TEMPLATE = {
    RowWarning.REASONING_LEFT_OUT: "reasoning",
    RowWarning.TOOLS_LEFT_OUT: "the tools",
    RowWarning.TOOL_DETAILS_LEFT_OUT: "a tool's description or parameter",
    RowWarning.NAMES_LEFT_OUT: "a speaker's name",
    RowWarning.MEDIA_LEFT_OUT: "images or other media",
}

# This is where each --format has its ids, for a summary that lists no token files.
_USUAL_LOCATIONS = {
    "parquet": "rows/",
    "megatron": "tokens.bin and tokens.idx",
    "bin": "tokens.bin",
}


def answer(summary: TokenizeSummary) -> str:
    """Say how many ids were written, and where.

    The figures are those of the token files if there are any, since those lack rejected replies.
    """
    totals = summary.totals
    files = summary.token_files
    if files is UNSET:
        rows = summary.rows - summary.duplicate_rows
        amount = f"{counted(totals.tokens, 'id')} of {counted(rows, 'row')}"
        location = _USUAL_LOCATIONS[summary.file_format]
    elif files:
        tokens = sum(file.tokens for file in files)
        sequences = sum(file.sequences for file in files)
        amount = f"{counted(tokens, 'id')} in {counted(sequences, 'sequence')}"
        patterns = [_name_pattern(split, summary.file_format) for split in _by_split(files)]
        location = " and ".join(patterns)
    else:
        return "No sequence was left to write."

    text = f"{amount}, as {summary.dtype} in {location}."
    if totals.pieces is not UNSET:
        text += f" The text is in {counted(totals.pieces, 'piece')}."
    if totals.label_tokens is not UNSET and totals.tokens:
        of_what = " of the input's tokens" if summary.mix else ""
        text += f" {share(totals.label_tokens / totals.tokens)}{of_what} have a label."
    return text


def what_is_missing(summary: TokenizeSummary) -> list[str]:
    """Return a paragraph for each way in which some of the input was not written."""
    paragraphs = [
        _losses(summary.totals),
        _left_out_calls(summary),
        _left_out_by_template(summary),
        _unread_columns(summary),
        _left_out_sources(summary),
    ]
    return [paragraph for paragraph in paragraphs if paragraph]


def _losses(totals: TokenizeTotals) -> str:
    """Say what became of the rows that were not written whole. Return "" if all were."""
    rows_by_fate = {
        "dropped as too long": totals.too_long_rows,
        "dropped with no label": totals.unlabelled_rows,
        "truncated": totals.truncated_rows,
        "split": totals.split_rows,
    }
    fates = [f"{counted(rows, 'row')} {fate}" for fate, rows in rows_by_fate.items() if rows]
    if not fates:
        return ""
    text = ", ".join(fates)
    if lost := totals.dropped_tokens:
        lost_share = share(lost / (lost + totals.tokens))
        text += f": {counted(lost, 'token')} lost ({lost_share})"
    return f"{text}."


def _left_out_calls(summary: TokenizeSummary) -> str:
    """Say how many rows gave --labels no call to learn from. Return "" if there were none."""
    kinds = []
    if summary.duplicate_rows:
        kinds.append(counted(summary.duplicate_rows, "duplicate row"))
    if summary.null_rows:
        rows = counted(summary.null_rows, "row")
        causes = "a null question or reply, or a call that failed or was cached"
        kinds.append(f"{rows} with nothing to learn from ({causes})")
    if not (summary.has_conversations and kinds):
        return ""
    return f"Left out: {', and '.join(kinds)}."


def _left_out_by_template(summary: TokenizeSummary) -> str:
    """Say what the chat template leaves out by design. Return "" if it writes everything."""
    sentences = []
    for kind, what in _LEFT_OUT_BY_TEMPLATE.items():
        if kind not in summary.notes:
            continue
        sequences = counted(summary.notes[kind], "sequence")
        sentences.append(f"The chat template leaves out {what} in {sequences}.")
        if kind == RowWarning.REASONING_LEFT_OUT and summary.reasoning_flags:
            sentences.append(f"To keep it, give {printable(' or '.join(summary.reasoning_flags))}.")
    return " ".join(sentences)


def _unread_columns(summary: TokenizeSummary) -> str:
    """Name the columns whose text was not read. Return "" if there are none."""
    if not summary.unread_columns:
        return ""
    names = list(summary.unread_columns)
    listed = ", ".join(map(label_of, names[:_NAMED_COLUMNS]))
    if len(names) > _NAMED_COLUMNS:
        listed += " and others"
    return (
        f"Columns with text that is in no sequence: {listed}. To train on one, put its text in a "
        "message or the prompt. Otherwise name it with --ignore-key."
    )


def _left_out_sources(summary: TokenizeSummary) -> str:
    """Name the sources that a mix leaves out. Return "" if there are none."""
    left_out = summary.mix_left_out
    if left_out is UNSET:
        return ""
    named = left_out.sources[:_NAMED_SOURCES]
    named += [source for source in left_out.sources[_NAMED_SOURCES:] if source.value is None]
    phrases = [
        f"{label_of(source.value)} with {counted(source.tokens, 'token')}" for source in named
    ]
    if other_tokens := left_out.tokens - sum(source.tokens for source in named):
        phrases.append(f"and others with {counted(other_tokens, 'token')}")
    return f"Not in the mix, for lack of a --share: {'; '.join(phrases)}."


def mix_rows(summary: TokenizeSummary, most: int) -> tuple[list[list[str]], str]:
    """Return a row under MIX_HEADERS for each source, and a sentence if some are not shown."""
    sources = summary.mix or []
    all_tokens = sum(source.tokens for source in sources)
    shown = sources
    note = ""
    if len(sources) > most:
        shown = heapq.nlargest(most, sources, lambda source: source.tokens)
        note = f"The {most} largest of {counted(len(sources), 'source')}; --json has them all."
    rows = []
    for source in shown:
        part = share(source.tokens / all_tokens)
        rows.append([label_of(source.value), figure(source.tokens), part, figure(source.epochs)])
    return rows, note


def example_rows(runs: Sequence[LabelRun], longest_text: int) -> list[list[str]]:
    """Return a row under EXAMPLE_HEADERS for each run."""
    rows = []
    for run in runs:
        has_label = "yes" if run.labelled else "no"
        text = "(not quoted)" if run.text is UNSET else label_of(run.text, longest_text)
        rows.append([has_label, text, figure(run.tokens)])
    return rows


def file_rows(summary: TokenizeSummary) -> list[list[str]]:
    """Return a row under FILE_HEADERS for each split that has token files."""
    rows = []
    for files in _by_split(summary.token_files or []):
        pattern = _name_pattern(files, summary.file_format)
        sequences = sum(file.sequences for file in files)
        tokens = sum(file.tokens for file in files)
        rows.append([pattern, figure(len(files)), figure(sequences), figure(tokens)])
    return rows


def _by_split(files: Sequence[TokenFile]) -> list[list[TokenFile]]:
    by_split: dict[str, list[TokenFile]] = {}
    for file in files:
        by_split.setdefault(file.split, []).append(file)
    return list(by_split.values())


def _name_pattern(files: Sequence[TokenFile], file_format: str) -> str:
    """Name the files of one split as a shell would, such as "train-*.{bin,idx}"."""
    stem, _, suffix = files[0].name.partition(".")
    if len(files) > 1:
        stem_without_number, _, _ = stem.partition("-")
        stem = f"{stem_without_number}-*"
    if file_format == "megatron":
        suffix = "{bin,idx}"
    return f"{stem}.{suffix}"
