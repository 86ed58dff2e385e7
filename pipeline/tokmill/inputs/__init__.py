"""This package finds a job's inputs and reads them as batches of rows.

It knows nothing of tokens. An input passes through it in this order:

1. `finding/` turns what the user named into `InputFile`s, each with its `Format`.
2. The format lays a file out as shards, and `choosing/` leaves out what need not be read.
3. `reading.py` opens a shard, and the format cuts it into blocks with the help of `cutting/`.
4. A block is decoded into a `Batch`, whose columns are `cells/`.
"""
