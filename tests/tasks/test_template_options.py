"""`--chat-template` and `--template-arg` choose how an open model's conversations are laid out."""

import datetime as dt
import json
import pickle
import shutil

import pytest

import tokmill
from tests.bpe.test_model_files import scored_gguf
from tests.prompts.samples import said
from tokmill import UsageError, count_request
from tokmill.prompts.template_choice import TemplateChoice, read_arguments
from tokmill.prompts.templates import ChatTemplate

SOURCE = (
    "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% if enable_thinking %} let me think{% endif %}"
    "{% endif %}"
)
QUESTION = said("user", "Name a river.")
TALK = [QUESTION, said("assistant", "The Ebro.")]
PROMPT = "<|im_start|>user: Name a river.<|im_end|>assistant:"
THINKING_PROMPT = f"{PROMPT} let me think"
JOBS = ["chat", "cache", "drafts"]


@pytest.fixture
def base_model(open_tokenizers, tmp_path):
    """This is the folder of a model that has no chat template."""
    folder = tmp_path / "base"
    folder.mkdir()
    shutil.copy(open_tokenizers / "smollm2" / "tokenizer.json", folder)
    config = {"bos_token": "<|im_start|>", "eos_token": "<|im_end|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture
def template(tmp_path):
    path = tmp_path / "own.jinja"
    path.write_text(SOURCE)
    return path


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "talks.jsonl"
    path.write_text(json.dumps({"messages": TALK}) + "\n")
    return path


def tokens_of(text, tokenizer):
    return len(tokmill.load_encoding(tokenizer).encode(text, allowed_special="all"))


def template_with(folder, path, arguments=()):
    return ChatTemplate(folder, None, TemplateChoice.read(path, read_arguments(arguments)))


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("false", False),
        ("False", False),
        ("TRUE", True),
        ("None", None),
        ("none", "none"),
        ("12", 12),
        ('"12"', "12"),
        ('"False"', "False"),
        ("26 Jul 2024", "26 Jul 2024"),
        ("a=b", "a=b"),
        ("", ""),
        ("NaN", "NaN"),
        ("[INST]", "[INST]"),
        ('[{"b": 1, "a": null}]', [{"b": 1, "a": None}]),
    ],
)
def test_a_value_is_json_or_else_text(typed, value):
    choice = TemplateChoice(arguments=read_arguments(f"key={typed}"))
    assert repr(choice.argument_values()) == repr({"key": value})


def test_the_values_of_a_mapping_keep_their_types():
    given = {"c": False, "b": "12", "a": dt.date(2024, 7, 26)}
    assert read_arguments(given) == ('a="2024-07-26"', 'b="12"', "c=false")


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (["enable_thinking"], "takes KEY=VALUE"),
        (["=1"], "the name of a template's variable"),
        (["messages=[]"], "cannot set messages"),
        ({"add_generation_prompt": False}, "cannot set add_generation_prompt"),
        (["a=1", "a=2"], "two values for a"),
        (["a=['b']"], "with double quotes"),
        ({"a": {1}}, "what JSON can hold"),
        (["enable_thinkng=false"], "never reads enable_thinkng. Did you mean enable_thinking"),
        (["colour=red"], "It reads bos_token, enable_thinking, eos_token"),
        (["enable_thinking=no"], "does not take for false"),
        ({"enable_thinking": "False"}, "does not take for false"),
    ],
)
def test_bad_arguments(base_model, template, log, given, words):
    options = {"tokenizer": base_model, "chat_template": template, "template_arg": given}
    with pytest.raises(UsageError, match=f"--template-arg.*{words}"):
        tokmill.chat(log, **options)
    with pytest.raises(ValueError, match=words):
        count_request([QUESTION], **options)


def test_a_word_for_false_that_the_template_knows(base_model, template):
    template.write_text("{{ 'quiet' if mode and mode == 'off' else 'loud' }}")
    chosen = template_with(base_model, template, "mode=off")
    assert chosen.render([QUESTION], add_generation_prompt=True) == "quiet"


def test_a_requests_own_keywords_win(base_model, template):
    def tokens(own, **options):
        body = {"messages": [QUESTION], "chat_template_kwargs": own}
        return count_request(body, tokenizer=base_model, chat_template=template, **options).tokens

    thinking = {"enable_thinking": True}
    assert tokens({}) == tokens_of(PROMPT, base_model)
    assert tokens({}, template_arg=thinking) == tokens_of(THINKING_PROMPT, base_model)
    assert tokens({"enable_thinking": False}, template_arg=thinking) == tokens({})


def test_a_stencil_serves_with_arguments(base_model, template, monkeypatch):
    chosen = template_with(base_model, template, "enable_thinking=true")
    chosen.render([said("user", "Another.")], add_generation_prompt=True)
    monkeypatch.setattr(chosen, "_run", None)
    assert chosen.render([QUESTION], add_generation_prompt=True) == THINKING_PROMPT


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("windows.jinja", "\ufeff{{ bos_token }}\r\n{{ messages[0].content }}\r\n"),
        ("config.json", json.dumps({"chat_template": "{{ bos_token }}\nName a river."})),
        ("no-suffix", json.dumps({"chat_template": "{{ bos_token }}\nName a river."})),
        (
            "tokenizer_config.json",
            json.dumps(
                {
                    "bos_token": "of another model",
                    "chat_template": [
                        {"name": "default", "template": "{{ bos_token }}\nName a river."}
                    ],
                }
            ),
        ),
    ],
)
def test_kinds_of_file(base_model, tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    chosen = template_with(base_model, tmp_path / name)
    assert chosen.render([QUESTION], add_generation_prompt=True) == "<|im_start|>\nName a river."


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("absent.jinja", None, "absent.jinja cannot be read"),
        ("empty.jinja", b"", "has no Jinja in it"),
        ("latin.jinja", b"{{ '\xe9' }}", "is not UTF-8"),
        ("config.json", b"{}", "has no chat_template"),
        ("ollama.tmpl", b"{{ .Prompt }}", "not valid Jinja"),
    ],
)
@pytest.mark.parametrize("job", JOBS)
def test_bad_files(tokmill_cli, base_model, log, tmp_path, job, name, content, words):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    outcome = tokmill_cli(job, log, "-t", base_model, "--chat-template", tmp_path / name)
    outcome.refused(2, "--chat-template", words)


