"""The reduce stage follows the shards. It finds duplicates across files, and calls `reduce`."""
