"""Putting the page together."""

import importlib
import json
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

from tokmill.base.atomic_files import replacing
from tokmill.base.errors import DataError, writing_to
from tokmill.runner.totals.tally import ROW_COUNTS
from tokmill_jobs.commands import JOB_NAMES
from tokmill_jobs.invocation import over_budget
from tokmill_jobs.messages import printable
from tokmill_jobs.report.sections import Section, Table
from tokmill_jobs.report.stored import Stored
from tokmill_jobs.spelling import counted, figure, label_of

_LISTED_REJECTIONS = 25
_LISTED_VALUES = 8  # of one option


def write_report(folder: Path) -> Path:
    stored = Stored(folder)
    summary = stored.summary
    if summary.get("job") not in JOB_NAMES:
        raise DataError(f"{folder} holds the results of a job that this tokmill does not have.")
    job = importlib.import_module(f"tokmill_jobs.{summary['job']}.report")
    if stored.ok_rows:
        answer, sections = job.answer(stored), list(job.sections(stored))
    else:
        answer, sections = "There is nothing to report: no row was measured.", []
    template = (resources.files(__package__) / "page.html").read_text("utf-8")
    page = jinja2.Template(template, autoescape=True, trim_blocks=True, lstrip_blocks=True).render(
        summary=summary,
        name=label_of(folder.resolve().name),
        answer=answer,
        warnings=list(_warnings(summary)),
        sections=[*sections, *_rejected(stored), _how_it_was_made(summary)],
    )
    stored.check_unchanged()
    report = folder / "report.html"
    with writing_to(folder), replacing(report) as file:
        file.write(page.encode("utf-8"))
    return report


def _warnings(summary: dict[str, Any]) -> Iterator[str]:
    yield from map(printable, map(over_budget, summary["over_budget"][:5]))
    if more := summary["over_budget"][5:]:
        yield f"{len(more):,} more are over budget."
    if head := summary["options"]["head"]:
        yield f"This is a trial of the first {counted(head, 'row')}."
    if sample := summary["options"].get("sample"):
        name, whole = next(iter(summary["estimated_totals"].items()))
        value, low, high = map(figure, whole.values())
        yield (
            f"These figures are of a sample of {100 * sample['share']:g}% of the rows. The whole "
            f"has about {value} {name} ({low} to {high})."
        )
    if rejected := summary["rejected_rows"]:
        yield f"Left out of every figure: {counted(rejected, 'rejected row')}, listed at the end."


def _rejected(stored: Stored) -> Iterator[Section]:
    if count := stored.summary["rejected_rows"]:
        rows = stored.first(_LISTED_REJECTIONS, [], "reason", kind="rejected")
        cells = [[label_of(r["_file"]), str(r["_row"]), label_of(r["reason"], 300)] for r in rows]
        note = f"The first {len(rows)} of {count:,}; rejected/ has them all." * (count > len(rows))
        yield Section("Rejected rows", note, table=Table(["file", "row", "reason"], cells, 3))


def _how_it_was_made(summary: dict[str, Any]) -> Section:
    def spelt(value: Any) -> str:
        if isinstance(value, list) and len(value) > _LISTED_VALUES:
            return counted(len(value), "item")
        text = ", ".join(map(spelt, value)) if isinstance(value, list) else value
        return label_of(text if isinstance(text, str) else json.dumps(text), 4000)

    options = {
        k: v for k, v in summary["options"].items() if v not in (None, []) and k != "tokenizer"
    }
    rows = [[name.replace("_", "-"), spelt(value)] for name, value in options.items()]
    if tokenizer := summary.get("tokenizer"):
        rows.append(
            ["tokenizer", f"{label_of(tokenizer['name'], 200)} (engine: {tokenizer['engine']})"]
        )
        rows.append(["fingerprint", tokenizer["fingerprint"]])
    counts = (figure(summary.get(name, 0)) for name in (*ROW_COUNTS, "filtered_rows"))
    read = "{} read, of which {} null, {} rejected and {} repeats; {} more were filtered out"
    rows.append(["rows", read.format(*counts)])
    if kept := summary["files_without_input"]:
        rows.append(["input that is gone", f"the results of {counted(kept, 'file')} are kept"])
    return Section("Options and tokenizer", table=Table([], rows, 2))
