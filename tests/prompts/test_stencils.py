"""A stencil gives what Jinja does, or nothing."""

import random

import pytest

from tests.prompts.samples import said
from tests.prompts.test_templates import template_in
from tokmill.prompts.templates import ChatTemplate

PIECES = [
    "",
    "a",
    "?",
    " ",
    "\n",
    "</think>",
    "<think>",
    "12",
    "<tool_response>",
    "</tool_response>",
]
# Each is the body of a loop, where `m` is a message and `c` is its content.
SERVED = [
    "{{ '<' + m.role + c + '>' }}",
    "{{ c | trim }}{{ c.lstrip('\\n') }}{{ (' ' + c + c).rstrip() }}{{ c | string }}",
    "{% if '</think>' in c %}{{ c.split('</think>')[-1] }}{% else %}{{ c }}{% endif %}",
    "{{ c.startswith('a') }}{{ (c | trim).endswith('?') }}{{ c == 'a' }}{{ c != '' }}{{ c == 1 }}",
    "{{ c or 'nothing' }}{{ c | default('none', true) }}{{ c in ['a', '12'] }}",
    "{{ m == messages[-1] }}{{ not loop.first and c in messages[0].content }}",
    "{{ c is string }}{{ c is mapping }}{{ c is none }}{{ c is number }}{{ m | first }}",
    "{% generation %}{{ c }}{% endgeneration %}.",
    "{{ (c ~ ' ' ~ 1) | trim }}",
    "{% macro own(x) %} {{ x }}{% endmacro %}{{ own(c) | trim }}{{ own(own(c)) }}",
    "{% set own %}{{ c }}{% endset %}{{ own if 'a' in own else '' }}",
    "{% filter trim %}{{ c }}{% endfilter %}",
    "{% for x in [[c]] recursive %}{{ x if x is string else loop(x) }}{% endfor %}",
    "{{ c.split('</think>')[-1] }}{{ c.split('?', 1) | length }}{{ c.replace('12', '') }}",
    "{{ m.name }}{{ m.weight }}{{ m.thinking | trim }}{{ m | list }}{{ mode }}{{ mode is string }}",
]
NOT_SERVED = [
    "{{ c | length }}",
    "{{ c | upper }}",
    "{{ c | tojson }}",
    "{{ c | int }}",
    "{{ c | float }}",
    "{{ c | list }}",
    "{{ c | safe }}",
    "{{ c | first }}",
    "{{ c | reverse }}",
    "{{ c | replace('a', 'b') }}",
    "{{ c is iterable }}",
    "{{ c is sequence }}",
    "{{ c is lower }}",
    "{{ c[:1] }}",
    "{{ c.text is defined }}",
    "{{ c < 'b' }}",
    "{{ c in 'a?' }}",
    "{{ m }}",
    "{{ {'a': 1}[c] }}",
    "{{ [1][c] }}",
    "{{ ('%s' % c) | trim }}",
    "{{ '{}'.format(c) }}",
    "{{ [c] | join | trim }}",
    "{{ c.startswith(('a', '?')) }}",
    "{{ c.split() }}",
    "{% macro own(x) %}{{ x }}{% endmacro %}{{ own(c) | length }}",
    "{% set own = '%s' % c %}{{ own ~ own }}",
    "{% autoescape true %}{% set own %}{{ c }}{% endset %}{{ own ~ c }}{% endautoescape %}",
]


def random_text(rng):
    return "".join(rng.choices(PIECES, k=rng.randint(1, 2)))


def random_message(rng, role):
    message = said(role, random_text(rng))
    if rng.random() < 0.3:
        key = rng.choice(["name", "weight", "thinking", "reasoning_content"])
        message[key] = rng.choice([random_text(rng), random_text(rng), None, 1, 1.0, True])
    if rng.random() < 0.1:  # The content comes before the role.
        return dict(reversed(message.items()))
    return message


def check_against_jinja(template):
    """Check the template on random conversations, and return how many a stencil served."""
    rng = random.Random(0)
    served = 0
    for _ in range(120):
        roles = ["system"] if rng.randrange(2) else []
        roles += ["user", "assistant"] * rng.randint(1, 2)
        messages = [random_message(rng, role) for role in roles]
        add_generation_prompt = rng.random() < 0.5
        keywords = {}
        if rng.random() < 0.3:
            keywords[rng.choice(["mode", "enable_thinking"])] = rng.choice([False, 0, "0"])

        from_stencil = template._from_stencil(messages, add_generation_prompt, keywords)
        if from_stencil:
            from_jinja = template._run(messages, None, add_generation_prompt, keywords)
            assert from_stencil == from_jinja.joined()
            served += any(message["content"] for message in messages)
    return served


@pytest.mark.parametrize("body", SERVED + NOT_SERVED)
def test_whatever_a_template_does_with_a_text(tmp_path, body):
    source = f"{{% for m in messages %}}{{% set c = m.content %}}{body}{{% endfor %}}"
    served = check_against_jinja(template_in(tmp_path, source))
    assert (served > 0) == (body in SERVED)


@pytest.mark.parametrize("name", ["smollm2", "qwen3", "llama3_1", "deepseek_v3", "gemma3"])
def test_real_templates(open_tokenizers, name):
    assert check_against_jinja(ChatTemplate(open_tokenizers / name)) > 25
