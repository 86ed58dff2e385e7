"""What the terminal and the report both say of a replay."""

from collections.abc import Iterator, Mapping
from typing import Any

from tokmill_jobs.chat.wording import dollars
from tokmill_jobs.spelling import counted, figure, label_of, share

Summary = Mapping[str, Any]
Rows = tuple[list[str], list[list[str]]]  # headers, and the rows under them

_NAMES = {"vllm": "vLLM", "sglang": "SGLang", "openai": "OpenAI", "anthropic": "Anthropic"}
_REMEDIES = {
    "system text": "Move what varies to the last message.",
    "prompt text": "Move what varies to the end of the prompt.",
    "tool order": "Send the tools, and their keys, in one order.",
    "tool definitions": "Send the same tools with every request.",
    "settings": "Keep the tool choice and the thinking setting for a whole conversation.",
    "edited turn": "Add to the history, and shorten or rewrite it seldom.",
    "edited reply": "The chat template or the client rewrites replies: keep them as generated.",
    "last message": "Put what repeats before what varies.",
}
_SPLIT = "Start a new block before what varies, and end the block before it with a breakpoint."
_MISSES = {  # in a word, and in full
    "broken": ("behind a break", "They repeat an earlier request, but for something that varies"),
    "new": ("new", "No earlier request has them"),
    "evicted": ("evicted", "The cache had them, and was too small to keep them"),
    "expired": ("expired", "The cache had them, but their time had run out"),
    "reply": ("earlier replies", "A provider caches a reply only once a prompt has held it"),
    "no_cache": ("on models with no cache", "The model has no prompt cache"),
    "too_short": ("too short", "The shared prefix is shorter than the least that the model caches"),
    "no_breakpoint": ("without a breakpoint", "No breakpoint follows them in both requests"),
    "rounded": ("rounded off", "They do not fill the cache's last block"),
}
_IN_TOKENS = ("cached_tokens", "prompt_tokens")
_WORTH_ACTING = 0.01  # of the prompt tokens


def answer(summary: Summary) -> str:
    totals, name = summary["totals"], _NAMES[summary["policy"]]
    if not totals["prompt_tokens"]:
        logged = f"The log has {_logged_rate(totals)}. " if totals["logged_prompt_tokens"] else ""
        return f"{logged}No request has its prompt in the input, so there is nothing to replay."
    about = "about " * bool(totals["estimated"])
    served = (
        f"{name} would serve {about}{share(summary['hit_rate'])} of "
        f"{counted(totals['prompt_tokens'], 'prompt token')}"
    )
    ceiling = f"{share(summary['reusable_share'])} repeat an earlier prefix"
    if "curve" in summary:
        size = summary["capacity"]
        room = "no limit on its size" if size is None else f"room for {counted(size, 'token')}"
        return f"{served} from a cache with {room}; {ceiling}."
    if not is_priced(summary):
        return f"{served} from its cache; {ceiling}."
    return f"{served} from its cache, which {_saving(totals['saved_usd'], summary)}; {ceiling}."


def is_priced(summary: Summary) -> bool:
    totals = summary["totals"]
    return bool(totals.get("unpriced_rows", totals["requests"]) < totals["requests"])


def _saving(saved: Any, summary: Summary) -> str:
    whole = dollars(summary["totals"]["no_cache_cost_usd"])
    return (
        f"saves {dollars(saved)} of {whole}" if saved >= 0 else f"adds {dollars(-saved)} to {whole}"
    )


