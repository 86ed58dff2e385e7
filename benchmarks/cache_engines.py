"""This suite compares the hits of `cache` with those of vLLM's and SGLang's own cache code.

That code is run on recorded traffic, with no model. Each engine needs its package, which is too
large for the `bench` extra.
"""

import importlib.util
from array import array
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest.mock import Mock

import pyarrow as pa
import pyarrow.parquet as pq

import tokmill
from benchmarks.harness import print_table, reference_data

Requests = list[tuple[list[int], list[int]]]  # the ids of each prompt and its reply
# An engine takes the requests and a capacity, and yields each request's cached tokens.
Engine = Callable[[Requests, int], Iterator[int]]

FILES = ("agent", "rag")
CAPACITIES = (16_384, 32_768, 65_536, 1_048_576)
BLOCK_SIZE = 16
_INTERLEAVED_PARTS = 16
_MAX_MODEL_LENGTH = 1 << 20


def run(samples: int) -> None:
    folder = reference_data() / "drafts"
    engines = {"vllm": hits_in_vllm, "sglang": hits_in_sglang}
    for policy, engine in engines.items():
        if not importlib.util.find_spec(policy):  # each policy has the name of its package
            print(f"\nSkipped the check against {policy}, which is not installed.")
            continue
        rows: list[list[str]] = []
        for name in FILES:
            rows.extend(_compare(policy, engine, folder / f"{name}.parquet"))
        headers = ["traffic", "capacity", "the engine's hits", "ours", "requests that are equal"]
        print_table(f"Against {policy}", headers, rows)


def _compare(policy: str, engine: Engine, path: Path) -> Iterator[list[str]]:
    """Yield a row of the table for each capacity."""
    table = _interleaved(pq.read_table(path, columns=["prompt_ids", "reply_ids"]))
    requests = [(row["prompt_ids"], row["reply_ids"]) for row in table.to_pylist()]
    columns = {"prompt_column": "prompt_ids", "reply_column": "reply_ids"}
    for capacity in CAPACITIES:
        result = tokmill.cache(table, policy=policy, capacity=capacity, **columns)
        ours = result.rows["cached_tokens"].to_pylist()
        theirs = list(engine(requests, capacity))
        equal = [our for our, their in zip(ours, theirs, strict=True) if our == their]
        totals = [f"{sum(theirs):,}", f"{sum(ours):,}"]
        yield [path.stem, f"{capacity:,}", *totals, f"{len(equal)} of {len(ours)}"]


def _interleaved(table: pa.Table) -> pa.Table:
    """Cut the rows into equal parts, and take from those by turns.

    The files have one conversation after another, and on those all capacities would do the same.
    """
    rows_per_part = len(table) // _INTERLEAVED_PARTS
    return table.take(sorted(range(len(table)), key=lambda row: row % rows_per_part))


def hits_in_vllm(requests: Requests, capacity: int) -> Iterator[int]:
    import torch
    from vllm import SamplingParams
    from vllm.utils.hashing import sha256
    from vllm.v1 import kv_cache_interface as specs
    from vllm.v1.core.kv_cache_manager import KVCacheManager
    from vllm.v1.core.kv_cache_utils import get_request_block_hasher, init_none_hash
    from vllm.v1.request import Request

    init_none_hash(sha256)
    spec = specs.FullAttentionSpec(
        block_size=BLOCK_SIZE, num_kv_heads=1, head_size=1, dtype=torch.float16
    )
    # The pool needs two blocks more: vLLM's null block, and a request's unfinished one.
    pool_blocks = capacity // BLOCK_SIZE + 2
    config = specs.KVCacheConfig(pool_blocks, [], [specs.KVCacheGroupSpec(["a"], spec)])
    manager = KVCacheManager(
        config, _MAX_MODEL_LENGTH, scheduler_block_size=BLOCK_SIZE, hash_block_size=BLOCK_SIZE
    )
    hasher = get_request_block_hasher(BLOCK_SIZE, sha256)
    for number, (prompt, reply) in enumerate(requests):
        request = Request(str(number), prompt, SamplingParams(), None, block_hasher=hasher)
        cached_blocks, cached_tokens, *_ = manager.get_computed_blocks(request)
        new_tokens = len(prompt) - cached_tokens
        assert manager.allocate_slots(request, new_tokens, cached_tokens, cached_blocks)
        for token in reply:
            request.num_computed_tokens = request.num_tokens
            request.append_output_token_ids(token)
            assert manager.allocate_slots(request, 1)
        # A request that ends on a block's boundary is given an unfinished block too. So the pool
        # is left as any other request leaves it, with that block as the next to be evicted.
        if request.num_tokens % BLOCK_SIZE == 0:
            request.num_computed_tokens = request.num_tokens
            assert manager.allocate_slots(request, 1)
        manager.free(request)
        yield cached_tokens


def hits_in_sglang(requests: Requests, capacity: int) -> Iterator[int]:
    import torch
    from sglang.srt.mem_cache import base_prefix_cache as params
    from sglang.srt.mem_cache.radix_cache import RadixCache, RadixKey

    cache = RadixCache.create_simulated(mock_allocator=Mock(device="cpu"))

    def match_and_lock(ids: list[int]) -> Any:
        """Find the cached prefix of the ids, and keep it from being evicted."""
        match = cache.match_prefix(params.MatchPrefixParams(key=RadixKey(array("q", ids))))
        cache.inc_lock_ref(match.last_device_node)
        return match

    for prompt, reply in requests:
        hit = match_and_lock(prompt)
        locked_matches = [hit]
        for ids in (prompt, prompt + reply):
            match = match_and_lock(ids)
            locked_matches.append(match)
            size_after_insert = cache.total_size() + len(ids) - match.device_prefix_len
            cache.evict(params.EvictParams(num_tokens=max(0, size_after_insert - capacity)))
            cache.insert(params.InsertParams(RadixKey(array("q", ids)), torch.tensor(ids)))
        for match in locked_matches:
            cache.dec_lock_ref(match.last_device_node)
        # A prompt's last token is always computed, since the reply starts from its logits.
        yield min(hit.device_prefix_len, len(prompt) - 1)
