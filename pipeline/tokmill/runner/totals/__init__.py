"""From tallies to the figures of a summary."""
