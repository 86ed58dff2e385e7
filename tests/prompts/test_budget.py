"""A template that would never end is stopped, and any other gives what plain Jinja does."""

import json
import shutil

import jinja2.filters
import jinja2.sandbox
import jinja2.tests
import pytest

from tests.prompts.runaway_templates import RUNAWAYS, for_ever, growing
from tests.prompts.samples import QUESTION, TIDES, said
from tests.prompts.test_templates import rendered, template_in
from tokmill import count_request
from tokmill.prompts.budget import costs, limits, meter
from tokmill.prompts.budget.limits import RunawayTemplateError

CONVERSATION = [said("user", " a,b\tc "), said("assistant", "<d>\ne")]
# These cover each construct whose code the budget writes anew, and each kind of cost.
ORDINARY = [
    "{{ 1 + 2 * 3 - 4 / 8 }} {{ 7 // 2 }} {{ -7 % 3 }}",
    "{{ 2 ** 70 }} {{ 2 ** -1 }} {{ 1 ** (10**30) }} {{ 4 is divisibleby 2 }}",
    "{{ " + " + ".join(f"'{number}'" for number in range(40)) + " }}{{ 1 + (2 + 3) }}",
    "{{ 'ab' * 2 }}{{ 2 * [0] }}{{ 'a' * -1 }}{{ 1 ~ none ~ [true] ~ missing }}",
    "{{ 1 < 2 < 3 }}{{ 3 > 2 > 2 }}{{ 'a' in 'ab' == true }}{{ 1 in [1] in [[1]] }}",
    "{{ text not in messages }}{{ 'role' in messages[0] }}{{ messages[0] in messages }}",
    "{{ 1 in range(3) | select }}{{ 'a' in missing }}{{ 1 is in(seq=[1]) }}",
    "{{ messages[0].role }}{{ messages[0]['items']() | list }}{{ messages[0].none is defined }}",
    "{{ {'items': 1}['items'] }}{{ {text: 1}[text] }}{{ text[1:-1] }}{{ messages[::-1][0] }}",
    "{{ '%5s|%-4d|%.2f|%*d' % ('a', 1, 2, 3, 4) }}{{ '%(a)s on 20250101' | format(a=1) }}",
    "{{ '{0[role]:>{1}} {a!r}'.format(messages[0], 9, a='b') }}{{ '{a}'.format_map({'a': 1}) }}",
    "{{ text.strip().split(',') }}{{ text.expandtabs(2) }}{{ text.center(20, '*') }}",
    "{{ text.replace('a', 'bb', 1) }}{{ text | replace('', '-') }}{{ text.encode().decode() }}",
    "{{ '-'.join(messages | map(attribute='role')) }}{{ messages | join('/', 'role') }}",
    "{{ messages | selectattr('role', 'equalto', 'user') | map(attribute='content') | first }}",
    "{{ [3, 1, 3] | unique | sort(reverse=true) }}{{ [[1], [2]] | sum(start=[]) }}",
    "{{ messages | groupby('role') }}{{ messages[0] | dictsort }}{{ messages[0] | items | list }}",
    "{{ text | batch(3, '.') | list }}{{ text | slice(2) | list }}{{ text | reverse }}",
    "{{ text | indent(2, true) }}{{ text | wordwrap(3) }}{{ text | title }}{{ 2.55 | round(1) }}",
    "{{ dict(messages[0], a=1) }}{{ dict([(1, 2)]) }}{{ messages[0].keys() - ['role'] }}",
    "{% set c = cycler(1, 2) %}{% set j = joiner() %}{{ c.next() }}{{ j() }}{{ j() }}",
    "{% for m in messages if m.role != text %}{{ loop.changed(m) }}{% else %}none{% endfor %}",
    "{% for x in [[1, [2]], 3] recursive %}{{ loop(x) if x is iterable else x }}{% endfor %}",
    "{% macro f(a, b=a + 1) %}{{ b }}{{ caller(a) }}{% endmacro %}"
    "{% call(x) f(1) %}{{ x }}{% endcall %}",
    "{% filter upper %}{{ text }}{% endfilter %}{% set x | trim %} a {% endset %}{{ x }}",
    "{% autoescape true %}{{ '<' }}{{ '<' ~ ('>' | safe) ~ text }}"
    "{{ messages[1].content }}{% endautoescape %}",
    "{% for m in messages %}{% block a scoped %}{{ m.role | upper }}{% endblock %}{% endfor %}",
]


@pytest.fixture
def low_limits(monkeypatch):
    """A tenth of the steps tell the same, and make the tests quick."""
    for_input = limits.Limits.for_input

    def with_fewer_steps(size, longest_list):
        usual = for_input(size, longest_list)
        return usual._replace(steps=usual.steps - 1_800_000)

    monkeypatch.setattr(limits.Limits, "for_input", with_fewer_steps)
    monkeypatch.setattr(meter, "LEAST_LIMITS", with_fewer_steps(0, 0))


@pytest.mark.parametrize("source", RUNAWAYS, ids=lambda source: ascii(source[-70:]))
def test_a_runaway_is_stopped(tmp_path, low_limits, source):
    template = template_in(tmp_path, source)
    assert template.variables is not None  # Finding them must not work out constants either.
    with pytest.raises(RunawayTemplateError, match="was stopped, since it"):
        rendered(template)


