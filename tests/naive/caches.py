"""Prefix caches, one obvious step at a time. A request is `(partition, prompt, reply)`."""

import collections
import itertools


def shared(one, other):
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(one, other)))  # noqa: B905


def reusable(requests):
    return [
        max([0, *(shared(prompt, p + r) for part, p, r in requests[:n] if part == partition)])
        for n, (partition, prompt, _) in enumerate(requests)
    ]


def blocks_of(ids, size):
    """Each whole block is named by all that comes up to its end."""
    return [tuple(ids[:end]) for end in range(size, len(ids) + 1, size)]


def vllm(requests, size, capacity):
    queues, cached = collections.defaultdict(list), []
    for partition, prompt, reply in requests:
        queue = queues[partition]  # the next to be evicted comes last
        hits = list(itertools.takewhile(queue.__contains__, blocks_of(prompt[:-1], size)))
        for block in hits:
            queue.remove(block)
        queue[:0] = blocks_of(prompt + reply, size)
        del queue[capacity // size :]
        cached.append(len(hits) * size)
    return cached


class RadixTree:
    """A node is a list of blocks, and `used` has the time of each by its first block."""

    def __init__(self):
        self.nodes, self.used, self.clock = {}, {}, itertools.count()

    def match(self, blocks):
        matched = 0
        while matched < len(blocks) and (node := self.nodes.get(blocks[matched])):
            same = shared(node, blocks[matched:])
            if rest := node[same:]:
                self.nodes[node[0]], self.nodes[rest[0]] = node[:same], rest
                self.used[rest[0]] = next(self.clock)
            matched += same
        return matched

    def insert(self, blocks, room):
        new = blocks[self.match(blocks) :]
        while sum(map(len, self.nodes.values())) + len(new) > room:
            leaves = [
                first
                for first, node in self.nodes.items()
                if first not in blocks
                and not any(o != node[-1] and o[: len(node[-1])] == node[-1] for o in self.nodes)
            ]
            del self.nodes[min(leaves, key=self.used.get)]
        if new:
            self.nodes[new[0]] = new


def sglang(requests, size, capacity):
    trees, cached = collections.defaultdict(RadixTree), []
    for partition, prompt, reply in requests:
        tree, room = trees[partition], capacity // size
        asked, whole = blocks_of(prompt, size), blocks_of(prompt + reply, size)
        cached.append(min(tree.match(asked), max(len(prompt) - 1, 0) // size) * size)
        for blocks in (asked, whole):
            tree.match(blocks)
            tree.used |= dict.fromkeys(blocks, next(tree.clock))
            if len(blocks) > room:
                break
            tree.insert(blocks, room)
    return cached


def live_prefixes(requests, times, lives):
    return [
        max(
            [0]
            + [
                shared(prompt, requests[m][1])
                for m in range(n)
                if requests[m][0] == partition and times[n] < times[m] + lives[m]
            ]
        )
        for n, (partition, prompt, _) in enumerate(requests)
    ]


def at_breakpoints(requests, points, times, shortest, usual_life):
    """Each id is a block, and a breakpoint is `(depth, reach, life)`."""
    entries, served = {}, []  # an entry is its life, and when it was last used
    for (partition, prompt, _), own, now in zip(requests, points, times, strict=True):
        entries = {key: (life, used) for key, (life, used) in entries.items() if now < used + life}
        seen = [d for depth, reach, _ in own for d in range(max(1, depth - reach), depth + 1)]
        read = max([0, *(d for d in seen if (partition, *prompt[:d]) in entries)])
        writes = [(depth, life) for depth, _, life in own if life and depth >= shortest]
        for depth, life in [(read, 0)] * bool(read) + writes:
            key = (partition, *prompt[:depth])
            entries[key] = entries.get(key, (life,))[0], now
        longest = max([read, *(depth for depth, _ in writes)])
        long_lived = max([read, *(depth for depth, life in writes if life > usual_life)])
        served.append((read, longest - read, long_lived - read))
    return served


def lost(requests, shortest_run, least):
    """With every run that there is, where the kernel searches an index."""
    losses = []
    for n, (depth, (partition, prompt, _)) in enumerate(zip(reusable(requests), requests)):  # noqa: B905
        earlier = ["".join(map(chr, p + r)) for part, p, r in requests[:n] if part == partition]
        rest, at, covered, best = "".join(map(chr, prompt[depth:])), 0, 0, (0, 0)
        while at < len(rest):
            end = at + shortest_run
            if end > len(rest) or not any(rest[at:end] in text for text in earlier):
                at += 1
                continue
            while end < len(rest) and any(rest[at : end + 1] in text for text in earlier):
                end += 1
            covered, at = covered + end - at, end
            if 2 * covered - end > best[0]:
                best = 2 * covered - end, covered
        losses.append(best[1] if best[1] >= least else 0)
    return losses
