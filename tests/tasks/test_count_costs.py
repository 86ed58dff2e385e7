"""These tests check what `count` says that text costs as a model's input."""

import datetime as dt
import shutil
from decimal import Decimal

import pyarrow as pa
import pytest
from genai_prices import Usage, calc_price

import tokmill
from tests import files
from tests.oracles import ROOT
from tokmill.prices import price_book
from tokmill.prices.price_list import Period, encode_periods, flat_rates

TODAY = dt.datetime(2026, 12, 1, tzinfo=dt.UTC)
SMALL = "text-embedding-3-small"


@pytest.fixture(autouse=True)
def fixed_day(monkeypatch):
    monkeypatch.setattr("tokmill.runner.present.now", lambda: int(TODAY.timestamp()) * 10**6)


def of_length(tokens):
    return " a" * tokens


def published_cost(model, lengths):
    usages = [Usage(input_tokens=length) for length in lengths]
    costs = [
        calc_price(usage, model, provider_id="openai", genai_request_timestamp=TODAY)
        for usage in usages
    ]
    return float(sum(cost.total_price for cost in costs))


def test_each_model_has_its_own_price_window_and_long_context_rate():
    lengths = [3, 8192, 8193, 272_000, 272_001]
    models = [SMALL, "text-embedding-3-large", "gpt-5.4", "gpt-4o"]
    table = pa.table({"text": [*map(of_length, lengths), None, of_length(8193)]})
    for order in (models, models[2:] + models[:2]):
        counts = tokmill.count(table, tokenizer=order, unique_by="text").summary["tokenizers"]
        by_model = {count["model"]: count for count in counts}
        for model in models:
            assert by_model[model]["input_cost_usd"] == published_cost(model, lengths)
        assert [by_model[model]["pricing"]["too_long_rows"] for model in models] == [3, 3, 0, 2]
        assert [by_model[model]["pricing"]["long_context_rows"] for model in models] == [0, 0, 1, 0]


@pytest.mark.parametrize("model", ["gpt-4o-unheard-of", "text-davinci-edit-001", "github/gpt-4o"])
def test_a_model_with_no_price_of_its_own_has_no_cost(model, tokmill_cli, tmp_path):
    source = files.write_jsonl(tmp_path / "in.jsonl", ["a b"])
    (count,) = tokmill_cli("count", source, "-t", model, "--json").summary["tokenizers"]
    assert count["input_cost_usd"] is None
    assert f"No price is known for {model}." in tokmill_cli("count", source, "-t", model).stdout


def test_an_encoding_or_a_folder_is_no_model(demo_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(demo_data / "toy-model", "gpt-4o")
    result = tokmill.count(pa.table({"text": ["a"]}), tokenizer=["CL100K_base", "gpt-4o"])
    assert not any("input_cost_usd" in count for count in result.summary["tokenizers"])


def test_the_terminal_and_the_report_give_the_cost(tokmill_cli, tmp_path):
    rows = [{"text": of_length(400_000), "team": "a"}, {"text": of_length(5000), "team": "b"}]
    source = files.write_jsonl(tmp_path / "in.jsonl", rows)
    ran = tokmill_cli("count", source, "-t", SMALL, "--group-by=team", "-o", tmp_path / "out")
    tokmill_cli("report", tmp_path / "out")
    for shown in (ran.stdout, (tmp_path / "out/report.html").read_text("utf-8")):
        shown = " ".join(shown.split())
        assert f"costs $0.008100 to embed with {SMALL}, at $0.02 for a million tokens" in shown
        assert "limit of 8,192 tokens: 1 row" in shown
        assert "$0.008000" in shown
        assert "$0.000100" in shown


def test_a_tiny_cost_a_doubtful_one_and_a_sample_s_are_not_misread(tokmill_cli, tmp_path):
    source = files.write_jsonl(tmp_path / "in.jsonl", ["a"])
    assert "costs $0.00000002 " in tokmill_cli("count", source, "-t", SMALL).stdout
    assert "costs about" in tokmill_cli("count", source, "-t", f"azure/{SMALL}").stdout
    source = files.write_jsonl(tmp_path / "in.jsonl", [of_length(100)] * 1000)
    shown = tokmill_cli("count", source, "-t", SMALL, "--sample=50%").stdout
    assert "The whole costs about $0.00" in " ".join(shown.split())


def test_a_rerun_has_the_present_price_and_counts_nothing_again(tmp_path, monkeypatch):
    source = files.write_jsonl(tmp_path / "in.jsonl", [of_length(1000)])
    tokmill.count(source, tokenizer="cl100k_base", out=tmp_path / "out")
    periods = encode_periods([Period(flat_rates({"prompt": Decimal(7)}))])
    monkeypatch.setattr(price_book, "published_prices", lambda: {f"openai/{SMALL}": periods})
    summary = tokmill.count(source, tokenizer=SMALL, out=tmp_path / "out").summary
    assert summary["shards"]["computed"] == 0
    assert files.stored_summary(tmp_path / "out")["tokenizers"][0]["input_cost_usd"] == 0.007


def test_a_released_folder_is_priced_without_its_lengths(tokmill_cli, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "tests/released/format-2/count", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    command = (
        f"count in -o out -t o200k_base -t {SMALL} --group-by team --group-by at:day --keep id "
        "--unique-by id --where team!=green --missing keep --on-bad-row skip --json"
    )
    _, count = tokmill_cli(*command.split()).summary["tokenizers"]
    assert count["input_cost_usd"] == published_cost(SMALL, [count["totals"]["tokens"]])
    assert count["pricing"]["too_long_rows"] in (None, 0)
