"""Every drafter as a server runs it: it sees only the history, and searches it at each step."""

import collections
import fractions
import itertools
import math

import numpy as np


def agreement(text, end, history, cap):
    """How many tokens agree going backwards from text[end - 1] and history[-1], up to cap."""
    length = 0
    while length < min(cap, end, len(history)) and text[end - 1 - length] == history[-1 - length]:
        length += 1
    return length


def best_end(text, ends, history, shortest, longest):
    """Of the ends with the longest match, the one that is listed first."""
    end = max(ends, key=lambda end: agreement(text, end, history, longest), default=None)
    return end if end and agreement(text, end, history, longest) >= shortest else None


class Drafter:
    """A twin has its drafter's `name`, and the `sweep` of keys on which the two are compared."""

    drafts_first_token = False

    def __init__(self, **options):
        self.options = options

    def start(self, prompt, last_user_message):
        pass

    def verified(self, drafted, accepted):
        pass

    def emitted(self, token):
        pass

    def stepped(self, history):
        pass

    def finished(self, prompt, reply):
        pass


class InputLookup(Drafter):
    name = "input-lookup"
    sweep = "min=1|3,max=0|4,min_draft=1|3,k=2|5,scope=prompt|last-user"
    drafts_first_token = True

    def start(self, prompt, last_user_message):
        self.input = prompt if self.options["scope"] == "prompt" else last_user_message
        self.cursor = None

    def draft(self, history):
        shortest, min_draft = self.options["min"], self.options["min_draft"]
        longest, k = max(self.options["max"], shortest), max(self.options["k"], shortest)
        if self.cursor is not None and self.cursor < len(self.input):
            return self.input[self.cursor : self.cursor + k]
        ends = range(1, len(self.input) - min_draft + 2)
        end = best_end(self.input, ends, history, shortest, longest)
        if end is None or len(self.input[end : end + k]) < min_draft:
            return []
        self.cursor = end
        return self.input[end : end + k]

    def emitted(self, token):
        is_next = self.cursor is not None and self.input[self.cursor : self.cursor + 1] == [token]
        self.cursor = self.cursor + 1 if is_next else None


class VllmNgram(Drafter):
    name = "vllm-ngram"
    sweep = "min=1|2|4,max=2|6,k=1|4"

    def copied(self, history, ends):
        end = best_end(history, ends, history, self.options.get("min", 1), self.options["max"])
        return history[end : end + self.options["k"]] if end else []

    def draft(self, history):
        return self.copied(history, range(1, len(history)))


class VllmNgramGpu(VllmNgram):
    name = "vllm-ngram-gpu"
    sweep = "min=1|3,max=1|3|7,k=1|4"

    def draft(self, history):
        copied = self.copied(history, range(len(history) - 1, 0, -1))
        return copied + history[-1:] * (self.options["k"] - len(copied))


class HfLookup(VllmNgram):
    name = "hf-lookup"
    sweep = "max=1|3,k=2|9,eos=0|99"
    drafts_first_token = True

    def draft(self, history):
        copied, eos = super().draft(history), self.options.get("eos")
        return copied[: copied.index(eos)] if eos in copied else copied


class LlamacppSimple(Drafter):
    name = "llamacpp-simple"
    sweep = "n=1|2|4,m=1|3|6"

    def draft(self, history):
        n, m, before_last = self.options["n"], self.options["m"], history[:-1]
        if len(before_last) > n + m + 1:
            for start in range(len(before_last) - n - 1, 0, -1):
                if history[start : start + n] == history[-n:]:
                    copied = before_last[start + n : start + n + m]
                    return copied if len(copied) >= n else []
        return []


class LlamacppMod(Drafter):
    name = "llamacpp-mod"
    sweep = "n=1|3,min=0|3,max=3|9,reset_after=2|5,reset_below=0.5"
    slots = 4 * 2**20

    def __init__(self, **options):
        super().__init__(**options)
        self.n, self.table, self.poor_drafts = options["n"], {}, 0

    def slot(self, ngram):
        hashed = 0
        for token in ngram:
            hashed = (hashed * 6364136223846793005 + token) % 2**64
        return hashed % self.slots

    def add(self, tokens, starts):
        for start in starts:
            self.table[self.slot(tokens[start : start + self.n])] = tokens[start + self.n]

    def start(self, prompt, last_user_message):
        self.add(prompt, range(len(prompt) - self.n))
        self.mark = max(0, len(prompt) - self.n)
        if len(self.table) > 0.25 * self.slots:
            self.table = {}

    def draft(self, history):
        before_last = len(history) - 1
        if before_last < self.n:
            return []
        if self.mark + 32 < before_last:
            self.add(history, range(self.mark, before_last - self.n))
            self.mark = before_last - self.n
        draft = []
        while len(draft) < self.options["max"]:
            slot = self.slot((history + draft)[-self.n :])
            if slot not in self.table:
                return draft if len(draft) >= self.options["min"] else []
            draft.append(self.table[slot])
        return draft

    def verified(self, drafted, accepted):
        self.poor_drafts = (
            self.poor_drafts + 1 if accepted / drafted < self.options["reset_below"] else 0
        )
        if self.poor_drafts == self.options["reset_after"]:
            self.table, self.mark, self.poor_drafts = {}, 0, 0


