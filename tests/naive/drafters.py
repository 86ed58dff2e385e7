"""These twins run each drafter as a server does: it sees only the history, and searches it anew."""

import collections
import dataclasses
import fractions
import itertools
import math
from typing import NamedTuple

import numpy as np

NO_LIMIT = 10**9


def match_length(text, end, history, cap):
    """Count the tokens before `text[end]` that equal those at the history's end, up to `cap`."""
    length = 0
    while length < min(cap, end, len(history)) and text[end - 1 - length] == history[-1 - length]:
        length += 1
    return length


def best_end(text, ends, history, shortest, longest):
    """Return the first of `ends` that has the longest match, or None if that is too short."""
    end = max(ends, key=lambda end: match_length(text, end, history, longest), default=None)
    if end is None or match_length(text, end, history, longest) < shortest:
        return None
    return end


def earliest_first(history):
    return range(1, len(history))


def latest_first(history):
    return range(len(history) - 1, 0, -1)


def filled(draft, history, size):
    """Fill a draft up to that size with the history's last token."""
    return draft + history[-1:] * (size - len(draft))


class Drafter:
    """A twin has its drafter's `name`, and the `sweep` of keys on which the two are compared.

    `steps_of` calls its methods in the order in which they stand here.
    """

    drafts_first_token = False
    drafts_tree = False  # If so, its draft lists the path to each node of a tree.
    reply = None  # Only the draft model, which stands in for a real one, may look at this.

    def __init__(self, **options):
        self.options = options

    def start(self, prompt, last_user_message):
        """Begin a request."""

    def draft(self, history):
        raise NotImplementedError

    def verified(self, drafted, accepted):
        """Learn how many tokens of its own draft were accepted."""

    def emitted(self, token):
        """Learn of each token of the reply."""

    def stepped(self, history):
        """Learn that a step has ended."""

    def finished(self, prompt, reply):
        """End a request."""


class InputLookup(Drafter):
    name = "input-lookup"
    sweep = "min=1|3,max=0|4,min_draft=1|3,k=2|5,scope=prompt|last-user"
    drafts_first_token = True

    def start(self, prompt, last_user_message):
        self.input = prompt if self.options["scope"] == "prompt" else last_user_message
        self.cursor = None

    def is_following(self):
        return self.cursor is not None and self.cursor < len(self.input)

    def draft(self, history):
        shortest = self.options["min"]
        longest = max(self.options["max"], shortest)
        min_draft = self.options["min_draft"]
        k = max(self.options["k"], shortest)
        if self.is_following():
            return self.input[self.cursor : self.cursor + k]
        ends = range(1, len(self.input) - min_draft + 2)
        end = best_end(self.input, ends, history, shortest, longest)
        if end is None or len(self.input[end : end + k]) < min_draft:
            return []
        self.cursor = end
        return self.input[end : end + k]

    def emitted(self, token):
        if self.is_following() and self.input[self.cursor] == token:
            self.cursor += 1
        else:
            self.cursor = None


class VllmNgram(Drafter):
    name = "vllm-ngram"
    sweep = "min=1|2|4,max=2|6,k=1|4"

    def copied(self, history, ends):
        end = best_end(history, ends, history, self.options.get("min", 1), self.options["max"])
        if end is None:
            return []
        return history[end : end + self.options["k"]]

    def draft(self, history):
        return self.copied(history, earliest_first(history))


class VllmNgramGpu(VllmNgram):
    name = "vllm-ngram-gpu"
    sweep = "min=1|3,max=1|3|7,k=1|4"

    def draft(self, history):
        copied = self.copied(history, latest_first(history))
        return filled(copied, history, self.options["k"])


class HfLookup(VllmNgram):
    name = "hf-lookup"
    sweep = "max=1|3,k=2|9,eos=0|99"
    drafts_first_token = True

    def draft(self, history):
        copied = super().draft(history)
        eos = self.options.get("eos")
        return copied[: copied.index(eos)] if eos in copied else copied


