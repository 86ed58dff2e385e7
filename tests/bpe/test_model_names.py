"""These tests find encodings by the names of models."""

import pytest
import tiktoken.model

import tokmill

# js-tiktoken 1.0.21 has these names, and tiktoken's table does not. `a-{b,c}` is `a-b` and `a-c`.
JS_TIKTOKEN = {
    "cl100k_base": """
        gpt-3.5-turbo-{0125,0301,0613,1106,16k,16k-0613,instruct,instruct-0914}
        gpt-4-{0314,0613,32k,32k-0314,32k-0613,0125-preview,1106-preview,vision-preview}
        gpt-4-{turbo,turbo-2024-04-09,turbo-preview}""",
    "o200k_base": """
        gpt-4o-{2024-05-13,2024-08-06,2024-11-20,mini,mini-2024-07-18,realtime}
        gpt-4o-{search-preview,search-preview-2025-03-11,audio-preview,audio-preview-2024-12-17}
        gpt-4o-{audio-preview-2024-10-01,realtime-preview-2024-10-01,realtime-preview-2024-12-17}
        gpt-4o-mini-{search-preview,search-preview-2025-03-11,realtime-preview}
        gpt-4o-mini-{audio-preview,audio-preview-2024-12-17,realtime-preview-2024-12-17}
        o1-{2024-12-17,mini,mini-2024-09-12,preview,preview-2024-09-12,pro,pro-2025-03-19}
        o3-{2025-04-16,mini,mini-2025-01-31} o4-mini-{2025-04-16} chatgpt-4o-{latest}
        gpt-4.1-{2025-04-14,mini,mini-2025-04-14,nano,nano-2025-04-14}
        gpt-4.5-{preview,preview-2025-02-27}
        gpt-5-{2025-08-07,nano,nano-2025-08-07,mini,mini-2025-08-07,chat-latest}""",
}


def test_all_of_tiktokens_names():
    prefixed = []
    for prefix in tiktoken.model.MODEL_PREFIX_TO_ENCODING:
        is_fine_tune = ":" in prefix
        prefixed.append(f"{prefix}:o::x" if is_fine_tune else f"{prefix}2031")
    for model in (*tiktoken.model.MODEL_TO_ENCODING, *prefixed):
        assert tokmill.encoding_name_for_model(model) == tiktoken.encoding_name_for_model(model)


def test_all_of_js_tiktokens_names():
    for encoding, families in JS_TIKTOKEN.items():
        for family in families.split():
            stem, endings = family.rstrip("}").split("{")
            for ending in endings.split(","):
                assert tokmill.encoding_name_for_model(stem + ending) == encoding


@pytest.mark.parametrize(
    ("model", "encoding"),
    [
        ("azure/gpt-4o", "o200k_base"),
        ("openai/gpt-4o-mini", "o200k_base"),
        ("openrouter/openai/gpt-5.1", "o200k_base"),
        ("gpt-4.5", "o200k_base"),
        (" GPT-4o ", "o200k_base"),
        ("ft:gpt-4.1-mini:x::y", "o200k_base"),
        ("gpt-35-turbo-0613.ft-b044a9d3", "cl100k_base"),
        ("curie:ft-acme-2021-03-03-21-44-20", "r50k_base"),
        ("davinci-002", "cl100k_base"),
        ("openai/gpt-oss-20b", "o200k_harmony"),
    ],
)
def test_other_spellings(model, encoding):
    assert tokmill.encoding_for_model(model) is tokmill.load_encoding(model)
    assert tokmill.encoding_for_model(model).name == encoding


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("house-model", r"house-model.*your own name.*get_encoding"),
        ("gpt4o", "Did you mean gpt-4o"),
        ("someone/gpt-4-x-alpaca", "Could not automatically map"),
    ],
)
def test_an_unknown_model_is_an_error(model, message):
    with pytest.raises(KeyError, match=message):
        tokmill.encoding_name_for_model(model)


def test_an_unknown_encoding_is_an_error():
    for load in (tokmill.get_encoding, tokmill.load_encoding):
        with pytest.raises(ValueError, match="Did you mean o200k_base"):
            load("o200k")
