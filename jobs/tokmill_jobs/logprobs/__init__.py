"""This package shows the results of `tokmill logprobs`."""