def actions(summary: Summary) -> Iterator[str]:
    totals = summary["totals"]
    least = _WORTH_ACTING * totals["prompt_tokens"]
    for top in summary["breakers"][:1]:
        if top["lost_tokens"] >= least:
            cost = f" ({dollars(top['lost_usd'])})" if top["lost_usd"] else ""
            is_in_block = 2 * top["lost_before_tokens"] > top["lost_tokens"]
            yield (
                f"The largest break is {_cause(top)}, at {_place(top)}. It loses "
                f"{counted(top['lost_tokens'], 'token')}{cost}. "
                f"{_SPLIT if is_in_block else _REMEDIES.get(top['cause'], '')}"
            ).strip()
    if summary.get("unlimited_cached_tokens"):
        sizes = summary["capacity_for"]
        each = f" for each of {summary['partitions']:,} caches" * (summary["partitions"] > 1)
        yield (
            f"{counted(sizes['90%'], 'token')} of capacity{each} give 90% of the hits of an "
            f"unlimited cache, and {sizes['99%']:,} give 99%."
        )
    if summary.get("breakpoints"):
        yield from _advice(summary)
    elif summary["misses"].get("no_breakpoint", 0) > 5 * least:
        yield "Put a prompt_cache_breakpoint after the part that requests share."
    if summary["policy"] == "openai" and summary["misses"]["expired"] > least:
        yield "Prefixes expire between requests: ask for a longer retention, or try one with --ttl."


def _advice(summary: Summary) -> Iterator[str]:
    totals, priced = summary["totals"], is_priced(summary)
    best = max(summary["breakpoints"], key=lambda one: (one["saved_usd"], one["cached_tokens"]))
    gained, whole = ("saved_usd", "no_cache_cost_usd") if priced else _IN_TOKENS
    gain = best[gained] - float(totals[gained])
    if gain > _WORTH_ACTING * float(totals[whole]) and best["read_after"]:
        more = f", and save up to {dollars(gain)} more" * priced
        yield (
            f"Breakpoints of {best['ttl']} after {_parts(best)} would serve "
            f"{share(best['cached_tokens'] / totals['prompt_tokens'])}{more}."
        )
    elif gain > _WORTH_ACTING * float(totals[whole]):
        yield f"No prefix is read in time: without breakpoints, prompts cost {dollars(gain)} less."


def misses(summary: Summary) -> Rows:
    whole = summary["totals"]["prompt_tokens"]
    rows = [
        [*_MISSES[cause], figure(tokens), share(tokens / whole)]
        for cause, tokens in sorted(summary["misses"].items(), key=lambda item: -item[1])
        if tokens
    ]
    return ["cause", "meaning", "tokens", "of all"], rows


def main_misses(summary: Summary) -> Iterator[str]:
    if rows := misses(summary)[1][:4]:
        yield f"Not served: {', '.join(f'{part} {cause}' for cause, *_, part in rows)}."


def notices(summary: Summary) -> Iterator[str]:
    totals, is_hosted = summary["totals"], "curve" not in summary
    if (promptless := totals["promptless_rows"]) and not totals["requests"]:
        yield "Log whole requests, with their system text and tools, as a gateway does."
    elif promptless:
        logged = f" The log has {_logged_rate(totals)}." if totals["logged_prompt_tokens"] else ""
        yield f"Left out: {counted(promptless, 'call')} whose whole prompt is not logged.{logged}"
    elif summary["null_rows"] and not totals["requests"]:
        yield "If the prompts are text or ids in a column, name it with --prompt-column."
    for reason, count in summary["estimate_reasons"].items():
        hint = f". Add --where maker={summary['policy']}, or --model" * reason.startswith("another")
        yield f"Estimated for {counted(count, 'request')}: {reason}{hint}."
    if unpriced := totals.get("unpriced_rows"):
        yield f"No price for {counted(unpriced, 'request')}: give --model, or --models with yours."
    if unordered := summary["unordered_requests"]:
        yield (
            f"{counted(unordered, 'request')} came after a later one in the input. To replay "
            "them in the order of their times, add --time-column _time."
        )
    if is_hosted and (untimed := summary["untimed_requests"]):
        yield f"No time for {counted(untimed, 'request')}, so no expiry: give --time-column."
    longest = summary.get("longest_request", 0)
    if summary.get("capacity") is not None and summary["capacity"] < longest:
        yield f"The longest request has {longest:,} tokens, and would not run at this capacity."


def method(summary: Summary) -> str:
    if "curve" in summary:
        return "Requests are taken one at a time: add room for those that run at once."
    return "Requests are taken one at a time, and a provider can miss: this is an upper bound."


