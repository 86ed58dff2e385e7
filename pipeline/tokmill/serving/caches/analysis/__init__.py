"""This package replays a stream of requests through a cache, and explains the outcome.

`request_table.py` has the columns that describe a request, and `stream.py` puts all requests in
order. `capacities.py` replays them through a self-hosted cache, and `provider_hits.py` through a
provider's. The other modules say why tokens miss, and what would help. What they find is in the
structs of `figures.py`.
"""
