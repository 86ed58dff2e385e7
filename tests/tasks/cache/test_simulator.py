"""The `vllm` policy against kvcache-simulator's LRU, where their rules overlap.

It counts only the second half of a trace, holds no replies, and lets a prompt's last block hit.
So each prompt here is whole blocks for it, and has one token more for tokmill. A prompt that
does not fit evicts its own last block there, so all of these fit.
"""

import json

import pyarrow as pa
import pytest
from kvcache_sim.plan import build_execution_plan
from kvcache_sim.policies import simulate_ceiling, simulate_policy
from kvcache_sim.trace import parse_trace_lines

import tokmill
from tests.serving.caches.test_policies import made_up
from tests.tasks.cache.traffic import column

BLOCK = 2


@pytest.mark.parametrize("seed", range(3))
def test_hits_at_each_capacity(tmp_path, seed):
    prompts = [p[: len(p) // BLOCK * BLOCK] for _, p, _ in made_up(seed, 300) if len(p) >= BLOCK]
    trace, options = tmp_path / "trace.jsonl", {"prompt_column": "ids", "block_size": BLOCK}
    tokmill.cache(pa.table({"ids": prompts}), trace=trace, **options)
    lines = trace.read_text().splitlines()
    assert [json.loads(line)["input_length"] for line in lines] == list(map(len, prompts))
    plan = build_execution_plan(parse_trace_lines(lines))

    longer = pa.table({"ids": [[*prompt, 5] for prompt in prompts]})
    longest = max(map(len, prompts)) // BLOCK
    for blocks in longest, longest + 10, longest + 40, None:
        theirs = simulate_policy(plan, "lru", blocks) if blocks else simulate_ceiling(plan)
        ours = tokmill.cache(longer, capacity=[blocks * BLOCK] if blocks else [], **options)
        assert sum(column(ours, "cached_tokens")[plan.warmup_requests :]) == theirs.hitTokens > 0
