"""`tokmill logprobs`."""