@pytest.mark.parametrize("source", ORDINARY)
def test_an_ordinary_template_gives_what_jinja_does(tmp_path, source):
    keywords = {"text": CONVERSATION[0]["content"]}
    plain = jinja2.sandbox.ImmutableSandboxedEnvironment().from_string(source)
    template = template_in(tmp_path, source)
    text = template.render(CONVERSATION, add_generation_prompt=False, keywords=keywords)
    assert text == plain.render(messages=CONVERSATION, **keywords)


def test_the_filters_and_tests_of_jinja_have_costs():
    assert jinja2.filters.FILTERS.keys() - costs.FILTERS.keys() - costs.FREE_FILTERS == {"urlize"}
    assert jinja2.tests.TESTS.keys() == costs.TESTS.keys() | costs.FREE_TESTS


@pytest.mark.parametrize(
    "expression",
    ["(1).to_bytes(10**10, 'big')", "dict.fromkeys('a')", "dict.update(messages[0], a=1)"],
)
def test_what_has_no_cost_cannot_be_called(tmp_path, expression):
    with pytest.raises(ValueError, match="cannot be called in a template"):
        rendered(template_in(tmp_path, f"{{{{ {expression} }}}}"))


def test_a_template_that_would_take_long_to_compile(tmp_path):
    with pytest.raises(ValueError, match="more than 15,000 statements and expressions"):
        template_in(tmp_path, "{{ a }}" * 15_001)
    with pytest.raises(ValueError, match="more than 1,000,000 characters"):
        template_in(tmp_path, "a" * 1_000_001)


def test_going_through_all_messages_for_each_message(tmp_path):
    source = (
        "{% for a in messages %}{% for b in messages %}"
        "{% if b.role == 'tool' and b.id == a.id %}!{% endif %}{% endfor %}.{% endfor %}"
    )
    template = template_in(tmp_path, source)
    assert template.render([QUESTION] * 600, add_generation_prompt=False) == "." * 600


def test_copying_all_the_text_so_far_for_each_message(tmp_path):
    source = growing("''", "ns.x + messages[i].content", times=100, then="{{ ns.x }}")
    messages = [said("user", "a" * 50_000)] * 100
    template = template_in(tmp_path, source)
    assert len(template.render(messages, add_generation_prompt=False)) == 5_000_000


def test_what_a_large_input_allows_cannot_all_be_held(tmp_path):
    source = growing("[]", "[ns.x, messages[0].content + 'a']", times=1000)
    messages = [said("user", "a" * 100_000), *[QUESTION] * 300]
    with pytest.raises(RunawayTemplateError, match=r"held more than [\d,]+ characters at once"):
        template_in(tmp_path, source).render(messages, add_generation_prompt=False)


def test_a_stencil_does_not_get_around_the_budget(tmp_path):
    source = "{% for i in range(1000) %}{{ messages[0].content }}{% endfor %}"
    template = template_in(tmp_path, source)
    assert template.render([said("user", "a")], add_generation_prompt=False) == "a" * 1000
    with pytest.raises(RunawayTemplateError, match="wrote more than"):
        template.render([said("user", "a" * 100_000)], add_generation_prompt=False)


def test_faults_that_a_row_brings_about_are_the_rows(tmp_path):
    source = "{% macro f() %}{{ f() }}{% endmacro %}{{ f() if tools }}"
    with pytest.raises(ValueError, match="its calls nest too deeply"):
        rendered(template_in(tmp_path, source), tools=[TIDES])

    template = template_in(tmp_path, "{{ range(messages[0].content | length) }}")
    with pytest.raises(ValueError, match="Range too big"):
        template.render([said("user", "a" * 200_000)], add_generation_prompt=False)

    endless = []
    endless.append(endless)
    with pytest.raises(ValueError, match="its input is nested too deeply"):
        rendered(template_in(tmp_path, "{{ tools }}"), tools=endless)


@pytest.mark.parametrize("job", ["chat", "cache", "drafts", "tokenize --labels assistant"])
@pytest.mark.parametrize("condition", ["true", "messages[0].content == 'Loop.'"])
def test_a_runaway_stops_the_run(
    tokmill_cli, open_tokenizers, tmp_path, low_limits, job, condition
):
    model = tmp_path / "model"
    model.mkdir()
    shutil.copy(open_tokenizers / "smollm2" / "tokenizer.json", model)
    (model / "chat_template.jinja").write_text(
        f"{{% if {condition} %}}{for_ever('')}{{% endif %}}"
        "{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}"
    )
    row = {"messages": [said("user", "Loop."), said("assistant", "No.")]}
    (tmp_path / "in.jsonl").write_text(f"{json.dumps(row)}\n" * 1000)

    flags = ["-t", model, "--on-bad-row", "skip", "--out", tmp_path / "out"]
    outcome = tokmill_cli(*job.split(), tmp_path / "in.jsonl", *flags)
    outcome.refused(1, f"the chat template of {model} was stopped", "took more than", "steps")


def test_count_request_raises_value_error_for_a_runaway(open_tokenizers, tmp_path):
    (tmp_path / "own.jinja").write_text("{{ 'a' * 10**10 }}")
    options = {"tokenizer": open_tokenizers / "smollm2", "chat_template": tmp_path / "own.jinja"}
    with pytest.raises(ValueError, match=r"own\.jinja was stopped, since it made a value of more"):
        count_request([QUESTION], **options)
