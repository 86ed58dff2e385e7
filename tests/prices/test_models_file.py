"""These tests read models files as people mistype them."""

import pytest

from tokmill.base.errors import UsageError
from tokmill.prices.models_file import read_models

MARCH = 1_772_323_200  # 2026-03-01 in UTC
DAY = 86_400


def dated(start, price=1, model="mine"):
    return f"[[models.{model}.prices]]\nfrom = {start}\ninput-price = {price}\noutput-price = 2\n"


def prompt_prices(model):
    """Return the start of each dated price, with its dollars for a million prompt tokens."""
    return [
        (start, periods[0].rates["prompt"][0][1] / 1e6) for start, periods in model.dated_prices
    ]


@pytest.fixture
def read(tmp_path):
    def read_text(text):
        path = tmp_path / "models.toml"
        path.write_text(text)
        return read_models(path)

    return read_text


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[providers.opnai]\ndiscount = 0.1", "no such provider. Did you mean openai?"),
        ("[providers.zzz]\ndiscount = 0.1", "Its providers are: anthropic, "),
        ("[providers.openai]", "provider openai: its table is empty. Give it a discount"),
        ("[models.mine]\ndiscount = 0.1", "Give it an alias, or input-price and output-price."),
        ('[models]\ngpt-4.1 = "gpt-4o"', "Put a name that has a dot in quotes"),
        ('[models]\na = "b"\nb = "a"', "circle: a -> b -> a."),
        ("[[models.mine.prices]]\ninput-price = 1", "table 1 of its prices: it needs the day"),
        ("[[models.mine.prices]]\nfrom = 2026-03-01", "it needs input-price and output-price"),
        ("[models.mine]\ninput-price =\u00a01", "That line has a no-break space"),
        ("[models]\nmine = \u201cgpt-4o\u201d", "That line has curly quotes"),
        ("```toml\n[models]\n```", "Remove the lines that start with"),
        ("[models.mine]\nprices = 3", "give its prices of each date a table"),
        ("[models.mine]\nfrom = 2026-03-01", "from belongs in a table of dated prices"),
        (dated("2026-03-01") + dated('"2026-03-01"'), "an earlier table is from 2026-03-01 too"),
        (dated("2026-03-01") + "until = 2026-04-01", "there is no key until"),
        (dated("2026-03-01", model="gpt-4.1"), "Put a name that has a dot in quotes"),
        (dated('"01/03/2026"'), "Write it as 2026-03-01"),
        (dated("2026"), "Write it as 2026-03-01"),
        (dated("true"), "Write it as 2026-03-01"),
        (dated("09:30:00"), "Write it as 2026-03-01"),
    ],
)
def test_a_refusal_says_what_to_mend(read, text, words):
    with pytest.raises(UsageError) as refusal:
        read(text)
    assert "models.toml: " in str(refusal.value)
    assert words in str(refusal.value)


def test_a_provider_has_one_discount_under_all_its_names(read):
    google = '[providers.google]\ndiscount = "10%"\n'
    assert read(google + "[providers.vertex]\ndiscount = 0.1").provider_discounts == {
        "google": "0.1"
    }
    with pytest.raises(UsageError, match="an earlier table gives google another discount"):
        read(google + "[providers.vertex]\ndiscount = 0.2")


@pytest.mark.parametrize("discount", ["100%", "100 %", "100.0%"])
def test_a_discount_may_be_the_whole_price(read, discount):
    models_file = read(f'[providers.openai]\ndiscount = "{discount}"')
    assert models_file.provider_discounts == {"openai": "1"}


@pytest.mark.parametrize("tokenizer", ["~no-such-user/model", "x" * 300], ids=["home", "long"])
def test_a_tokenizer_that_can_be_no_path_is_refused(tokmill_cli, tmp_path, tokenizer):
    models = tmp_path / "models.toml"
    models.write_text(f'[models.mine]\ntokenizer = "{tokenizer}"')
    log = tmp_path / "log.jsonl"
    log.write_text('{"model": "mine", "usage": {"prompt_tokens": 1, "completion_tokens": 1}}\n')
    tokmill_cli("chat", log, "--models", models).refused(2, "model mine: tokenizer")


@pytest.mark.parametrize(
    "start",
    ["2026-03-01", '"2026-03-01"', '" 1 Mar 2026"', "20260301", "2026-03-01T01:00:00+01:00"],
)
def test_a_dated_price_starts_at_midnight_in_utc(read, start):
    assert prompt_prices(read(dated(start)).models["mine"]) == [(MARCH, 1)]


def test_dated_prices_are_sorted_and_have_the_periods_of_undated_ones(read):
    rates = "batch-input-price = 0.5\nbatch-output-price = 1\ncached-input-price = 0.1\n"
    undated = "[models.other]\ninput-price = 1\noutput-price = 2\n" + rates
    models = read(dated("2026-03-02", 3) + dated("2026-03-01") + rates + undated).models
    assert prompt_prices(models["mine"]) == [(MARCH, 1), (MARCH + DAY, 3)]
    assert models["mine"].dated_prices[0][1] == models["other"].prices
    assert models["mine"].prices is None


def test_an_alias_gives_its_dated_prices_until_a_model_has_its_own(read):
    text = '[models]\nplain = "mine"\n[models.later]\nalias = "mine"\n'
    text += '[models.fixed]\nalias = "mine"\ninput-price = 9\noutput-price = 9\n'
    text += dated("2026-03-01", 1) + dated("2026-03-03", 3) + dated("2026-03-02", 2, "later")
    models = read(text).models
    assert prompt_prices(models["plain"]) == [(MARCH, 1), (MARCH + 2 * DAY, 3)]
    assert prompt_prices(models["later"]) == [(MARCH, 1), (MARCH + DAY, 2)]
    assert prompt_prices(models["fixed"]) == []
