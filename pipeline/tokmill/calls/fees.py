"""Some tools and services have a fee that a call's usage does not show, and that is not charged."""

from tokmill.calls.reasons import AtLeast


def hidden_fee(what: str) -> AtLeast:
    """Return the reason that makes the cost of such a call an estimate."""
    return AtLeast(f"fee that the usage does not show: {what}")
