"""These are the limits of one run of a chat template. This module does not import Jinja."""

from typing import NamedTuple

from tokmill.base.errors import DataError

MAX_SOURCE_CHARACTERS = 1_000_000
MAX_SOURCE_NODES = 15_000  # The largest real templates have a tenth of this.
MAX_DEPTH = 1_000  # of lists and objects in each other
MAX_INTEGER_BITS = 20_000  # Python prints no integer of more than about 14,000.
PIECE_SIZE = 8  # what each piece of output counts beyond its text, since it takes memory too


class RunawayTemplateError(DataError):
    """A template has passed a limit. It is no ValueError, since the fault is not a row's."""


class OverLimit(BaseException):
    """The message says what a template did, as in "took more than 5 steps".

    This is not an Exception, since some of Jinja's tests would catch that.
    """


class Limits(NamedTuple):
    steps: int  # A step is about the work of one name, constant or operator in the template.
    characters: int  # that are copied, searched or compared, in all
    size: int  # of any one value, of all that is held at once, and of all that is written

    @classmethod
    def for_input(cls, size: int, longest_list: int) -> "Limits":
        """Return the limits for an input of this many characters.

        Real templates do quadratic work: for each message, some go through all the others, and
        some copy all the text so far. Some for images go through a text character by character.
        """
        return cls(
            steps=2_000_000 + 64 * size + 100 * longest_list**2,
            characters=32_000_000 + (100 + 32 * longest_list) * size,
            size=4_000_000 + 32 * size,
        )


LEAST_LIMITS = Limits.for_input(size=0, longest_list=0)
