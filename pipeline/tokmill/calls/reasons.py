"""A *reason* says why a cost is an estimate. It is text, which is shown to the user.

Where it is known which way the estimate errs, the reason is one of these two kinds of text.
"""


class AtLeast(str):
    """For this reason, the true cost may be higher, but not lower."""

    __slots__ = ()


class AtMost(str):
    """For this reason, the true cost may be lower, but not higher."""

    __slots__ = ()


class Unfinished(AtLeast):
    """The usage was logged before the reply ended. So the output is no less than its count."""

    __slots__ = ()


class MayRepeat(AtMost):
    """Other calls may have a part of this one's cost, even if the provider has stated that cost."""

    __slots__ = ()


EARLIER_MODEL = "model taken from an earlier call"
# A sum gives this reason. It is dropped where the log's own cost shows how long the writes last.
UNKNOWN_LIFETIME = AtLeast("cache writes of no known lifetime")
