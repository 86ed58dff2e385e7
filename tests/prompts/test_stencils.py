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
    "{{ (c ~ '') | trim }}",
    "{{ [c] | join | trim }}",
    "{{ c.startswith(('a', '?')) }}",
    "{% macro own(x) %}{{ x }}{% endmacro %}{{ own(c) | trim }}",
    "{% set own %}{{ c }}{% endset %}{{ own if 'a' in own else '' }}",
    "{% filter trim %}{{ c }}{% endfilter %}",
]


def check_against_jinja(template):
    """Check the template on random conversations, and return how many a stencil served."""
    rng = random.Random(0)
    served = 0
    for _ in range(80):
        roles = ["system"] if rng.randrange(2) else []
        roles += ["user", "assistant"] * rng.randint(1, 2)
        texts = ["".join(rng.choices(PIECES, k=rng.randint(1, 2))) for _ in roles]
        messages = list(map(said, roles, texts))
        add_generation_prompt = rng.random() < 0.5
        if rng.random() < 0.2:  # The content comes before the role.
            messages = [dict(reversed(message.items())) for message in messages]
        from_jinja = template._run(messages, None, add_generation_prompt, {}).joined()
        assert template.write(messages, add_generation_prompt=add_generation_prompt) == from_jinja
        stencil = template._stencil(messages, add_generation_prompt)
        if stencil and stencil.fill(texts):
            served += 1
    return served


@pytest.mark.parametrize("body", SERVED + NOT_SERVED)
def test_whatever_a_template_does_with_a_text(tmp_path, body):
    source = f"{{% for m in messages %}}{{% set c = m.content %}}{body}{{% endfor %}}"
    served = check_against_jinja(template_in(tmp_path, source))
    assert (served > 0) == (body in SERVED)


@pytest.mark.parametrize("name", ["smollm2", "qwen3", "llama3_1", "deepseek_v3", "gemma3"])
def test_real_templates(open_tokenizers, name):
    assert check_against_jinja(ChatTemplate(open_tokenizers / name)) > 25