class Substrings:
    """Counts by substring, and each one's next tokens in order."""

    def __init__(self, depth):
        self.depth, self.texts = depth, []
        self.counts, self.children = collections.Counter(), collections.defaultdict(list)

    def append(self, token):
        text = self.texts[-1]
        for length in range(min(self.depth, len(text) + 1)):
            parent = tuple(text[len(text) - length :])
            siblings = self.children[parent]
            self.counts[*parent, token] += 1
            if token not in siblings:
                siblings.append(token)
            elif place := siblings.index(token):
                counts = [self.counts[*parent, sibling] for sibling in siblings]
                if counts[place] >= counts[place - 1]:
                    siblings.insert(counts.index(counts[place - 1]), siblings.pop(place))
        text.append(token)

    def forget_oldest(self):
        text = self.texts.pop(0)
        for start in range(len(text)):
            for end in range(start, min(start + self.depth, len(text))):
                parent, token = tuple(text[start:end]), text[end]
                siblings = self.children[parent]
                siblings.remove(token)
                self.counts[*parent, token] -= 1
                if count := self.counts[*parent, token]:
                    siblings.insert(sum(self.counts[*parent, s] > count for s in siblings), token)

    def best_path(self, context, options):
        best = 0, []
        for length in range(1, len(context)):
            node = tuple(context[-length:])
            if not self.counts[node]:
                break
            budget = min(options["k"], math.floor(length * options["factor"] + 1e-6))
            probability, score, path = np.float32(1), np.float32(0), []
            while len(path) < budget and self.children[node]:
                child = (*node, self.children[node][0])
                probability *= np.float32(self.counts[child]) / np.float32(self.counts[node])
                if probability < np.float32(options["min_prob"]):
                    break
                node, score, path = child, score + probability, [*path, child[-1]]
            if score >= best[0]:
                best = score, path
        return best


class Suffix(Drafter):
    name = "suffix"
    sweep = "depth=1|3|7,k=2|9,factor=0.7|3,min_prob=0|0.3,history=0|1|2|50"

    def __init__(self, **options):
        super().__init__(**options)
        self.replies = Substrings(options["depth"])

    def start(self, prompt, last_user_message):
        self.own = Substrings(self.options["depth"])
        self.own.texts.append([])
        for token in prompt:
            self.own.append(token)
        if self.options["history"]:
            self.replies.texts.append([])
            if len(self.replies.texts) > self.options["history"]:
                self.replies.forget_oldest()

    def emitted(self, token):
        self.own.append(token)
        if self.options["history"]:
            self.replies.append(token)

    def draft(self, history):
        context = history[-self.options["depth"] :]
        own, other = (trie.best_path(context, self.options) for trie in (self.own, self.replies))
        return other[1] if other[0] > own[0] else own[1]


