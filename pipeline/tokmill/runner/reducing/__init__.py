"""The stage after the shards, which sees across files: repeats, and `Job.reduce`."""
