"""`tokmill count`."""
