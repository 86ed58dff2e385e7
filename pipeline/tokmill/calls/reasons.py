"""A *reason* says why a cost is an estimate. It is text, which is shown to the user.

Where it is known which way the estimate errs, the reason is one of these two kinds of text.
"""


class AtLeast(str):
    """For this reason, the true cost may be higher, but not lower."""

    __slots__ = ()


class AtMost(str):
    """For this reason, the true cost may be lower, but not higher."""

    __slots__ = ()
