"""Every drafter as a server runs it: it sees only the history, and searches it at each step."""

import collections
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
    drafts_first_token = False

    def __init__(self, **options):
        self.options = options

    def start(self, prompt, last_user_message):
        pass

    def verified(self, drafted, accepted):
        pass

    def emitted(self, token):
        pass


class InputLookup(Drafter):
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
    def copied(self, history, ends):
        end = best_end(history, ends, history, self.options.get("min", 1), self.options["max"])
        return history[end : end + self.options["k"]] if end else []

    def draft(self, history):
        return self.copied(history, range(1, len(history)))


class VllmNgramGpu(VllmNgram):
    def draft(self, history):
        copied = self.copied(history, range(len(history) - 1, 0, -1))
        return copied + history[-1:] * (self.options["k"] - len(copied))


class HfLookup(VllmNgram):
    drafts_first_token = True

    def draft(self, history):
        copied, eos = super().draft(history), self.options.get("eos")
        return copied[: copied.index(eos)] if eos in copied else copied


class LlamacppSimple(Drafter):
    def draft(self, history):
        n, m, before_last = self.options["n"], self.options["m"], history[:-1]
        if len(before_last) > n + m + 1:
            for start in range(len(before_last) - n - 1, 0, -1):
                if history[start : start + n] == history[-n:]:
                    copied = before_last[start + n : start + n + m]
                    return copied if len(copied) >= n else []
        return []


class LlamacppMod(Drafter):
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
        self.poor_drafts = self.poor_drafts + 1 if accepted / drafted < 0.25 else 0
        if self.poor_drafts == 5:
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


DRAFTERS = {
    "input-lookup": InputLookup,
    "vllm-ngram": VllmNgram,
    "vllm-ngram-gpu": VllmNgramGpu,
    "hf-lookup": HfLookup,
    "llamacpp-simple": LlamacppSimple,
    "llamacpp-mod": LlamacppMod,
    "suffix": Suffix,
}


def steps_of(drafter, prompt, reply, last_user_message=()):
    """For each step, how many tokens were drafted and how many accepted."""
    drafter.start(prompt, list(last_user_message))
    done, steps = 0, []
    while done < len(reply):
        draft = drafter.draft(prompt + reply[:done]) if done or drafter.drafts_first_token else []
        accepted = 0
        while accepted < len(draft) and [draft[accepted]] == reply[done + accepted :][:1]:
            accepted += 1
        if draft:
            drafter.verified(len(draft), accepted)
        for token in reply[done : done + accepted + 1]:
            drafter.emitted(token)
        done += accepted + 1
        steps.append((len(draft), accepted))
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
