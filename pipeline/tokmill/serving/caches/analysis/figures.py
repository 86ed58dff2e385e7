"""These are the findings of a replay. Their fields and values are those of the summary's JSON."""

import enum

import msgspec
from msgspec import UNSET, Struct, UnsetType

# This is why a request's figures are estimates, if it is replayed by another provider's rules.
OTHER_PROVIDER = "another provider's model"


class SpanPart(enum.StrEnum):
    """Each span of a prompt belongs to one of these parts.

    An output folder stores a part as its index in this list, so the order must stay.
    """

    PROMPT = "prompt"  # the whole of a prompt that has no parts
    SYSTEM = "system"
    TOOLS = "tools"
    SETTINGS = "settings"
    HISTORY = "history"
    TOOL_RESULTS = "tool_results"
    IMAGES = "images"
    LAST_MESSAGE = "last_message"
    FRAMING = "framing"


class BreakCause(enum.StrEnum):
    """This says what differs at a break. Of causes that lose as much, the first is listed first."""

    PROMPT_TEXT = "prompt text"
    SYSTEM_TEXT = "system text"
    TOOL_DEFINITIONS = "tool definitions"
    SETTINGS = "settings"
    EDITED_TURN = "edited turn"
    TOOL_RESULT = "tool result"
    IMAGE = "image"
    LAST_MESSAGE = "last message"
    FRAMING = "framing"
    TOOL_ORDER = "tool order"
    EDITED_REPLY = "edited reply"


class MissCause(enum.StrEnum):
    """This says why a prompt token is not served from the cache."""

    BROKEN = "broken"
    NEW = "new"
    EVICTED = "evicted"
    EXPIRED = "expired"
    REPLY = "reply"
    NO_CACHE = "no_cache"
    TOO_SHORT = "too_short"
    NO_BREAKPOINT = "no_breakpoint"
    ROUNDED = "rounded"


class InputRow(Struct, kw_only=True):
    file: str
    row: int


class Excerpt(Struct, kw_only=True):
    """An excerpt quotes two requests around a break."""

    shared: str  # the text that both have before the break
    then: str  # how the request goes on
    earlier: str  # how the earlier request goes on


class Breaker(Struct, kw_only=True):
    """A breaker is a group of breaks that have the same cause, such as a date in the system text.

    `part`, `message`, `token` and `looks_like` describe the break of the request in `example`.
    """

    cause: BreakCause
    part: SpanPart
    message: int | None  # counted from 0; None if the break is in no message
    token: int  # how many tokens come before the break
    looks_like: str | None
    requests: int
    lost_tokens: int
    lost_before_tokens: int  # those of `lost_tokens` that come before the break, in its block
    lost_usd: float | None  # None if none of the requests has a price
    example: InputRow
    earlier_example: InputRow  # the request that `example` differs from
    excerpt: Excerpt | UnsetType = UNSET


class Agreement(Struct, kw_only=True):
    """This compares the prediction with the log, for the requests that logged cached tokens."""

    requests: int
    predicted_tokens: int
    logged_tokens: int
    logged_write_tokens: int

    # The rest of the counts are of requests.
    both_miss: int
    both_hit: int
    equal_hits: int  # those of `both_hit` that have the same tokens in both
    close_hits: int  # those of `both_hit` that are predicted to within 5%
    only_predicted: int
    only_logged: int
    unseen_hits: int  # those of `only_logged` whose prefix no earlier request has

    # Both costs are set if one of the requests has a price.
    predicted_cost_usd: float | UnsetType = UNSET
    logged_cost_usd: float | UnsetType = UNSET


class HitsAtCapacity(Struct, kw_only=True):
    capacity: int
    cached_tokens: int
    hit_rate: float | None  # None if there is no prompt token


class SufficientCapacities(Struct, kw_only=True):
    """These capacities give 90% and 99% of the hits of an unlimited cache."""

    for_90_percent: int = msgspec.field(name="90%")
    for_99_percent: int = msgspec.field(name="99%")


class CapacityFigures(Struct, kw_only=True):
    """These say how the hits of a self-hosted cache depend on its capacity."""

    block_size: int
    capacity: int | None  # the one that rows and totals are for; None if it has no limit
    capacities: list[HitsAtCapacity]  # those that were asked for, or else a few large ones
    unlimited_cached_tokens: int
    capacity_for: SufficientCapacities
    curve: list[HitsAtCapacity]
    longest_request: int  # in tokens, with its reply


class BreakpointAdvice(Struct, kw_only=True):
    """This is what the prompts would cost with well-placed breakpoints that have one TTL."""

    ttl: str
    cached_tokens: int
    cache_write_tokens: int
    prompt_cost_usd: float
    saved_usd: float
    read_after: dict[SpanPart, int]  # the cached tokens by the part that ends them, largest first