def agreement(summary: Summary) -> Iterator[str]:
    if found := summary["agreement"]:
        costs = (
            f" ({dollars(found['predicted_cost_usd'])} and {dollars(found['logged_cost_usd'])})"
            if "logged_cost_usd" in found
            else ""
        )
        yield (
            f"Against the log: {figure(found['predicted_tokens'])} cached tokens predicted and "
            f"{figure(found['logged_tokens'])} logged{costs}. Of "
            f"{counted(found['requests'], 'request')}, {found['both_miss']:,} miss in both, "
            f"{found['both_hit']:,} hit in both ({found['close_hits']:,} within 5%), "
            f"{found['only_predicted']:,} only here and {found['only_logged']:,} only in the log"
            + f" ({found['unseen_hits']:,} on a prefix that no earlier row has)"
            * bool(found["unseen_hits"])
            + "."
        )


def capacities(summary: Summary, key: str = "capacities") -> Rows:
    rows = [
        [figure(one["capacity"]), figure(one["cached_tokens"]), share(one["hit_rate"])]
        for one in summary[key]
    ]
    return ["capacity", "cached tokens", "hit rate"], rows


def costs(summary: Summary) -> Rows:
    totals = summary["totals"]
    plain = {
        "cached_tokens": 0,
        "cache_write_tokens": 0,
        "prompt_cost_usd": totals["no_cache_cost_usd"],
    }
    ways = {"no cache": plain, "predicted, as sent": totals}
    if (found := summary["agreement"]) and found["requests"] == totals["requests"]:
        ways["as logged"] = {
            "cached_tokens": found["logged_tokens"],
            "cache_write_tokens": found["logged_write_tokens"],
            "prompt_cost_usd": found.get("logged_cost_usd"),
        }
    ways |= {f"well-placed breakpoints, {one['ttl']}": one for one in summary["breakpoints"]}
    rows = [
        [
            name,
            *(figure(way[name]) for name in ("cached_tokens", "cache_write_tokens")),
            dollars(way["prompt_cost_usd"]) if is_priced(summary) else "-",
        ]
        for name, way in ways.items()
    ]
    return ["prompts", "tokens read", "tokens written", "cost"], rows


def breakers(summary: Summary, most: int) -> Rows:
    priced = is_priced(summary)
    rows = [
        [_cause(one), _place(one), figure(one["requests"]), figure(one["lost_tokens"])]
        + [dollars(one["lost_usd"]) if one["lost_usd"] is not None else "-"] * priced
        for one in summary["breakers"][:most]
    ]
    return ["what breaks it", "where", "requests", "tokens lost", *["cost"] * priced], rows


def examples(summary: Summary, most: int) -> Iterator[str]:
    """For each break: two rows that show it, and what they say if that was asked for."""
    for one in summary["breakers"][:most]:
        rows = (one[name] for name in ("example", "earlier_example"))
        row, earlier = (f"{label_of(row['file'], 30)} row {row['row']}" for row in rows)
        excerpt = one.get("excerpt")
        yield f"{one['cause']}: {row} parts from {earlier}{' at »' * bool(excerpt)}"
        for name in ("then", "earlier") if excerpt else ():
            yield "  " + label_of(f"{excerpt['shared'][-30:]}»{excerpt[name]}"[:84], 400)


def _logged_rate(totals: Summary) -> str:
    cached, whole = totals["logged_cached_tokens"], totals["logged_prompt_tokens"]
    return f"{share(cached / whole)} of {counted(whole, 'prompt token')} cached"


def _cause(breaker: Summary) -> str:
    look = breaker["looks_like"]
    return f"{breaker['cause']} ({look})" if look else str(breaker["cause"])


def _place(breaker: Summary) -> str:
    message = "" if breaker["message"] is None else f"message {breaker['message'] + 1}, "
    return f"{message}token {breaker['token']:,}"


def _parts(advice: Summary) -> str:
    names = {
        "prompt": "the shared start",
        "system": "the system text",
        "tools": "the tools",
        "last_message": "the last message",
    }
    parts = dict.fromkeys(names.get(part, "the latest turn") for part in advice["read_after"])
    return " and ".join(list(parts)[:2])
