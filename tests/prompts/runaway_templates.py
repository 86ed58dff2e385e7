"""Each of these templates would run for hours, or fill the memory, if nothing stopped it."""

MANY = "range(100000)"
LONG = "{% set long = 'ab ' * 300000 %}"


def for_ever(body):
    return f"{{% for i in {MANY} %}}{{% for j in {MANY} %}}{body}{{% endfor %}}{{% endfor %}}"


def growing(start, step, times=200, then=""):
    """Return a template that sets `ns.x` to `start`, and then to `step` again and again."""
    return (
        f"{{% set ns = namespace(x={start}) %}}"
        f"{{% for i in range({times}) %}}{{% set ns.x = {step} %}}{{% endfor %}}{then}"
    )


def with_nested(use):
    """`a` and `b` are equal tuples of 2**60 numbers, which take a few bytes."""
    return (
        "{% set ns = namespace(a=1, b=1) %}{% for i in range(60) %}"
        "{% set ns.a = (ns.a, ns.a) %}{% set ns.b = (ns.b, ns.b) %}{% endfor %}"
        f"{{% set a = ns.a %}}{{% set b = ns.b %}}{use}"
    )


def printing(expressions):
    return [f"{{{{ {expression} }}}}" for expression in expressions]


LOOPS = [
    for_ever(""),
    for_ever("{% continue %}"),
    for_ever("x"),
    for_ever("{{ messages[0].content }}"),
    for_ever("{% generation %}{% endgeneration %}"),
    for_ever("{{ loop.cycle('', '') }}"),
    for_ever("{% if false %}" + "".join(f"{{{{ v{n} }}}}" for n in range(2000)) + "{% endif %}"),
    f"{{% for i in {MANY} %}}{{% for j in {MANY} if false %}}{{% endfor %}}{{% endfor %}}",
    f"{{% for i in {MANY} %}}{{{{ {MANY} | select('lt', 0) | first }}}}{{% endfor %}}",
    "{% for i in range(10**9) %}{% endfor %}",
    "{% for i in range(10**30) %}{% endfor %}",
    "{% set x %}" + for_ever("text") + "{% endset %}",
    "{% macro f() %}" + for_ever("{{ messages }}") + "{% endmacro %}{{ f() | length }}",
    "{% filter upper %}" + for_ever("x" * 5000) + "{% endfilter %}",
    "{% block a %}" + for_ever("") + "{% endblock %}",
    "{% for m in messages %}{% block a scoped %}" + for_ever("") + "{% endblock %}{% endfor %}",
    LONG + for_ever("{% filter default(long, true) %}{% endfilter %}"),
]
RECURSION = [
    "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
    "{% macro f(n) %}{% if n %}{% set _ = f(n - 1) ~ f(n - 1) %}{% endif %}{% endmacro %}"
    "{{ f(60) }}",
    "{% macro f(n, x=n and f(n - 1) ~ f(n - 1)) %}{% endmacro %}{{ f(60) }}",
    "{% macro f(x) %}{{ f(x + x) }}{% endmacro %}{{ f('a') }}",
    "{% macro f(n) %}{{ f(n - 1, varargs, varargs) if n else varargs }}{% endmacro %}{{ f(60) }}",
    "{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}",
    "{% for x in [1, 2] recursive %}{% if loop.depth < 60 %}{% set _ = loop([1, 2]) %}{% endif %}"
    "{% endfor %}",
    "{% block a %}{{ self.a() }}{% endblock %}",
    growing("[1]", "ns.x | map('int')", 100000, "{{ ns.x | list }}"),
]
GROWTH = [
    growing("'a'", "ns.x + ns.x"),
    growing("messages[0].content", "ns.x + ns.x + 'a'"),
    growing("messages[0].content", "(ns.x + ns.x + 'a').strip()", then="{{ ns.x }}"),
    growing("'\U0001f600'", " + ".join(["ns.x"] * 100)),
    growing("'a'", "ns.x ~ ns.x"),
    growing("'a' | safe", "ns.x + ns.x"),
    growing("[1]", "ns.x + ns.x"),
    growing("(1,)", "2 * ns.x"),
    growing("'a'", "'%s%s' % (ns.x, ns.x)"),
    growing("'a'", "'%(x)s%(x)s' | format(x=ns.x)"),
    growing("'a'", "'{0}{0}'.format(ns.x)"),
    growing("'a'", "[ns.x, ns.x] | join"),
    growing("'abc'", "ns.x.join(ns.x)"),
    growing("'aa'", "ns.x.replace('a', ns.x)"),
    growing("'aa'", "ns.x | replace('', ns.x)"),
    growing("'\"'", "ns.x | tojson"),
    growing("'\\\\'", "[ns.x] | string"),
    growing("'&' * 1000", "ns.x | forceescape", 100000),
    growing("[1]", "[ns.x, ns.x] | sum(start=[])"),
    growing("3", "ns.x * ns.x"),
    growing("3", "ns.x + ns.x", 100000),
    growing("()", "(ns.x,)", 100000, "{{ {ns.x: 1} | length }}"),
    LONG + growing("[]", "[ns.x, long + 'a']", 100000),
    LONG + growing("none", "namespace(next=ns.x, text=long[1:])", 100000),
]
AT_ONCE = printing(
    [
        "'a' * 10000000000",
        "('a' * 10**10) | length",
        "[0] * 10**10",
        "9 ** (9 ** 9)",
        "'%9999999999d' % 1",
        "'%.9999999999f' % 1",
        "'%*d' % (10**10, 1)",
        "'%(a(b))9999999999s' % {'a(b)': 1}",
        "'%9999999999d' is odd",
        "'%9999999999d' | format(1)",
        "'{:9999999999}'.format(1)",
        "'{:{}{}}'.format(1, 99999, 99999)",
        "'{a:>9999999999}'.format_map({'a': 1})",
        "('{0}' * 10000).format('a' * 1000000)",
        "'a'.center(10**10)",
        "'a'['ljust'](10**10)",
        "('a' | attr('zfill'))(10**10)",
        "('a' | safe).rjust(10**10)",
        "'a' | center(width=10000000000)",
        "['a'] | map('center', 10**10) | first",
        "('\t' * 1000).expandtabs(10**7)",
        "'a' | indent(10000000000)",
        "('a\n' * 100000) | indent('b' * 100000)",
        "('a ' * 10000) | wordwrap(1, wrapstring='b' * 1000000)",
        "('a' * 3000000) | wordwrap(1)",
        "('<a>' * 1000000) | striptags",
        "[1] | batch(10**10, 0) | list",
        "[1] | slice(10000000000) | list",
        "lipsum(10**9)",
        "cycler(*('a' * 3000000))",
        "lipsum(1, min=10**9, max=10**10)",
        "[[1]] | tojson(indent=10000000000)",
        "range(10000) | list | tojson(separators=['a' * 1000000, ':'])",
        "range(100000) | join('a' * 1000000)",
        "(['a' * 1000000] * 100000) | join",
        "5 | round(-1000000000)",
        "'a' | round(10, 'ceil')",
        "([[0]] * 100000) | sum(start=[])",
        "range(0, 100000 * (2**61 - 1), 2**61 - 1) | unique | list",
        "('a' * 3000000).rfind('ab' + 'a' * 1000000)",
        "('a' * 3000000).strip('b' * 1000000 + 'a')",
        "range(100000) | map(attribute='real.' * 100000 + 'real') | list",
        "strftime_now('%9999Y' * 500000)",
    ]
)
NESTED = [
    with_nested(use)
    for use in printing(
        [
            "a",
            "ns",
            "a ~ ''",
            "a == b",
            "1 != a == b",
            "a < b",
            "a in [b]",
            "a in {}",
            "a in [b] | select",
            "a is eq(b)",
            "a is in([b])",
            "{a: 1} | length",
            "{}[a]",
            "{}.get(a)",
            "{}.keys() - [a]",
            "dict([(a, 1)]) | length",
            "[a].index(b)",
            "a | tojson",
            "a | pprint",
            "a | trim",
            "[a, b] | max",
            "[a, b] | select | sort",
            "[a] | unique | list",
            "{'a': a, 'b': b} | dictsort(by='value') | length",
            "'%s' % [a]",
            "'{!r}'.format(a)",
            "raise_exception(a)",
        ]
    )
]
SLOW_STEPS = [
    LONG + "{% set same = long[:-1] + ' ' %}{% set list = range(100000) | list %}" + for_ever(body)
    for body in (
        f"{{% set _ = {expression} %}}"
        for expression in [
            "'c' in long",
            "long == same",
            "long[1:]",
            "long.split()",
            "long | title",
            "long | list",
            "-1 in list",
            "list[1:]",
            "list | sort",
            "cycler(*list)",
            "(2 ** 14000) | string",
        ]
    )
]
RUNAWAYS = [*LOOPS, *RECURSION, *GROWTH, *AT_ONCE, *NESTED, *SLOW_STEPS]