class VllmSuffix(Drafter):
    name = "vllm-suffix"
    sweep = "depth=3|9,k=1|5,corpus=0|30|999"

    def __init__(self, depth, k, corpus):
        self.depth, self.k, self.ring = depth, k, [None] * corpus
        self.buckets = 2 ** math.ceil(math.log2(max(16, corpus // 4)))
        self.head, self.documents, self.slots = 0, 0, {}

    def bucket(self, key):
        hashed = 0
        for token in reversed(key):
            hashed = (hashed ^ token) * 0x9E3779B97F4A7C15 % 2**64
        return len(key), (hashed ^ hashed >> 29) % self.buckets

    def finished(self, prompt, reply):
        if not self.ring:
            return
        text = [*prompt[-3:], *reply, None][-len(self.ring) :]
        self.head = self.head if self.head + len(text) <= len(self.ring) else 0
        self.ring[self.head : self.head + len(text)] = text
        for size in (2, 4):
            for at in range(size, len(text) - 1):
                slot = self.bucket(text[at - size : at]), self.documents % 8
                self.slots[slot] = self.documents, self.head + at
        self.head, self.documents = self.head + len(text), self.documents + 1

    def vote(self, voters):
        path, votes, count = [], 0, len(voters)
        while len(path) < self.k:
            parties = collections.defaultdict(list)
            for voter in voters:
                parties[self.ring[min(voter[1] + len(path), len(self.ring) - 1)]].append(voter)
            parties.pop(None, None)
            if not parties:
                break
            token, voters = max(parties.items(), key=lambda p: (len(p[1]), max(p[1])))
            path, votes = [*path, token], votes + len(voters)
        return fractions.Fraction(votes, count), path

    def draft(self, history):
        end = best_end(history, range(len(history) - 1, 0, -1), history, 1, self.depth)
        own = agreement(history, end, history, self.depth) if end else 0
        draft, lengths = history[end : end + self.k] if end else [], {}
        for size, slot in itertools.product((4, 2), range(8)):
            if entry := self.slots.get((self.bucket(history[-size:]), slot)):
                length = agreement(self.ring, entry[1], history, self.depth)
                is_new = all(entry[1] != other[1] for other in lengths)
                if length >= size and self.ring[entry[1]] is not None and is_new:
                    lengths[entry] = length
        results = []
        for least in set(lengths.values()):
            score, path = self.vote([entry for entry in lengths if lengths[entry] >= least])
            results.append((score, least, path))
        if results and max(results)[1] > own:
            draft = max(results)[2]
        return draft + history[-1:] * (self.k - len(draft))


class LlamacppMapK(Drafter):
    name = "llamacpp-map-k"
    sweep = "n=1|3,m=1|4,shrinks=0|1"
    slots = 2**18

    def start(self, prompt, last_user_message):
        self.prompt_size, self.table, self.indexed, self.keys = len(prompt), {}, 0, {}

    def slot(self, ngram):
        hashed = 0
        for token in ngram:
            hashed = (hashed * 2654435761 + token) % 2**32
        return hashed % self.slots

    def draft(self, history):
        n, m, before_last = self.options["n"], self.options["m"], len(history) - 1
        if before_last < 2 * n + m:
            return []
        due = [
            *range(self.prompt_size - n - m - 1, self.indexed, -1),
            *range(before_last - n - m - 1, max(self.prompt_size, self.indexed), -1),
        ]
        starts = [self.table.get(self.slot(history[-n:])), *due]
        match = next((at for at in starts if at and history[at : at + n] == history[-n:]), None)
        for at in due:
            self.table.setdefault(self.slot(history[at : at + n]), at)
        self.indexed = before_last - n - m - 1
        if not match:
            return []
        key = self.keys.setdefault(tuple(history[-n:]), {"hits": 0, "from": 0, "values": {}})
        self.value = self.chosen(key, history, match)
        return history[match + n :][: self.value.setdefault("accepted", m)] if self.value else []

    def chosen(self, key, history, match):
        return key

    def verified(self, drafted, accepted):
        if self.options["shrinks"]:
            self.value["accepted"] = accepted


class LlamacppMapK4v(LlamacppMapK):
    name = "llamacpp-map-k4v"
    sweep = "n=1|2,m=1|3,min_hits=1|2"

    def chosen(self, key, history, match):
        n, m, values = self.options["n"], self.options["m"], key["values"]
        key["hits"] += 1
        if key["hits"] < self.options["min_hits"]:
            return None
        for at in range(key["from"], match + 1):
            value = tuple(history[at + n : at + n + m])
            if history[at : at + n] == history[-n:] and (value in values or len(values) < 4):
                values.setdefault(value, {"count": 0})["count"] += 1
        key["from"] = match
        best = max(values.values(), key=lambda value: value["count"])
        others = sum(value["count"] for value in values.values()) - best["count"]
        return best if best["count"] >= 2 * others else None


class LlamacppCache(Drafter):
    name = "llamacpp-cache"
    sweep = "k=2|8"

    def __init__(self, k):
        self.k, self.counts = k, collections.defaultdict(collections.Counter)

    def start(self, prompt, last_user_message):
        self.counted = 0

    def likeliest(self, text):
        for size, least, percent in ((4, 1, 50), (3, 1, 50), (2, 2, 50), (1, 2, 66)):
            seen = self.counts[tuple(text[-size:])] if len(text) >= size else {}
            token = min(seen, key=lambda token: (-seen[token], token), default=None)
            if sum(seen.values()) >= least and 100 * seen[token] >= percent * sum(seen.values()):
                return token
        return None

    def draft(self, history):
        for at in range(self.counted, len(history)):
            for size in range(1, min(4, at) + 1):
                self.counts[tuple(history[at - size : at])][history[at]] += 1
        self.counted, draft = len(history), []
        while len(history) > 1 and len(draft) < self.k:
            if (token := self.likeliest(history + draft)) is None:
                break
            draft.append(token)
        return draft


class SglangNgram(Drafter):
    """Its draft is a tree, given as the path to each slot. It never forgets."""

    name = "sglang-ngram"
    sweep = "k=2|9,depth=3|6,max_breadth=1|4,match=bfs|prob"

    def __init__(self, **options):
        super().__init__(**options)
        self.depth, self.by_count = options["depth"], Substrings(options["depth"])
        self.by_recency = collections.defaultdict(list)

    def insert(self, text):
        self.by_count.texts.append([])
        for start, token in enumerate(text):
            self.by_count.append(token)
            for end in range(start, min(start + self.depth, len(text))):
                siblings = self.by_recency[tuple(text[start:end])]
                siblings[:] = [text[end], *(other for other in siblings if other != text[end])]

    def start(self, prompt, last_user_message):
        self.insert(prompt[-1024:])

    def stepped(self, history):
        self.insert(history[-self.depth :])

    def breadth_first(self, anchor):
        least, most = self.options["min_breadth"], self.options["max_breadth"]
        loss = (most - least) / (self.depth - 1)
        queue = [((), (self.depth - 1 - len(anchor)) * loss + least)]
        for path, breadth in queue:
            for token in self.by_recency[anchor + path][: max(1, int(breadth))]:
                queue.append(((*path, token), breadth - loss))
                yield queue[-1][0]

    def best_first(self, anchor):
        waiting, path, probability = {}, (), 1.0
        while True:
            tokens = self.by_count.children[anchor + path][: self.options["max_breadth"]]
            counts = {(*path, t): self.by_count.counts[*anchor, *path, t] for t in tokens}
            waiting |= {
                p: count / sum(counts.values()) * probability for p, count in counts.items()
            }
            if not waiting:
                return
            path = max(waiting, key=waiting.get)
            probability = waiting.pop(path)
            yield path

    def draft(self, history):
        paths_from = self.best_first if self.options["match"] == "prob" else self.breadth_first
        tree, k = [], self.options["k"]
        for length in range(min(self.depth, len(history)), 0, -1):
            for path in paths_from(tuple(history[-length:])):
                if len(tree) == k:
                    break
                tree += [path] * (path not in tree)
        return tree + [(0,)] * (k - len(tree))


class DraftModel(Drafter):
    """The model guesses what `guess` says at each place of the reply."""

    name = "draft-model"
    sweep = "k=1|6"

    @staticmethod
    def guess(reply):
        return [token ^ (place % 5 == 3 or token % 7 == 2) for place, token in enumerate(reply)]

    def start(self, prompt, last_user_message):
        self.prompt_size = len(prompt)

    def draft(self, history):
        draft_ids = self.guess(self.reply)[len(history) - self.prompt_size :]
        return (draft_ids + [None] * self.options["k"])[: self.options["k"]]


DRAFTERS = {twin.name: twin for twin in list(globals().values()) if hasattr(twin, "sweep")}


def steps_of(drafters, prompt, reply, last_user_message=(), max_tokens=10**9):
    """For each step, how many tokens were drafted and how many accepted. A list is a chain."""
    chain, reply = drafters if isinstance(drafters, list) else [drafters], reply[:max_tokens]
    for drafter in chain:
        drafter.start(prompt, list(last_user_message))
        drafter.reply = reply
    done, steps = 0, []
    while done < len(reply):
        longest = 10**9 if isinstance(chain[0], SglangNgram) else max_tokens - done - 1
        due = (one for one in chain if longest and (done or one.drafts_first_token))
        drafts = ((one, one.draft(prompt + reply[:done])) for one in due)
        drafter, draft = next((pair for pair in drafts if pair[1]), (None, []))
        paths = draft
        if not isinstance(drafter, SglangNgram):
            paths = [tuple(draft[: size + 1]) for size in range(len(draft))][:longest]
        accepted = max((len(p) for p in paths if p == tuple(reply[done:][: len(p)])), default=0)
        if draft:
            drafter.verified(len(draft), accepted)
        for one in chain:
            for token in reply[done : done + accepted + 1]:
                one.emitted(token)
            one.stepped(prompt + reply[: done + accepted + 1])
        done += accepted + 1
        steps.append((len(paths), accepted))
    for drafter in chain:
        drafter.finished(prompt, reply)
    return steps


def fewest_steps(prompt, reply, k):
    """The ceiling, by trying every draft at every position."""
    from_here = collections.defaultdict(int)
    for done in reversed(range(len(reply))):
        history = prompt + reply[:done]
        spans = [history[at : at + size] for at in range(len(history)) for size in range(k + 1)]
        sizes = [len(span) for span in [[], *spans] if span == reply[done : done + len(span)]]
        from_here[done] = 1 + min(from_here[done + size + 1] for size in sizes)
    return from_here[0]
