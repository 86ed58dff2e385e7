"""These tests compare the `vllm` policy with kvcache-simulator's LRU, where their rules overlap.

The simulator counts only the second half of a trace, holds no replies, and lets a prompt's last
block hit. So each prompt here is whole blocks for the simulator, and has one token more for
tokmill. A prompt that does not fit would evict its own last block in the simulator, so every
capacity here holds the longest.
"""

import json

import pyarrow as pa
import pytest
from kvcache_sim.plan import build_execution_plan
from kvcache_sim.policies import simulate_ceiling, simulate_policy
from kvcache_sim.trace import parse_trace_lines

import tokmill
from tests.serving.caches.test_policies import made_up
from tests.tasks.cache.small_logs import column

BLOCK = 2


def prompts_of_whole_blocks(seed):
    prompts = []
    for request in made_up(seed, 300):
        length = len(request.prompt) // BLOCK * BLOCK
        if length:
            prompts.append(request.prompt[:length])
    return prompts


@pytest.mark.parametrize("seed", range(3))
def test_hits_at_each_capacity(tmp_path, seed):
    prompts = prompts_of_whole_blocks(seed)
    trace = tmp_path / "trace.jsonl"
    options = {"prompt_column": "ids", "block_size": BLOCK}
    tokmill.cache(pa.table({"ids": prompts}), trace=trace, **options)
    lines = trace.read_text().splitlines()
    assert [json.loads(line)["input_length"] for line in lines] == list(map(len, prompts))
    plan = build_execution_plan(parse_trace_lines(lines))
    longer_prompts = pa.table({"ids": [[*prompt, 5] for prompt in prompts]})

    def our_hits(capacities):
        result = tokmill.cache(longer_prompts, capacity=capacities, **options)
        return sum(column(result, "cached_tokens")[plan.warmup_requests :])

    longest = max(map(len, prompts)) // BLOCK
    for blocks in (longest, longest + 10, longest + 40):
        assert our_hits([blocks * BLOCK]) == simulate_policy(plan, "lru", blocks).hitTokens > 0
    assert our_hits([]) == simulate_ceiling(plan).hitTokens > 0
