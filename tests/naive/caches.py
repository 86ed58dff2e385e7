"""These twins replay prefix caches one obvious step at a time.

A request is a tuple of its partition, its prompt and its reply.
"""

import collections
import itertools
from typing import NamedTuple


def shared_length(first, second):
    """Return the length of the prefix that two sequences have in common."""
    length = 0
    while length < min(len(first), len(second)) and first[length] == second[length]:
        length += 1
    return length


def earlier_texts(requests, number):
    """Return the prompt and reply of each request before this one in its partition."""
    wanted, _, _ = requests[number]
    return [prompt + reply for partition, prompt, reply in requests[:number] if partition == wanted]


def reusable(requests):
    """Return how much of each prompt an earlier request starts with."""
    lengths = []
    for number, (_, prompt, _) in enumerate(requests):
        shared = [shared_length(prompt, text) for text in earlier_texts(requests, number)]
        lengths.append(max(shared, default=0))
    return lengths


def blocks_of(ids, block_size):
    """Name each whole block by all the ids up to its end."""
    return [tuple(ids[:end]) for end in range(block_size, len(ids) + 1, block_size)]


def vllm(requests, block_size, capacity):
    """Return the tokens that vLLM serves of each prompt."""
    queues = collections.defaultdict(list)  # In each, the next block to be evicted comes last.
    cached = []
    for partition, prompt, reply in requests:
        queue = queues[partition]
        hits = 0
        for block in blocks_of(prompt[:-1], block_size):
            if block not in queue:
                break
            queue.remove(block)
            hits += 1
        queue = blocks_of(prompt + reply, block_size) + queue
        queues[partition] = queue[: capacity // block_size]
        cached.append(hits * block_size)
    return cached


class RadixTree:
    """A node is a list of blocks. Both dicts know a node by its first block."""

    def __init__(self):
        self.nodes = {}
        self.last_used = {}
        self.clock = itertools.count()

    def match(self, blocks):
        """Return how many of the blocks are cached, and split the node in which they end."""
        matched = 0
        while matched < len(blocks) and blocks[matched] in self.nodes:
            node = self.nodes[blocks[matched]]
            same = shared_length(node, blocks[matched:])
            rest = node[same:]
            if rest:
                self.nodes[node[0]] = node[:same]
                self.nodes[rest[0]] = rest
                self.last_used[rest[0]] = next(self.clock)
            matched += same
        return matched

    def touch(self, blocks):
        now = next(self.clock)
        for block in blocks:
            self.last_used[block] = now

    def is_leaf(self, first_block):
        ids = self.nodes[first_block][-1]
        return not any(other != ids and other[: len(ids)] == ids for other in self.nodes)

    def insert(self, blocks, room):
        new = blocks[self.match(blocks) :]
        while sum(map(len, self.nodes.values())) + len(new) > room:
            leaves = [first for first in self.nodes if first not in blocks and self.is_leaf(first)]
            del self.nodes[min(leaves, key=self.last_used.get)]
        if new:
            self.nodes[new[0]] = new


def sglang(requests, block_size, capacity):
    """Return the tokens that SGLang serves of each prompt."""
    trees = collections.defaultdict(RadixTree)
    room = capacity // block_size
    cached = []
    for partition, prompt, reply in requests:
        tree = trees[partition]
        prompt_blocks = blocks_of(prompt, block_size)
        most_hits = len(prompt[:-1]) // block_size
        cached.append(min(tree.match(prompt_blocks), most_hits) * block_size)
        for blocks in (prompt_blocks, blocks_of(prompt + reply, block_size)):
            tree.match(blocks)
            tree.touch(blocks)
            if len(blocks) > room:
                break
            tree.insert(blocks, room)
    return cached


def live_prefixes(requests, times, lives):
    """Return how much of each prompt an earlier prompt that has not expired starts with."""
    lengths = []
    for number, (partition, prompt, _) in enumerate(requests):
        longest = 0
        for earlier, (earlier_partition, earlier_prompt, _) in enumerate(requests[:number]):
            is_alive = times[number] < times[earlier] + lives[earlier]
            if earlier_partition == partition and is_alive:
                longest = max(longest, shared_length(prompt, earlier_prompt))
        lengths.append(longest)
    return lengths


class Breakpoint(NamedTuple):
    depth: int
    reach: int
    life: int


class Entry(NamedTuple):
    life: int
    last_used: int


def at_breakpoints(requests, breakpoints, times, shortest, usual_life):
    """Return the tokens that each request reads, writes, and writes for longer than usual.

    Each id is a block of its own.
    """
    entries = {}  # by partition and prefix
    served = []
    for (partition, prompt, _), points, now in zip(requests, breakpoints, times, strict=True):
        entries = {key: old for key, old in entries.items() if now < old.last_used + old.life}
        keys = [(partition, *prompt[:depth]) for depth in range(len(prompt) + 1)]

        read = 0
        for point in points:
            for depth in range(max(1, point.depth - point.reach), point.depth + 1):
                if keys[depth] in entries:
                    read = max(read, depth)
        if read:
            entries[keys[read]] = entries[keys[read]]._replace(last_used=now)

        written = 0
        written_long = 0
        for point in points:
            if not point.life or point.depth < shortest:
                continue
            key = keys[point.depth]
            life = entries[key].life if key in entries else point.life
            entries[key] = Entry(life, now)
            written = max(written, point.depth - read)
            if point.life > usual_life:
                written_long = max(written_long, point.depth - read)
        served.append((read, written, written_long))
    return served


def as_text(ids):
    """Turn ids into a string, in which `in` can search for a run."""
    return "".join(map(chr, ids))


def runs_in(rest, earlier, shortest_run):
    """Yield the start and end of each stretch of `rest` that one of the earlier texts has."""

    def is_repeat(start, end):
        return end <= len(rest) and any(rest[start:end] in text for text in earlier)

    start = 0
    while start < len(rest):
        end = start + shortest_run
        if not is_repeat(start, end):
            start += 1
            continue
        while is_repeat(start, end + 1):
            end += 1
        yield start, end
        start = end


def lost(requests, shortest_run, least_lost):
    """Return each request's loss. This finds every run, where the kernel searches an index."""
    losses = []
    for number, fork in enumerate(reusable(requests)):
        _, prompt, _ = requests[number]
        earlier = [as_text(ids) for ids in earlier_texts(requests, number)]
        repeated = 0
        best_lead = 0
        loss = 0
        for start, end in runs_in(as_text(prompt[fork:]), earlier, shortest_run):
            repeated += end - start
            new = end - repeated
            if repeated - new > best_lead:
                best_lead = repeated - new
                loss = repeated
        losses.append(loss if loss >= least_lost else 0)
    return losses