class LlamacppSimple(Drafter):
    name = "llamacpp-simple"
    sweep = "n=1|2|4,m=1|3|6"

    def draft(self, history):
        n = self.options["n"]
        m = self.options["m"]
        before_last = history[:-1]
        if len(before_last) <= n + m + 1:
            return []
        for start in range(len(before_last) - n - 1, 0, -1):
            if history[start : start + n] == history[-n:]:
                copied = before_last[start + n : start + n + m]
                return copied if len(copied) >= n else []
        return []


class LlamacppMod(Drafter):
    name = "llamacpp-mod"
    sweep = "n=1|3,min=0|3,max=3|9,reset_after=2|5,reset_below=0.5"
    slots = 4 * 2**20
    adding_lag = 32

    def __init__(self, **options):
        super().__init__(**options)
        self.n = options["n"]
        self.table = {}
        self.poor_drafts = 0

    def slot(self, ngram):
        hashed = 0
        for token in ngram:
            hashed = (hashed * 6364136223846793005 + token) % 2**64
        return hashed % self.slots

    def add(self, tokens, starts):
        for start in starts:
            self.table[self.slot(tokens[start : start + self.n])] = tokens[start + self.n]

    def start(self, prompt, last_user_message):
        self.added = max(0, len(prompt) - self.n)  # how many n-grams of this request
        self.add(prompt, range(self.added))
        if len(self.table) > 0.25 * self.slots:
            self.table = {}

    def draft(self, history):
        before_last = len(history) - 1
        if before_last < self.n:
            return []
        if self.added + self.adding_lag < before_last:
            self.add(history, range(self.added, before_last - self.n))
            self.added = before_last - self.n
        draft = []
        while len(draft) < self.options["max"]:
            slot = self.slot((history + draft)[-self.n :])
            if slot not in self.table:
                return draft if len(draft) >= self.options["min"] else []
            draft.append(self.table[slot])
        return draft

    def verified(self, drafted, accepted):
        if accepted / drafted < self.options["reset_below"]:
            self.poor_drafts += 1
        else:
            self.poor_drafts = 0
        if self.poor_drafts == self.options["reset_after"]:
            self.table = {}
            self.added = 0
            self.poor_drafts = 0


class ScoredPath(NamedTuple):
    score: float
    tokens: list


class Substrings:
    """A trie counts the substrings of texts, and lists the tokens after each by falling count."""

    def __init__(self, depth):
        self.depth = depth
        self.texts = []
        self.counts = collections.Counter()
        self.children = collections.defaultdict(list)

    def start_text(self):
        self.texts.append([])

    def append(self, token):
        text = self.texts[-1]
        for length in range(min(self.depth, len(text) + 1)):
            self.count_up(tuple(text[len(text) - length :]), token)
        text.append(token)

    def count_up(self, parent, token):
        """On reaching the count of the sibling ahead, a token passes all that have that count."""
        siblings = self.children[parent]
        self.counts[*parent, token] += 1
        if token not in siblings:
            siblings.append(token)
            return
        index = siblings.index(token)
        counts = [self.counts[*parent, sibling] for sibling in siblings]
        if index > 0 and counts[index] >= counts[index - 1]:
            siblings.remove(token)
            siblings.insert(counts.index(counts[index - 1]), token)

    def forget_oldest(self):
        text = self.texts.pop(0)
        for start in range(len(text)):
            for end in range(start, min(start + self.depth, len(text))):
                self.count_down(tuple(text[start:end]), text[end])

    def count_down(self, parent, token):
        """A token goes behind the siblings that now have a higher count, or at 0 leaves."""
        siblings = self.children[parent]
        siblings.remove(token)
        self.counts[*parent, token] -= 1
        count = self.counts[*parent, token]
        if count:
            ahead = [sibling for sibling in siblings if self.counts[*parent, sibling] > count]
            siblings.insert(len(ahead), token)

    def likeliest_path(self, node, most_tokens, min_probability):
        """Follow first children. The score is the sum of the probabilities along the way."""
        probability = np.float32(1)
        score = np.float32(0)
        tokens = []
        while len(tokens) < most_tokens and self.children[node]:
            token = self.children[node][0]
            child = (*node, token)
            probability *= np.float32(self.counts[child]) / np.float32(self.counts[node])
            if probability < np.float32(min_probability):
                break
            node = child
            score += probability
            tokens.append(token)
        return ScoredPath(score, tokens)

    def best_path(self, context, options):
        """Return the best path after any suffix of the context. A tie goes to the longer suffix."""
        best = ScoredPath(0, [])
        for length in range(1, len(context)):
            suffix = tuple(context[-length:])
            if not self.counts[suffix]:
                break
            most_tokens = min(options["k"], math.floor(length * options["factor"] + 1e-6))
            path = self.likeliest_path(suffix, most_tokens, options["min_prob"])
            if path.score >= best.score:
                best = path
        return best


