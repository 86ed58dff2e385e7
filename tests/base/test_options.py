"""An option's error names the flag, says what was given, and says what to do where it can."""

import pytest

from tokmill.base import options
from tokmill.base.errors import UsageError


class SampleOptions(options.Options):
    out = options.path("DIR", "A folder.")
    head = options.integer("N", "A number of rows.", least=0)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"out": ""}, "--out is empty. If you used a shell variable, check that it is set."),
        ({"out": "a\0"}, r"--out must not have a NUL character, as 'a\x00' does."),
        ({"head": True}, "--head cannot be True. Give its value as text or as a number."),
        ({"head": "-1"}, "--head must be a whole number of 0 or more, not '-1'."),
    ],
)
def test_a_bad_value_is_explained(given, message):
    with pytest.raises(UsageError) as raised:
        SampleOptions(**given)
    assert str(raised.value) == message


def test_empty_text_counts_as_not_given_unless_it_is_a_path():
    assert SampleOptions(head="").head is None
