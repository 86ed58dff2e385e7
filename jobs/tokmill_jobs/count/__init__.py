"""This package shows the summary of `tokmill count`."""