class Suffix(Drafter):
    name = "suffix"
    sweep = "depth=1|3|7,k=2|9,factor=0.7|3,min_prob=0|0.3,history=0|1|2|50"

    def __init__(self, **options):
        super().__init__(**options)
        self.replies = Substrings(options["depth"])

    def start(self, prompt, last_user_message):
        self.request = Substrings(self.options["depth"])
        self.request.start_text()
        for token in prompt:
            self.request.append(token)
        if self.options["history"]:
            self.replies.start_text()
            if len(self.replies.texts) > self.options["history"]:
                self.replies.forget_oldest()

    def draft(self, history):
        context = history[-self.options["depth"] :]
        in_request = self.request.best_path(context, self.options)
        in_replies = self.replies.best_path(context, self.options)
        return in_replies.tokens if in_replies.score > in_request.score else in_request.tokens

    def emitted(self, token):
        self.request.append(token)
        if self.options["history"]:
            self.replies.append(token)


class CorpusEntry(NamedTuple):
    document: int
    position: int


class Vote(NamedTuple):
    """The best vote is the greatest of these tuples."""

    score: fractions.Fraction
    match_length: int
    tokens: list


class VllmSuffix(Drafter):
    name = "vllm-suffix"
    sweep = "depth=3|9,k=1|5,corpus=0|30|999"
    key_lengths = (4, 2)
    bucket_slots = 8

    def __init__(self, depth, k, corpus):
        self.depth = depth
        self.k = k
        self.ring = [None] * corpus  # None also ends each document.
        self.buckets = 2 ** math.ceil(math.log2(max(16, corpus // 4)))
        self.head = 0
        self.documents = 0
        self.entries = {}  # by bucket and slot

    def bucket(self, key):
        hashed = 0
        for token in reversed(key):
            hashed = (hashed ^ token) * 0x9E3779B97F4A7C15 % 2**64
        return len(key), (hashed ^ hashed >> 29) % self.buckets

    def finished(self, prompt, reply):
        if not self.ring:
            return
        text = [*prompt[-3:], *reply, None][-len(self.ring) :]
        if self.head + len(text) > len(self.ring):
            self.head = 0
        self.ring[self.head : self.head + len(text)] = text
        slot = self.documents % self.bucket_slots
        for key_length in self.key_lengths:
            for at in range(key_length, len(text) - 1):
                bucket = self.bucket(text[at - key_length : at])
                self.entries[bucket, slot] = CorpusEntry(self.documents, self.head + at)
        self.head += len(text)
        self.documents += 1

    def corpus_matches(self, history):
        """Return the length of the match at each entry that the history's buckets lead to."""
        lengths = {}
        for key_length, slot in itertools.product(self.key_lengths, range(self.bucket_slots)):
            entry = self.entries.get((self.bucket(history[-key_length:]), slot))
            if entry is None:
                continue
            length = match_length(self.ring, entry.position, history, self.depth)
            is_new = all(entry.position != other.position for other in lengths)
            if length >= key_length and self.ring[entry.position] is not None and is_new:
                lengths[entry] = length
        return lengths

    def vote(self, lengths, least_length):
        """Let the matches of at least that length choose a token at a time. Losers leave."""
        voters = [entry for entry, length in lengths.items() if length >= least_length]
        first_voters = len(voters)
        winning_votes = 0
        tokens = []
        while len(tokens) < self.k:
            parties = collections.defaultdict(list)
            for voter in voters:
                position = min(voter.position + len(tokens), len(self.ring) - 1)
                parties[self.ring[position]].append(voter)
            parties.pop(None, None)
            if not parties:
                break
            # The largest party wins, and of equals the one with the newest entry.
            winner = max(parties, key=lambda token: (len(parties[token]), max(parties[token])))
            voters = parties[winner]
            winning_votes += len(voters)
            tokens.append(winner)
        return Vote(fractions.Fraction(winning_votes, first_voters), least_length, tokens)

    def draft(self, history):
        draft = []
        length_in_history = 0
        end = best_end(history, latest_first(history), history, 1, self.depth)
        if end is not None:
            draft = history[end : end + self.k]
            length_in_history = match_length(history, end, history, self.depth)
        lengths = self.corpus_matches(history)
        if lengths:
            best = max(self.vote(lengths, least) for least in set(lengths.values()))
            if best.match_length > length_in_history:
                draft = best.tokens
        return filled(draft, history, self.k)


@dataclasses.dataclass
class MapValue:
    accepted: int  # how many of its tokens were accepted the last time
    count: int = 0


@dataclasses.dataclass
class MapKey:
    hits: int = 0
    counted: int = 0  # the position up to which its values have been counted
    values: dict = dataclasses.field(default_factory=dict)


class LlamacppMapK(Drafter):
    name = "llamacpp-map-k"
    sweep = "n=1|3,m=1|4,shrinks=0|1"
    slots = 2**18

    def start(self, prompt, last_user_message):
        self.prompt_size = len(prompt)
        self.table = {}
        self.indexed = 0
        self.keys = collections.defaultdict(MapKey)

    def slot(self, ngram):
        hashed = 0
        for token in ngram:
            hashed = (hashed * 2654435761 + token) % 2**32
        return hashed % self.slots

    def find_and_index(self, history):
        """Return where the history's last n tokens also start, and index the new starts."""
        n = self.options["n"]
        m = self.options["m"]
        last_in_prompt = self.prompt_size - n - m - 1
        last = len(history) - n - m - 2
        new_starts = [
            *range(last_in_prompt, self.indexed, -1),
            *range(last, max(self.prompt_size, self.indexed), -1),
        ]
        candidates = [self.table.get(self.slot(history[-n:])), *new_starts]
        matches = (at for at in candidates if at and history[at : at + n] == history[-n:])
        match = next(matches, None)
        for at in new_starts:
            self.table.setdefault(self.slot(history[at : at + n]), at)
        self.indexed = last
        return match

    def draft(self, history):
        n = self.options["n"]
        if len(history) - 1 < 2 * n + self.options["m"]:
            return []
        match = self.find_and_index(history)
        if match is None:
            return []
        self.value = self.chosen_value(self.keys[tuple(history[-n:])], history, match)
        if self.value is None:
            return []
        return history[match + n : match + n + self.value.accepted]

    def chosen_value(self, key, history, match):
        """map-k does not tell continuations apart, so a key has only one value."""
        return key.values.setdefault("any", MapValue(accepted=self.options["m"]))

    def verified(self, drafted, accepted):
        if self.options["shrinks"]:
            self.value.accepted = accepted


class LlamacppMapK4v(LlamacppMapK):
    name = "llamacpp-map-k4v"
    sweep = "n=1|2,m=1|3,min_hits=1|2"

    def chosen_value(self, key, history, match):
        n = self.options["n"]
        m = self.options["m"]
        key.hits += 1
        if key.hits < self.options["min_hits"]:
            return None
        for at in range(key.counted, match + 1):
            continuation = tuple(history[at + n : at + n + m])
            has_room = continuation in key.values or len(key.values) < 4
            if history[at : at + n] == history[-n:] and has_room:
                key.values.setdefault(continuation, MapValue(accepted=m)).count += 1
        key.counted = match
        best = max(key.values.values(), key=lambda value: value.count)
        others = sum(value.count for value in key.values.values()) - best.count
        return best if best.count >= 2 * others else None


class Threshold(NamedTuple):
    """An n-gram of this size drafts if it was seen so often, and one token has such a share."""

    size: int
    least_total: int
    least_percent: int


class LlamacppCache(Drafter):
    name = "llamacpp-cache"
    sweep = "k=2|8"
    thresholds = (
        Threshold(size=4, least_total=1, least_percent=50),
        Threshold(size=3, least_total=1, least_percent=50),
        Threshold(size=2, least_total=2, least_percent=50),
        Threshold(size=1, least_total=2, least_percent=66),
    )

    def __init__(self, k):
        self.k = k
        self.followers = collections.defaultdict(collections.Counter)  # by n-gram

    def start(self, prompt, last_user_message):
        self.counted = 0

    def likeliest(self, text):
        for size, least_total, least_percent in self.thresholds:
            if len(text) < size:
                continue
            counts = self.followers[tuple(text[-size:])]
            if counts.total() < least_total:
                continue
            token = max(sorted(counts), key=counts.get)  # A tie goes to the lowest id.
            if 100 * counts[token] >= least_percent * counts.total():
                return token
        return None

    def draft(self, history):
        for at in range(self.counted, len(history)):
            for size in range(1, min(4, at) + 1):
                self.followers[tuple(history[at - size : at])][history[at]] += 1
        self.counted = len(history)
        draft = []
        while len(history) > 1 and len(draft) < self.k:
            token = self.likeliest(history + draft)
            if token is None:
                break
            draft.append(token)
        return draft


class SglangNgram(Drafter):
    """Unlike the kernel, this twin never forgets."""

    name = "sglang-ngram"
    sweep = "k=2|9,depth=3|6,max_breadth=1|4,match=bfs|prob"
    drafts_tree = True

    def __init__(self, **options):
        super().__init__(**options)
        self.depth = options["depth"]
        self.by_count = Substrings(self.depth)
        self.by_recency = collections.defaultdict(list)

    def insert(self, text):
        self.by_count.start_text()
        for token in text:
            self.by_count.append(token)
        for start in range(len(text)):
            for end in range(start, min(start + self.depth, len(text))):
                siblings = self.by_recency[tuple(text[start:end])]
                if text[end] in siblings:
                    siblings.remove(text[end])
                siblings.insert(0, text[end])

    def start(self, prompt, last_user_message):
        self.insert(prompt[-1024:])

    def stepped(self, history):
        self.insert(history[-self.depth :])

    def breadth_first(self, anchor):
        """Yield the paths after the anchor, level by level, with fewer children at each level."""
        least = self.options["min_breadth"]
        loss_per_level = (self.options["max_breadth"] - least) / (self.depth - 1)
        first_breadth = (self.depth - 1 - len(anchor)) * loss_per_level + least
        queue = collections.deque([((), first_breadth)])
        while queue:
            path, breadth = queue.popleft()
            for token in self.by_recency[anchor + path][: max(1, int(breadth))]:
                child = (*path, token)
                queue.append((child, breadth - loss_per_level))
                yield child

    def best_first(self, anchor):
        """Yield the paths after the anchor, by falling probability."""
        candidates = {}  # the probability of each path that can come next
        path = ()
        probability = 1.0
        while True:
            tokens = self.by_count.children[anchor + path][: self.options["max_breadth"]]
            counts = {token: self.by_count.counts[*anchor, *path, token] for token in tokens}
            for token, count in counts.items():
                candidates[*path, token] = count / sum(counts.values()) * probability
            if not candidates:
                return
            path = max(candidates, key=candidates.get)
            probability = candidates.pop(path)
            yield path

    def draft(self, history):
        paths_after = self.best_first if self.options["match"] == "prob" else self.breadth_first
        k = self.options["k"]
        tree = []
        for length in range(min(self.depth, len(history)), 0, -1):
            for path in paths_after(tuple(history[-length:])):
                if len(tree) == k:
                    break
                if path not in tree:
                    tree.append(path)
        padding = [(0,)] * (k - len(tree))
        return tree + padding


class DraftModel(Drafter):
    """This model says what `guess` has at each position of the reply."""

    name = "draft-model"
    sweep = "k=1|6"

    @staticmethod
    def guess(reply):
        """Return the reply with some of its tokens wrong."""
        guesses = []
        for position, token in enumerate(reply):
            is_wrong = position % 5 == 3 or token % 7 == 2
            guesses.append(token ^ 1 if is_wrong else token)
        return guesses

    def start(self, prompt, last_user_message):
        self.prompt_size = len(prompt)

    def draft(self, history):
        k = self.options["k"]
        done = len(history) - self.prompt_size
        guesses = self.guess(self.reply)[done : done + k]
        return guesses + [None] * (k - len(guesses))


# Every class above that has a sweep is a twin.
DRAFTERS = {twin.name: twin for twin in list(globals().values()) if hasattr(twin, "sweep")}


class Step(NamedTuple):
    drafted: int
    accepted: int


def first_draft(chain, history, is_first_token):
    """Return the first drafter that has a draft, and that draft."""
    for drafter in chain:
        if drafter.drafts_first_token or not is_first_token:
            draft = drafter.draft(history)
            if draft:
                return drafter, draft
    return None, []


def take_step(chain, prompt, reply, done, max_tokens):
    """Draft and verify once, after `done` tokens of the reply."""
    is_tree = chain[0].drafts_tree
    longest_draft = NO_LIMIT if is_tree else max_tokens - done - 1
    if longest_draft == 0:
        return Step(drafted=0, accepted=0)
    drafter, draft = first_draft(chain, prompt + reply[:done], is_first_token=done == 0)
    if not draft:
        return Step(drafted=0, accepted=0)

    if is_tree:
        paths = draft
    else:
        paths = [tuple(draft[:size]) for size in range(1, min(len(draft), longest_draft) + 1)]
    true_paths = [path for path in paths if path == tuple(reply[done : done + len(path)])]
    accepted = max(map(len, true_paths), default=0)
    drafter.verified(len(draft), accepted)
    return Step(len(paths), accepted)


def steps_of(drafters, prompt, reply, last_user_message=(), max_tokens=NO_LIMIT):
    """Return the steps that one request takes. `drafters` is a twin, or a list for a chain."""
    chain = drafters if isinstance(drafters, list) else [drafters]
    reply = reply[:max_tokens]
    for drafter in chain:
        drafter.start(prompt, list(last_user_message))
        drafter.reply = reply
    steps = []
    done = 0
    while done < len(reply):
        step = take_step(chain, prompt, reply, done, max_tokens)
        steps.append(step)
        emitted = reply[done : done + step.accepted + 1]
        done += len(emitted)
        for drafter in chain:
            for token in emitted:
                drafter.emitted(token)
            drafter.stepped(prompt + reply[:done])
    for drafter in chain:
        drafter.finished(prompt, reply)
    return steps


def fewest_steps(prompt, reply, k):
    """Find the ceiling by trying every draft at every position."""
    steps_from = collections.defaultdict(int)  # by how many tokens of the reply are done
    for done in reversed(range(len(reply))):
        history = prompt + reply[:done]
        accepted_sizes = {0}
        for start, size in itertools.product(range(len(history)), range(1, k + 1)):
            span = history[start : start + size]
            if span == reply[done : done + len(span)]:
                accepted_sizes.add(len(span))
        steps_from[done] = 1 + min(steps_from[done + size + 1] for size in accepted_sizes)
    return steps_from[0]