def test_a_file_replaces_the_template_for_tools_too(base_model, template):
    listed = [{"name": "default", "template": "a"}, {"name": "tool_use", "template": "{{ b }}"}]
    (base_model / "tokenizer_config.json").write_text(json.dumps({"chat_template": listed}))
    assert ChatTemplate(base_model).variables == {"b"}
    assert template_with(base_model, template).source_of(tools=[]) == SOURCE


@pytest.mark.parametrize("job", ["chat", "cache"])
def test_jobs_count_with_the_choice(tokmill_cli, base_model, template, log, job):
    flags = ["-t", base_model, "--chat-template", template, "--json"]
    outcome = tokmill_cli(job, log, *flags, "--template-arg", "enable_thinking=True")
    assert outcome.summary["totals"]["prompt_tokens"] == tokens_of(THINKING_PROMPT, base_model)


def test_drafts_replays_with_the_choice(base_model, template, log):
    result = tokmill.drafts(log, tokenizer=base_model, chat_template=template)
    assert result.summary["reply_tokens"] == tokens_of(" The Ebro.<|im_end|>", base_model)


def test_a_job_file_has_its_template_beside_it(tokmill_cli, base_model, template, log, tmp_path):
    (tmp_path / "job.toml").write_text(
        'command = "chat"\ninputs = ["talks.jsonl"]\ntokenizer = "base"\nout = "out"\n'
        'chat-template = "own.jinja"\ntemplate-arg = { enable_thinking = true }\n'
    )
    tokmill_cli("run", tmp_path / "job.toml")
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert summary["totals"]["prompt_tokens"] == tokens_of(THINKING_PROMPT, base_model)


@pytest.mark.parametrize("job", JOBS)
def test_contents_decide_results_and_paths_do_not(base_model, template, log, tmp_path, job):
    def run(path, *arguments):
        options = {"chat_template": path, "template_arg": arguments, "out": tmp_path / "out"}
        getattr(tokmill, job)(log, tokenizer=base_model, **options)

    run(template, "enable_thinking=false", "bos_token=^")
    run(shutil.copy(template, tmp_path / "moved.jinja"), "bos_token=^", "enable_thinking=False")
    with pytest.raises(UsageError, match="template_arg was"):
        run(template, "enable_thinking=true", "bos_token=^")
    template.write_text(f"Edited. {SOURCE}")
    with pytest.raises(UsageError, match="results made with other options"):
        run(template, "enable_thinking=false", "bos_token=^")


def test_stored_calls_are_not_counted_with_another_template(base_model, template, log, tmp_path):
    tokmill.chat(log, tokenizer=base_model, chat_template=template, out=tmp_path / "out")
    template.write_text(f"Edited. {SOURCE}")
    with pytest.raises(UsageError, match="--chat-template decides how logs are read"):
        tokmill.chat(tmp_path / "out", tokenizer=base_model, chat_template=template)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("chat -m gpt-4o", "needs the tokenizer of an open model"),
        ("chat -t gpt-4o", "o200k_base"),
        ("chat -t BASE --rules cookbook", "use no chat template"),
        ("cache", "o200k_base"),
        ("cache -t BASE --policy openai", "is for --policy vllm or sglang"),
        ("cache -t BASE --prompt-column a", "cannot go with --prompt-column"),
        ("drafts", "o200k_base"),
        ("drafts -t BASE --prompt-column a --reply-column b", "cannot go with --prompt-column"),
    ],
)
def test_a_choice_is_never_ignored(tokmill_cli, base_model, template, log, command, words):
    job, *flags = (base_model if word == "BASE" else word for word in command.split())
    for flag, value in (("--chat-template", template), ("--template-arg", "a=1")):
        tokmill_cli(job, log, *flags, flag, value).refused(2, flag, words)


def test_the_built_in_encoding_of_gpt_oss_takes_a_template(template):
    prompt = "<|startoftext|>user: Name a river.<|return|>assistant:"
    counted = count_request([QUESTION], tokenizer="o200k_harmony", chat_template=template)
    assert counted.tokens == tokens_of(prompt, "o200k_harmony")
    with pytest.raises(ValueError, match="o200k_harmony has no chat template"):
        count_request([QUESTION], tokenizer="o200k_harmony", template_arg={"a": 1})


def test_a_gguf_file_keeps_its_named_tokens(tmp_path, template):
    encoding = tokmill.load_encoding(scored_gguf(tmp_path / "m.gguf"))
    chosen = ChatTemplate.of(encoding, TemplateChoice.read(template, ()))
    assert chosen.render([said("user", "a")], add_generation_prompt=False) == "<s>user: a</s>"


def test_a_worker_needs_neither_the_file_nor_the_folder(base_model, template, log):
    from tokmill.runner.runner import run

    expected = tokens_of(PROMPT, base_model)
    options = tokmill.chat.options_class(inputs=log, tokenizer=base_model, chat_template=template)
    sent = pickle.dumps(options.job())
    shutil.rmtree(base_model)
    template.unlink()
    assert run(pickle.loads(sent)).summary["totals"]["prompt_tokens"] == expected
