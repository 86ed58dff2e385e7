"""`cache` against the cache code of vLLM and of SGLang, run with no model on recorded traffic.

Each needs its package, which is too large for the `bench` extra.
"""

import importlib.util
from array import array
from collections.abc import Callable, Iterator
from typing import Any
from unittest.mock import Mock

import pyarrow as pa
import pyarrow.parquet as pq

import tokmill
from benchmarks.harness import folder_from, print_table

Requests = list[tuple[list[int], list[int]]]

FILES = ("agent", "rag")
CAPACITIES = (16_384, 32_768, 65_536, 1_048_576)
BLOCK = 16


def run(samples: int) -> None:
    folder = folder_from("TOKMILL_REFERENCE_DATA") / "drafts"
    for policy, engine in ("vllm", of_vllm), ("sglang", of_sglang):
        if not importlib.util.find_spec(policy):
            print(f"\nSkipped the check against {policy}, which is not installed.")
            continue
        rows = [row for name in FILES for row in _rows(policy, engine, name, folder)]
        headers = ["traffic", "capacity", "the engine's hits", "ours", "requests that are equal"]
        print_table(f"Against {policy}", headers, rows)


def _rows(
    policy: str, engine: Callable[[Requests, int], Iterator[int]], name: str, folder: Any
) -> Iterator[list[str]]:
    table = _interleaved(pq.read_table(folder / f"{name}.parquet"))
    requests = list(zip(*(column.to_pylist() for column in table.columns), strict=True))
    columns = {"prompt_column": "prompt_ids", "reply_column": "reply_ids"}
    for capacity in CAPACITIES:
        result = tokmill.cache(table, policy=policy, capacity=capacity, **columns)
        ours, theirs = result.rows["cached_tokens"].to_pylist(), list(engine(requests, capacity))
        equal = sum(one == other for one, other in zip(ours, theirs, strict=True))
        totals = (f"{total:,}" for total in (capacity, sum(theirs), sum(ours)))
        yield [name, *totals, f"{equal} of {len(ours)}"]


def _interleaved(table: pa.Table) -> pa.Table:
    """The files have one conversation after another, which no capacity would tell apart."""
    order = sorted(range(len(table)), key=lambda row: row % (len(table) // 16))
    return table.select(["prompt_ids", "reply_ids"]).take(order)


def of_vllm(requests: Requests, capacity: int) -> Iterator[int]:
    """The pool has two blocks more: vLLM's null block, and a request's unfinished one."""
    import torch
    from vllm import SamplingParams
    from vllm.utils.hashing import sha256
    from vllm.v1 import kv_cache_interface as specs
    from vllm.v1.core.kv_cache_manager import KVCacheManager
    from vllm.v1.core.kv_cache_utils import get_request_block_hasher, init_none_hash
    from vllm.v1.request import Request

    init_none_hash(sha256)
    spec = specs.FullAttentionSpec(
        block_size=BLOCK, num_kv_heads=1, head_size=1, dtype=torch.float16
    )
    config = specs.KVCacheConfig(capacity // BLOCK + 2, [], [specs.KVCacheGroupSpec(["a"], spec)])
    manager = KVCacheManager(config, 1 << 20, scheduler_block_size=BLOCK, hash_block_size=BLOCK)
    hasher = get_request_block_hasher(BLOCK, sha256)
    for number, (prompt, reply) in enumerate(requests):
        request = Request(str(number), prompt, SamplingParams(), None, block_hasher=hasher)
        blocks, hit, *_ = manager.get_computed_blocks(request)
        assert manager.allocate_slots(request, len(prompt) - hit, hit, blocks)
        for token in reply:
            request.num_computed_tokens = request.num_tokens
            request.append_output_token_ids(token)
            assert manager.allocate_slots(request, 1)
        # The pool is then as it is after any other request: its unfinished block is the next out.
        if not request.num_tokens % BLOCK:
            request.num_computed_tokens = request.num_tokens
            assert manager.allocate_slots(request, 1)
        manager.free(request)
        yield hit


def of_sglang(requests: Requests, capacity: int) -> Iterator[int]:
    import torch
    from sglang.srt.mem_cache import base_prefix_cache as params
    from sglang.srt.mem_cache.radix_cache import RadixCache, RadixKey

    cache = RadixCache.create_simulated(mock_allocator=Mock(device="cpu"))

    def locked(ids: list[int]) -> Any:
        match = cache.match_prefix(params.MatchPrefixParams(key=RadixKey(array("q", ids))))
        cache.inc_lock_ref(match.last_device_node)
        return match

    for prompt, reply in requests:
        matches = [locked(prompt)]
        for ids in prompt, prompt + reply:
            matches.append(locked(ids))
            wanted = cache.total_size() + len(ids) - matches[-1].device_prefix_len
            cache.evict(params.EvictParams(num_tokens=max(0, wanted - capacity)))
            cache.insert(params.InsertParams(RadixKey(array("q", ids)), torch.tensor(ids)))
        for match in matches:
            cache.dec_lock_ref(match.last_device_node)
        yield min(matches[0].device_prefix_len, len(prompt) - 1)
