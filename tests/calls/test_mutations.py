"""However the figures of a log are changed, its total stays the same, or else it is marked.

The samples are under tests/samples, in a folder for each shape. To try more changes than the
tests do, set TOKMILL_MUTATIONS to their number.
"""

import copy
import csv
import json
import os
import random
from pathlib import Path

import pytest

import tokmill
from tests.calls import mutations
from tests.calls.logs import write
from tokmill.calls.figures.accounts import auditor_of
from tokmill.calls.own_logs import OwnLog
from tokmill.calls.shape import Dataset, all_shapes

FOLDER = Path(__file__).parent.parent / "samples"
SAMPLES = sorted(path for path in FOLDER.glob("*/*") if path.is_file())
MUTATIONS = int(os.environ.get("TOKMILL_MUTATIONS", 15))  # of each sample, in each test
ACCOUNTS = {shape.name: shape.accounts for shape in all_shapes()}
OWN_ACCOUNTS = OwnLog(column=None, usage_column=None, api=None).accounts(str)
# The logs of these shapes name no model.
MODELS = {"codex-exec": "gpt-5", "bedrock-batch": "amazon.nova-pro-v1:0"}


def name_of(sample):
    return f"{sample.parent.name}/{sample.name}"


def rows_of(sample):
    text = sample.read_text("utf-8")
    if sample.suffix == ".csv":
        rows = csv.DictReader(text.splitlines())
        return [{name: cell for name, cell in row.items() if cell} for row in rows]
    if sample.suffix == ".jsonl":
        return [json.loads(line) for line in text.splitlines()]
    document = json.loads(text)
    return document if isinstance(document, list) else [document]


def summary_of(sample, path):
    model = MODELS.get(sample.parent.name)
    budget = {"cost_usd": 1000}
    return tokmill.chat(path, model=model, price_date="2026-11-10", budget=budget).summary


def is_marked(summary):
    return summary["totals"]["estimated_cost_rows"] + summary["totals"]["unpriced_rows"] > 0


def mutants(sample, changes, folder):
    """Yield the summary of each mutant that is not refused, and words that describe the mutant."""
    rows = rows_of(sample)
    auditor = auditor_of(ACCOUNTS.get(sample.parent.name, OWN_ACCOUNTS))
    figures = [
        place
        for place in mutations.places_of_figures(rows)
        if auditor.is_searched(mutations.path_of(rows, place))
    ]
    assert figures
    for seed in range(MUTATIONS):
        changed = copy.deepcopy(rows)
        change = changes[seed % len(changes)]
        change(random.Random(f"{name_of(sample)} {seed}"), changed, figures)
        try:
            summary = summary_of(sample, write(folder / "mutant.jsonl", changed))
        except (tokmill.DataError, tokmill.UsageError):
            continue  # A refusal hides nothing.
        new_rows = [row for row in changed if row not in rows]
        yield summary, f"{change.__name__} with seed {seed}: {json.dumps(new_rows)}"


def test_every_shape_has_a_sample():
    names = {shape.name for shape in all_shapes() if not isinstance(shape, Dataset)}
    assert names - {sample.parent.name for sample in SAMPLES} == set()


@pytest.mark.parametrize("sample", SAMPLES, ids=name_of)
def test_a_clean_sample_has_no_mark(sample):
    summary = summary_of(sample, sample)
    assert (summary["cost_estimates"], summary["totals"]["unpriced_rows"]) == ([], 0)
    assert summary["totals"]["cost_usd"] > 0
    assert summary["over_budget"] == []


@pytest.mark.parametrize("sample", SAMPLES, ids=name_of)
def test_a_changed_figure_changes_nothing_or_is_marked(sample, tmp_path):
    cost = summary_of(sample, sample)["totals"]["cost_usd"]
    for summary, mutant in mutants(sample, mutations.CHANGES, tmp_path):
        assert is_marked(summary) or summary["totals"]["cost_usd"] == cost, mutant


@pytest.mark.parametrize("sample", SAMPLES, ids=name_of)
def test_a_huge_new_figure_is_marked_and_fails_the_budget(sample, tmp_path):
    for summary, mutant in mutants(sample, mutations.ADDITIONS, tmp_path):
        assert is_marked(summary), mutant
        assert summary["over_budget"], mutant
