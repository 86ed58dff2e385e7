"""`tokmill drafts`."""
